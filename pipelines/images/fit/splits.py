"""Sharing the training images among the folds of cross-validation, with those that belong together in one."""

import logging

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.copies import linked_sets, near_copies
from firstsight.pipelines.images.model.examples import FOLDS, ranks_in_class

log = logging.getLogger(__name__)

_MIN_HELD_SHARE = 0.25  # of the images must be held out by some fold for a grouping to be used; a judgement


def ranks_and_folds(features: Array, classes: Array, groups: Array | None) -> tuple[Array, Array]:
    """Each image's rank in its class and its fold. The images come in a shuffled order.

    Near copies share a fold, as do the images of one of `groups`, where "" is no group. The ranks put one
    image of each set of near copies first, so that a sample by rank is as varied as it can be.
    """
    rows, copies = np.arange(len(classes)), near_copies(features, classes)
    repeats = ranks_in_class(copies, rows)
    ranks = ranks_in_class(classes, repeats * len(rows) + rows)
    if repeats.any():
        log.info(
            "%s images are near copies of others, and are validated together", f"{(repeats > 0).sum():,}"
        )
    if groups is not None and (groups != "").any():
        codes, _ = pd.factorize(groups)
        first = np.where(groups == "", rows, np.unique(codes, return_index=True)[1][codes])
        folds = _folds(linked_sets(len(rows), np.r_[rows, rows], np.r_[copies, first]), classes)
        if _held_share(folds, classes) >= _MIN_HELD_SHARE:
            return ranks, folds
        log.warning(
            "--group-column is not used: most classes lie in one group each, so none could be validated"
        )
    folds = _folds(copies, classes)
    return ranks, folds if _held_share(folds, classes) >= _MIN_HELD_SHARE else _folds(rows, classes)


def _folds(sets: Array, classes: Array) -> Array:
    """Each set, the largest first, goes to the fold that has the fewest images of its classes."""
    sizes, folds = np.bincount(sets), np.zeros(len(sets), np.int8)
    loads = np.zeros((classes.max() + 1, FOLDS), np.intp)
    members = np.split(np.argsort(sets, kind="stable"), np.cumsum(sizes)[:-1])
    for number in np.argsort(-sizes, kind="stable")[: (sizes > 1).sum()]:
        rows = members[number]
        folds[rows] = fold = loads[classes[rows]].sum(axis=0).argmin()
        np.add.at(loads[:, fold], classes[rows], 1)
    # The images that stand alone are dealt out in turn, starting with their class's emptiest fold.
    alone = np.flatnonzero(sizes[sets] == 1)
    turns = ranks_in_class(classes[alone], alone) % FOLDS
    folds[alone] = np.argsort(loads, axis=1, kind="stable")[classes[alone], turns]
    return folds


def _held_share(folds: Array, classes: Array) -> float:
    """The share of the images whose class lies in more than one fold."""
    spans = pd.Series(folds).groupby(classes).transform("nunique")
    return float((spans > 1).mean())

"""Whether a group is a new class, a known class that looks different, or one that was reviewed before."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.discover.groups import Group, Regions, mean_direction
from firstsight.pipelines.images.model.batches import MIN_CLASS_SHARE
from firstsight.pipelines.images.model.decisions import Scores
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.reviews import Reviews

# A logistic regression on `known_terms`, fitted on groups from the training files of three sets, with some
# classes withheld and a part of each class set apart. benchmarks/image_groups.py fits it again.
KNOWN_WEIGHTS = np.array([-3.2, 4.0, -2.5, -0.5, 0.9])
# Judgements.
_EVEN_RAMP = (0.7, 0.9)  # shares of the classes that are present, over which a missing one comes to count
_MAX_SHIFT = 1.5  # in levels: a batch that has moved further makes a known class no likelier
_MAX_VERDICT_ODDS = 4.0  # the most by which the verdicts on earlier groups multiply or divide the odds
_REVIEWED_IMAGES = 4  # must lie in a group for it to count as reviewed
_SAME_AS_REVIEWED = 0.7  # the least cosine between its mean and theirs


class Resemblance(NamedTuple):
    """For each group: the seen class that it is most like, and the inputs of `known_probability`."""

    classes: Array
    terms: Array


def known_terms(
    model: ImageModel, standard: Array, scores: Scores, groups: list[Group], shift: float
) -> Resemblance:
    """`standard` is a sample of the batch, with these `scores`. Its classes have moved by `shift` levels.

    A known class that looks different is close to that class, which is then missing from the rest of the
    batch. A new class comes on top of the class that it resembles. That a class is missing says little in a
    batch that lacks many, so it counts only as far as the batch has them all.
    """
    head, profile = model.require_training_sample("discover")[0], model.profile
    assert profile is not None
    counts = np.bincount(scores.seen.argmax(axis=1), minlength=len(model.seen_class))
    shares = np.pad(profile.class_share, (0, len(counts) - len(profile.class_share)), mode="mean")
    usual = shares * len(standard)
    evenness = np.interp(shares @ (counts >= MIN_CLASS_SHARE * usual) / shares.sum(), _EVEN_RAMP, (0, 1))
    classes, terms = np.zeros(len(groups), np.intp), np.zeros((len(groups), len(KNOWN_WEIGHTS)))
    for number, group in enumerate(groups):
        classes[number] = best = softmax(scores.seen[group.rows], axis=1).mean(axis=0).argmax()
        images = head.space.project(standard[group.rows])
        elsewhere = counts[best] - (scores.seen[group.rows].argmax(axis=1) == best).sum()
        terms[number] = (
            1,
            images.seen_cosines[:, best].mean() / max(np.linalg.norm(images.points.mean(axis=0)), 1e-6),
            evenness * np.clip(np.log((elsewhere + 2) / (usual[best] + 2)), -1.5, 1),
            np.clip(np.log(len(group.rows) / usual[best]), -2, 1),
            np.clip(shift, 0, _MAX_SHIFT),
        )
    return Resemblance(classes, terms)


def known_probability(terms: Array, model: ImageModel, reviews: Reviews) -> Array:
    """The probability that each group is a seen class. The verdicts on earlier groups move the prior."""
    log_odds = terms @ KNOWN_WEIGHTS
    verdicts = pd.DataFrame(
        {"group": reviews.cluster_ids.astype(object), "label": reviews.labels.astype(object)}
    )
    verdicts = verdicts[(verdicts["group"] != "") & (verdicts["label"] != "")].drop_duplicates("group")
    if len(verdicts) and model.reviewed_class is not None:
        new = verdicts["label"].isin(model.seen_class[model.reviewed_class]).sum()
        odds = (len(verdicts) - new + 2) / (new + 2)
        log_odds += np.log(np.clip(odds, 1 / _MAX_VERDICT_ODDS, _MAX_VERDICT_ODDS))
    return np.asarray(expit(log_odds))


def was_reviewed(
    model: ImageModel, standard: Array, groups: list[Group], regions: Regions, reviews: Reviews
) -> Array:
    """Whether each group lies where images lie that were dismissed, or were reviewed as a group."""
    space = model.require_training_sample("discover")[0].space
    found = np.zeros(len(groups), bool)
    features = reviews.features[(reviews.labels == "") | (reviews.cluster_ids != "")]
    if not (groups and len(features)):
        return found
    reviewed = space.project(model.standardise(features))
    inside = regions.assign(reviewed.features, reviewed.best_cosine)
    for number, group in enumerate(groups):
        points = reviewed.points[inside == number]
        if len(points) >= _REVIEWED_IMAGES:
            found[number] = (
                mean_direction(points) @ mean_direction(space.project(standard[group.rows]).points)
                >= _SAME_AS_REVIEWED
            )
    return found

"""Choosing the prototype head's settings, by treating some of the seen classes as unseen."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from firstsight.pipelines.images.heads import Array, Examples, unit
from firstsight.pipelines.images.prototypes import Moments, Recipe, novelty, predict_prototypes

_SHRINKAGES = (0.2, 0.5, 0.8)
_VISUALS = (0.4, 0.85)
_WEIGHTS = (0.4, 0.6, 0.8, 1.0, 1.3)
_SHARES = np.arange(0.5, 0.995, 0.01)
_TRIALS = 8
_IMAGES = 12_000  # enough to rank the recipes
_FEWEST_CLASSES = 4


def choose_recipe(examples: Examples) -> tuple[Recipe, float | None]:
    """The recipe and the share of seen images to keep that give the best mean H over the trials.

    H is the harmonic mean of seen and unseen accuracy. There is no share if no trial could be run.
    """
    curves: dict[Recipe, list[Array]] = defaultdict(list)
    for fitted, held, is_unseen in _trials(examples):
        moments = Moments(fitted)
        weights = 1 / np.bincount(held.classes)[held.classes]
        for shrinkage in _SHRINKAGES:
            whitening, prototypes = moments.whiten(shrinkage)
            points = unit(held.features @ whitening)
            seen = points @ prototypes.T
            seen_right = seen.argmax(axis=1) == held.classes
            for visual in _VISUALS:
                unseen = points @ predict_prototypes(prototypes, fitted, visual).T
                named = unseen.argmax(axis=1) + len(prototypes) == held.classes if unseen.size else True
                credit = weights * np.where(is_unseen, named, seen_right)
                for weight in _WEIGHTS:
                    curve = _harmonic_means(novelty(seen, unseen, weight), credit, weights, is_unseen)
                    curves[Recipe(shrinkage, visual, weight)].append(curve)
    if not curves:
        return Recipe(), None
    means = {recipe: np.mean(trials, axis=0) for recipe, trials in curves.items()}
    best = max(means, key=lambda recipe: (means[recipe].max(), recipe == Recipe()))
    # Of shares that tie, the largest raises the fewest false flags.
    return best, round(float(_SHARES[::-1][means[best][::-1].argmax()]), 2)


def _trials(examples: Examples) -> Iterator[tuple[Examples, Examples, Array]]:
    """Images to fit on, images to judge, and which of those play the unseen, whose classes come last."""
    count, named = len(examples.seen_vectors), len(examples.unseen_vectors)
    if count < _FEWEST_CLASSES:
        return
    hidden = min(named or count, max(count // 4, 2))
    fit, held = examples.where(examples.ranks < max(_IMAGES // count, 10)).split()
    random, order = np.random.default_rng(0), np.arange(0)
    for trial in range(_TRIALS):
        # Every class takes its turn before any has a second one.
        order = np.roll(order, hidden) if trial % (count // hidden) else random.permutation(count)
        number, vectors, kept = np.argsort(order), examples.seen_vectors[order], count - hidden
        rows, is_unseen = number[fit.classes] < kept, number[held.classes] >= kept
        if is_unseen.all() or not is_unseen.any():
            continue
        center, names = (
            fit.features[rows].mean(axis=0),
            (vectors[:kept], vectors[kept : count if named else 0]),
        )
        yield (
            Examples(fit.features[rows] - center, number[fit.classes[rows]], fit.ranks[rows], *names),
            Examples(held.features - center, number[held.classes], held.ranks, *names),
            is_unseen,
        )


def _harmonic_means(scores: Array, credit: Array, weights: Array, is_unseen: Array) -> Array:
    """H at each of the shares. An image earns its credit if the gate sends it the right way."""
    flagged = scores > np.quantile(scores[~is_unseen], _SHARES)[:, None]
    seen = ~flagged @ (credit * ~is_unseen) / weights[~is_unseen].sum()
    unseen = flagged @ (credit * is_unseen) / weights[is_unseen].sum()
    means: Array = 2 * seen * unseen / np.maximum(seen + unseen, 1e-12)
    return means

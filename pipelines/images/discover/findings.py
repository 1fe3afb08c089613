"""From a sample of a batch to its groups, and which of them are worth a curator's time."""

from dataclasses import dataclass, field

import numpy as np

from firstsight.pipelines.images.arrays import Array, concat_columns, row_chunks
from firstsight.pipelines.images.copies import one_of_each
from firstsight.pipelines.images.discover.groups import Group, Regions, find_groups
from firstsight.pipelines.images.discover.known import known_probability, known_terms, was_reviewed
from firstsight.pipelines.images.model.batches import BatchEstimator, class_shift
from firstsight.pipelines.images.model.decisions import NAMED, Decisions, Scores
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.pipelines.images.model.profile import BatchEstimate
from firstsight.pipelines.images.reviews import Reviews

_NAMED_SHARE = 0.6  # of a group's images must get an unseen name for that name to explain it; a judgement
# A group that is this likely to be a known class is not listed. In training files, 33 of 36 such were known.
_SURELY_KNOWN = 0.8


@dataclass(frozen=True)
class Findings:
    """Every group that the scan found. Only those whose numbers are `listed` are reported."""

    groups: list[Group] = field(default_factory=list)
    features: list[Array] = field(default_factory=list)  # of each group's images in the sample, standardised
    regions: Regions | None = None
    nearest_class: Array = field(default_factory=lambda: np.zeros(0, np.intp))
    terms: Array = field(default_factory=lambda: np.zeros((0, 0)))  # the inputs of `known_probability`
    known_probability: Array = field(default_factory=lambda: np.zeros(0))
    listed: list[int] = field(default_factory=list)
    explained_by_name: list[str] = field(default_factory=list)
    explained_by_class: list[str] = field(default_factory=list)
    drift: float = 0.0


def judge_groups(model: ImageModel, sample: Array, reviews: Reviews) -> Findings:
    """The groups in `sample`, which holds raw features of images that have not been reviewed."""
    if not len(sample):
        return Findings()
    head, examples = model.require_training_sample("discover")
    assert model.profile is not None
    standard = model.standardise(sample)
    scores = Scores(*concat_columns(head.score(head.space.project(rows)) for rows in row_chunks(standard)))
    labels = scores.seen.argmax(axis=1)
    drift = BatchEstimator(model.profile)(scores.novelty, labels).drift
    shift, _ = class_shift(model.profile, scores.novelty, labels)
    once = one_of_each(standard, labels, examples)
    standard, scores = standard[once], Scores(*(values[once] for values in scores))

    groups, regions = find_groups(model, standard, has_drifted=drift > 0)
    classes, terms = known_terms(model, standard, scores, groups, shift)
    probability = known_probability(terms, model, reviews)
    is_open = ~was_reviewed(model, standard, groups, regions, reviews)
    named = _named(model, [Scores(*(values[group.rows] for values in scores)) for group in groups], drift)
    is_open[list(named.values())] = False
    # Without drift there is no reason to expect such groups, and a curator should see them.
    is_known = is_open & (probability >= _SURELY_KNOWN) & (drift > 0)
    return Findings(
        groups,
        [standard[group.rows] for group in groups],
        regions,
        classes,
        terms,
        probability,
        np.flatnonzero(is_open & ~is_known).tolist(),
        sorted(named),
        sorted(set(model.seen_class[classes[is_known]])),
        drift,
    )


def _named(model: ImageModel, groups: list[Scores], drift: float) -> dict[str, int]:
    """The number of the group that each unseen name explains, if any.

    Of the groups in which most images get a name, that name explains the one that it fits best. A group's
    images are judged as if half of them were novel, since their number has marked them out already.
    """
    claims, threshold = [], model.threshold_for(BatchEstimate(0.5, drift))
    for number, scores in enumerate(groups):
        found = Decisions(scores, threshold, model.sharpness)
        counts = np.bincount(found.label[found.outcome == NAMED], minlength=1)
        if counts.max() / len(scores.novelty) >= _NAMED_SHARE:
            claims.append((float(scores.name_fit.mean()), str(model.names[counts.argmax()]), number))
    return {name: number for _, name, number in sorted(claims)}

"""From the scores that a model's head gives images to their labels and confidence."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from firstsight.pipelines.images.arrays import Array, relative_odds

SEEN, NAMED, UNNAMED = OUTCOMES = range(3)  # labelled as a seen class, an unseen one, or neither
CALIBRATION_TERMS = 4

# Both are judgements, which keep an extreme score from deciding the confidence alone.
_MIN_DOUBT = 1e-3  # added to 1 - p before the log odds of a probability p are taken
_MAX_LEVEL = 4.0


class Scores(NamedTuple):
    novelty: Array
    seen: Array  # logits of shape (image, seen class)
    unseen: Array  # logits of shape (image, unseen class)
    name_fit: Array  # negative where even the best unseen name does not fit the image


@dataclass(frozen=True)
class Decisions:
    """The variables of a predictions dataset, each computed when it is first asked for.

    Labels are class numbers: the seen classes, then the unseen ones, then one for unknown.
    """

    scores: Scores
    threshold: Array | float
    sharpness: float
    level: Array | None = None  # novelty in standard deviations of the seen images'
    novel_probability: Array | None = None
    label_calibration: Array | None = None

    @property
    def novelty(self) -> Array:
        return self.scores.novelty

    @property
    def is_novel(self) -> Array:
        return self.novelty > self.threshold

    @property
    def fits_name(self) -> Array:
        return self.scores.name_fit >= 0

    @cached_property
    def seen_label(self) -> Array:
        return np.asarray(self.scores.seen.argmax(axis=1))

    @cached_property
    def unseen_label(self) -> Array:
        return np.asarray(self.scores.seen.shape[1] + self._unseen_logits.argmax(axis=1))

    @cached_property
    def outcome(self) -> Array:
        return np.where(self.is_novel, np.where(self.fits_name, NAMED, UNNAMED), SEEN)

    @cached_property
    def label(self) -> Array:
        unknown = self.scores.seen.shape[1] + self.scores.unseen.shape[1]
        return np.asarray(np.choose(self.outcome, [self.seen_label, self.unseen_label, unknown]))

    @cached_property
    def probabilities(self) -> Array:
        """Shape (image, class), with unknown last. The likeliest class is the label."""
        return np.asarray(softmax(self._logits, axis=1))

    @cached_property
    def class_probabilities(self) -> Array:
        """As `probabilities`, given that the image is not unknown."""
        return np.asarray(softmax(self._logits[:, :-1].astype(np.float64), axis=1), np.float32)

    @cached_property
    def calibration_terms(self) -> Array:
        """Shape (image, term): the inputs of the logistic regression of whether a label is right."""
        assert self.level is not None
        best = np.where(self.is_novel, *(_best_share(x) for x in (self._unseen_logits, self.scores.seen)))
        margin = np.log(best / (1 - best + _MIN_DOUBT))
        level = np.clip(self.level, -_MAX_LEVEL, _MAX_LEVEL)
        return np.stack([np.ones_like(margin), margin, level, self.scores.name_fit * self.is_novel], axis=1)

    @cached_property
    def confidence(self) -> Array:
        """The probability that the gate is right, times that of the label being right if the gate is."""
        if self.novel_probability is None:
            return np.asarray(self.probabilities.max(axis=1))
        gate = np.where(self.is_novel, self.novel_probability, 1 - self.novel_probability)
        if self.label_calibration is None:
            seen, named = _best_share(self.scores.seen), _best_share(self._unseen_logits)
            return np.asarray(gate * np.choose(self.outcome, [seen, named, 1]))
        log_odds = np.einsum("it,it->i", self.calibration_terms, self.label_calibration[self.outcome])
        return np.asarray(gate * expit(log_odds))

    @property
    def _logits(self) -> Array:
        seen, unseen = (x - x.max(axis=1, keepdims=True) for x in (self.scores.seen, self._unseen_logits))
        if self.scores.unseen.shape[1]:
            unseen = np.hstack([unseen, -self.sharpness * self.scores.name_fit[:, None]])
            unseen -= unseen.max(axis=1, keepdims=True)
        # Novelty gives the odds of the best novel label against the best seen one.
        return np.hstack([seen, unseen + self._novel_log_odds[:, None]])

    @property
    def _unseen_logits(self) -> Array:
        """A model with no unseen names gets a single column, which stands for unknown."""
        return self.scores.unseen if self.scores.unseen.shape[1] else np.zeros_like(self.scores.seen[:, :1])

    @property
    def _novel_log_odds(self) -> Array:
        return self.sharpness * (self.novelty - self.threshold)


def _best_share(logits: Array) -> Array:
    """The largest probability of each row's softmax."""
    return np.asarray(1 / relative_odds(logits)[1])

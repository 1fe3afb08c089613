"""From the scores that a model's head gives images to their labels and confidence."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from firstsight.pipelines.images.arrays import Array

SEEN, NAMED, UNNAMED = OUTCOMES = range(3)  # labelled as a seen class, an unseen one, or neither
CALIBRATION_TERMS = 6

# Both are judgements, which keep an extreme score from deciding the confidence alone.
_MIN_DOUBT = 1e-3  # added to 1 - p before the log odds of a probability p are taken
_MAX_LOG_ODDS = 12.0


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
    threshold: float
    sharpness: float
    calibration: Array | None = None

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
        """Shape (image, class). The likeliest class is the label."""
        seen, unseen = (x - x.max(axis=1, keepdims=True) for x in (self.scores.seen, self._unseen_logits))
        if self.scores.unseen.shape[1]:
            unseen = np.hstack([unseen, -self.sharpness * self.scores.name_fit[:, None]])
            unseen -= unseen.max(axis=1, keepdims=True)
        # Novelty gives the odds of the best novel label against the best seen one.
        return np.asarray(softmax(np.hstack([seen, unseen + self._novel_log_odds[:, None]]), axis=1))

    @cached_property
    def calibration_terms(self) -> Array:
        """Shape (image, term): the inputs of the logistic regression that gives `confidence`."""
        best = (softmax(logits, axis=1).max(axis=1) for logits in (self.scores.seen, self._unseen_logits))
        margins = (np.log(probability / (1 - probability + _MIN_DOUBT)) for probability in best)
        odds = np.clip(self._novel_log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        return np.stack([np.ones_like(odds), odds, np.tanh(odds / 2), *margins, self.scores.name_fit], axis=1)

    @cached_property
    def confidence(self) -> Array:
        if self.calibration is None:
            return np.asarray(self.probabilities.max(axis=1))
        log_odds = np.einsum("it,it->i", self.calibration_terms, self.calibration[self.outcome])
        return np.asarray(expit(np.clip(log_odds, -_MAX_LOG_ODDS, _MAX_LOG_ODDS)))

    @property
    def _unseen_logits(self) -> Array:
        """A model with no unseen names gets a single column, which stands for unknown."""
        return self.scores.unseen if self.scores.unseen.shape[1] else np.zeros_like(self.scores.seen[:, :1])

    @property
    def _novel_log_odds(self) -> Array:
        return self.sharpness * (self.novelty - self.threshold)

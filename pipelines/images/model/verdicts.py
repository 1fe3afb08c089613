"""From a head's scores to labels, and how sure they are."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.model.heads import Scores, softmax

OUTCOMES = ("seen", "named", "unknown")
TERMS = 6

_SUREST = 1e-3  # log odds beyond this doubt tell no more
_FARTHEST = 12.0


@dataclass(frozen=True)
class Verdicts:
    """The variables of a predictions dataset, each worked out when it is first asked for.

    Labels are class numbers: the seen classes, then the unseen ones, then one for unknown.
    """

    scores: Scores
    threshold: float
    sharpness: float
    calibration: Array | None = None

    @property
    def novelty(self) -> Array:
        return self.scores.novelty

    @cached_property
    def is_novel(self) -> Array:
        return self.novelty > self.threshold

    @cached_property
    def fits_name(self) -> Array:
        return self.scores.fit >= 0

    @cached_property
    def seen_label(self) -> Array:
        return np.asarray(self.scores.seen.argmax(axis=1))

    @cached_property
    def unseen_label(self) -> Array:
        return np.asarray(self.scores.seen.shape[1] + self._names.argmax(axis=1))

    @cached_property
    def outcome(self) -> Array:
        """Each image's place in `OUTCOMES`."""
        return np.where(self.is_novel, 2 - self.fits_name, 0)

    @cached_property
    def label(self) -> Array:
        unknown = self.scores.seen.shape[1] + self.scores.unseen.shape[1]
        return np.asarray(np.choose(self.outcome, [self.seen_label, self.unseen_label, unknown]))

    @cached_property
    def probabilities(self) -> Array:
        """Shape (image, class). The likeliest class is the label."""
        seen, unseen = (side - side.max(axis=1, keepdims=True) for side in (self.scores.seen, self._names))
        if self.scores.unseen.shape[1]:
            unseen = np.hstack([unseen, -self.sharpness * self.scores.fit[:, None]])
            unseen -= unseen.max(axis=1, keepdims=True)
        # Novelty gives the odds of the best novel label against the best seen one.
        return softmax(np.hstack([seen, unseen + self._odds[:, None]]))

    @cached_property
    def terms(self) -> Array:
        """Shape (image, term): what the log odds of a right label are a weighted sum of."""
        best = (softmax(side).max(axis=1) for side in (self.scores.seen, self._names))
        sides = (np.log(share / (1 - share + _SUREST)) for share in best)
        odds = np.clip(self._odds, -_FARTHEST, _FARTHEST)
        return np.stack([np.ones_like(odds), odds, np.tanh(odds / 2), *sides, self.scores.fit], axis=1)

    @cached_property
    def confidence(self) -> Array:
        if self.calibration is None:
            return np.asarray(self.probabilities.max(axis=1))
        odds = np.einsum("it,it->i", self.terms, self.calibration[self.outcome])
        return np.asarray(1 / (1 + np.exp(-np.clip(odds, -_FARTHEST, _FARTHEST))))

    @property
    def _names(self) -> Array:
        """With no names, unknown stands alone."""
        return self.scores.unseen if self.scores.unseen.shape[1] else np.zeros_like(self.scores.seen[:, :1])

    @cached_property
    def _odds(self) -> Array:
        return self.sharpness * (self.novelty - self.threshold)

"""`ShiftVotingClassifier`."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_array,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from firstsight.estimators.rows import FLOATS, Step, learn_axes, map_rows
from firstsight.kernels.checks import with_channels
from firstsight.pipelines.series.settings import VoterSettings
from firstsight.pipelines.series.tuning import fit_voter
from firstsight.pipelines.series.voter import SeriesVoter, probabilities
from firstsight.storage.errors import InputError
from firstsight.storage.matrices.axes import Axes
from firstsight.storage.matrices.series import stack_series


class ShiftVotingClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Labels a series by a vote of the training series, on its shape, its spectrum and its slopes.

    In the plain vote, each training series weighs ``exp(-gamma * shifted distance)``. By default several
    views of the series vote, with weights that kernel ridge regression learns.

    Series are (n, time), (n, channel, time), or a list of arrays of unequal lengths; NaN may pad their ends.
    A series shorter than the training ones is compared with their first steps by the plain vote, so
    ``predict(X[..., :T])`` is the decision after T steps.

    Args:
        max_shift: Steps that a reference may slide either way (Δmax); it is padded with its edge values.
        gamma: How fast a vote fades with distance (γ). With ``"auto"``, both are chosen by leave-one-out.
        rule: ``"vote"``, or ``"nearest"`` for the label of the nearest reference.
        theta: With two classes, ``classes_[1]`` wins where the ratio of its votes exceeds this (θ).
        window: Decide from this many first steps (T), and choose the settings for that many.
        views: ``"raw"`` for the plain vote, which is also used if `max_shift` or `gamma` is given, and for
            training series of unequal lengths or of fewer than 12 steps.

    Attributes:
        max_shift_: As given or chosen.
        gamma_: As given or chosen; infinite for the nearest neighbour.
        loo_error_: The leave-one-out error of those settings at θ = 1; NaN if there was nothing to choose.

    >>> peaks = [[0, 5, 0, 0, 0], [0, -5, 0, 0, 0]]
    >>> ShiftVotingClassifier(max_shift=2).fit(peaks, ["up", "down"]).predict([[0, 0, 0, 4, 0]]).tolist()
    ['up']
    """

    voter_: SeriesVoter
    axes_: Axes
    n_features_in_: int

    def __init__(
        self,
        max_shift: int | str = "auto",
        gamma: float | str = "auto",
        rule: str = "vote",
        theta: float = 1.0,
        window: int | None = None,
        views: str = "auto",
    ) -> None:
        self.max_shift, self.gamma, self.rule, self.theta, self.window = max_shift, gamma, rule, theta, window
        self.views = views

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        X, y = learn_axes(self, X, y, is_series=True)
        settings, series = VoterSettings.parse(self.get_params()), _as_series(X)
        validate_data(self, X if hasattr(X, "columns") else series[:, 0], y, skip_check_array=True)
        y = column_or_1d(check_array(y, ensure_2d=False, dtype=None, input_name="y"), warn=True)
        check_consistent_length(series, y)
        check_classification_targets(y)
        self.classes_, classes = np.unique(y, return_inverse=True)
        self.voter_ = voter = fit_voter(series, classes, settings)
        self.max_shift_, self.gamma_, self.loo_error_ = voter.max_shift, voter.gamma, voter.error
        return self

    def predict(self, X: Any) -> Any:
        return self._map(lambda self, series: self.classes_[_shares(self, series).argmax(axis=1)], X)

    def predict_proba(self, X: Any) -> Any:
        """(series, class): each class's share of the votes, after θ."""
        return self._map(_shares, X, "class")

    def votes(self, X: Any) -> Any:
        """(series, class): the log of each class's vote, before θ. The plain one is a sum of weights."""
        return self._map(lambda self, series: self.voter_.vote(series).votes, X, "class")

    def neighbors(self, X: Any, k: int = 1) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """The distances, training rows and shifts of the `k` nearest references, each (series, k).

        With a shift of 3, step 0 of the series lines up with step 3 of the reference.
        """
        check_is_fitted(self)
        if not 1 <= k <= (count := len(self.voter_.training.rows)):
            raise InputError(f"k is {k}: give a number from 1 to {count}, the number of references")
        result = self.voter_.vote(self._checked(self.axes_.arrange(X)), k)
        return result.distances, result.neighbors, result.shifts

    def _map(self, function: Step, X: Any, dim: str = "") -> Any:
        return map_rows(self, function, X, dim, ShiftVotingClassifier._checked)

    def _checked(self, X: Any) -> NDArray[Any]:
        """`X` as (n, channel, time), checked as scikit-learn would, but allowed fewer steps."""
        series = _as_series(X)
        steps, training = series.shape[2], self.voter_.training
        # A single step, or more steps than all the training series have, suggests a transposed array.
        longer = steps > self.n_features_in_ == training.lengths.min() and not _is_ragged(X)
        if longer or steps in (1, self.n_features_in_):
            table = X if hasattr(X, "columns") else series[:, 0]
            validate_data(self, table, reset=False, skip_check_array=True)
        training.check_channels(series.shape[1])
        return series


def _shares(estimator: ShiftVotingClassifier, series: NDArray[Any]) -> NDArray[Any]:
    return probabilities(estimator.voter_.vote(series).votes, estimator.voter_.settings.theta)


def _is_ragged(X: Any) -> bool:
    return isinstance(X, list | tuple) and len({np.shape(one) for one in X}) > 1


def _as_series(X: Any) -> NDArray[Any]:
    array = check_array(
        stack_series(X) if _is_ragged(X) else X, dtype=FLOATS, allow_nd=True, ensure_all_finite=False
    )
    if array.ndim > 3 or not array.size:
        raise InputError(f"series must have the shape (n, time) or (n, channel, time), not {array.shape}")
    return np.asarray(with_channels(array))

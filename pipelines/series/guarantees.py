"""The gap of a training set, the error bounds of Chen, Nikolov and Shah, and what they ask of the data."""

import math
from bisect import bisect_left

import numpy as np
from numpy.typing import ArrayLike

from firstsight.kernels.checks import as_classes, as_floats
from firstsight.kernels.distances.shifted import shifted_distances
from firstsight.pipelines.series.latent import every_window
from firstsight.storage.errors import InputError
from firstsight.storage.matrices.class_names import every_label

_TILE_VALUES = 1 << 22  # values of windows, or distances, at a time, to bound memory; a judgement


def gap(references: ArrayLike, labels: ArrayLike, window: int, max_shift: int = 0) -> float:
    """G: the least squared distance, over `window` steps, between shifts of references of different classes.

    Each reference gives the ``2 * max_shift + 1`` windows that start in its first steps; none is padded.

    >>> gap([[0, 1, 2, 3], [5, 5, 4, 9]], ["low", "high"], window=2, max_shift=1)
    10.0
    """
    series = as_floats(references, "references")
    names, classes = as_classes(every_label(labels), len(series))
    if len(names) < 2:
        raise InputError("a gap lies between classes, and there is one: give references of two or more")
    if window < 1 or not 0 <= 2 * max_shift <= series.shape[-1] - window:
        raise InputError(
            f"references of {series.shape[-1]} steps cannot hold a window of {window} "
            f"and {max_shift} shifts either way: give less of one, or longer references"
        )
    series, least = series[..., : window + 2 * max_shift], math.inf
    step = max(_TILE_VALUES // ((2 * max_shift + 1) * max(len(series), series[0].size)), 1)
    for label in range(len(names) - 1):
        own, others = series[classes == label], series[classes > label]
        for start in range(0, len(own), step):
            windows = every_window(own[start : start + step], window)
            least = min(least, float(shifted_distances(windows, others).min()))
    return least


def voting_bound(
    gap: float,
    *,
    references: int,
    sources: int,
    max_shift: int,
    noise: float,
    gamma: float,
    theta: float = 1.0,
    positive_share: float = 0.5,
) -> float:
    """An upper bound on the probability that weighted voting errs. Over 1, it says nothing.

    Args:
        references: The size of the training set (n).
        sources: How many latent sources there are (m), all equally likely.
        noise: The sub-Gaussian parameter (σ): for Gaussian noise, its standard deviation.
        positive_share: The share of sources that are positive.
    """
    _check_positive(references=references, sources=sources, noise=noise, theta=theta)
    weight = theta * positive_share + (1 - positive_share) / theta
    power = math.log(weight * (2 * max_shift + 1) * references) - (gamma - 4 * noise**2 * gamma**2) * gap
    # With n = β m log m, this is m^(1 - β): the chance that some source has no reference.
    unseen = sources * math.exp(-references / sources)
    return math.exp(power) + unseen if power < 700 else math.inf


def nearest_bound(gap: float, *, references: int, sources: int, max_shift: int, noise: float) -> float:
    """The nearest neighbour's error bound. It equals `voting_bound` at θ = 1 and the best γ, 1 / (8σ²)."""
    _check_positive(noise=noise)
    gamma = 1 / (8 * noise**2)
    return voting_bound(
        gap, references=references, sources=sources, max_shift=max_shift, noise=noise, gamma=gamma
    )


def training_size(sources: int, error: float) -> int:
    """How many references keep the chance of missing a source within `error` / 2: m log(2m / error).

    >>> training_size(200, 0.05)
    1798
    """
    _check_positive(sources=sources, error=error)
    return math.ceil(sources * math.log(2 * sources / min(error, 1)))


def required_gap(error: float, *, references: int, max_shift: int, noise: float) -> float:
    """The gap that keeps the noise term of `nearest_bound` within `error` / 2. See also `training_size`."""
    _check_positive(error=error, references=references, noise=noise)
    return 16 * noise**2 * math.log(2 * (2 * max_shift + 1) * references / error)


def observation_length(
    references: ArrayLike, labels: ArrayLike, error: float, *, max_shift: int, noise: float
) -> int | None:
    """The fewest steps (T) over which these references have the `required_gap`; None if they never do."""
    series = np.asarray(references)
    needed = required_gap(error, references=len(series), max_shift=max_shift, noise=noise)
    windows = range(1, max(series.shape[-1] - 2 * max_shift, 1) + 1)
    # The gap never shrinks as the window grows.
    at = bisect_left(windows, needed, key=lambda window: gap(series, labels, window, max_shift))
    return windows[at] if at < len(windows) else None


def _check_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise InputError(f"{name} is {value}: give a positive number")

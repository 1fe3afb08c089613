"""Views of a series that do not change when it shifts or stretches a little: its spectrum, and its slopes.

The slopes are first, second and third differences at every scale, as in an undecimated wavelet transform.
Their quantiles say which motifs a series has, and those of its halves and quarters say roughly where.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.fft import rfft

from firstsight.pipelines.series.lengths import Array

MIN_STEPS = 12  # a shorter series has one scale, and too few steps in a quarter for quantiles

# Chosen by cross-validation on the training parts of 21 UCR sets.
_STEPS_PER_SCALE = 6  # the widest scale is at most a sixth of the series
_PARTS = (1, 2, 4)  # intervals are the whole, halves and quarters; neighbours overlap by half
_QUANTILES = 8

_MAX_FEATURES = 2048  # of a view, so that many channels take no more memory; a judgement
_BATCH_VALUES = 1 << 14  # of series at a time, so that their differences stay in the cache; a judgement
_SPREAD_FLOOR = 1e-3  # times the usual spread, so that a constant feature is not magnified; a judgement
_MAX_VALUE = 1e6  # in units of the training series' spread, so that float32 holds every square


@dataclass(frozen=True)
class Views:
    """How series become features. The last three have an entry for each view."""

    units: Array  # (channel, 1): the spread of the training series
    kept: list[Array | slice]
    centres: list[Array]
    spreads: list[Array]

    @classmethod
    def fit(cls, series: Array) -> tuple[Self, list[Array]]:
        """The views that suit these (series, channel, time) references, and the references' features."""
        units = series.std(axis=2, dtype=np.float64).mean(axis=0)[:, None]
        units[units == 0] = 1
        kept = [_some_columns(view.shape[1]) for view in _describe(series[:1], units)]
        features = _features(series, units, kept)
        spectrum, *others = (view.std(axis=0) for view in features)
        # The spectrum's features share a unit, and its weak frequencies are mostly noise.
        spreads = [np.ones_like(spectrum), *(s + (_SPREAD_FLOOR * s.mean() or 1) for s in others)]
        views = cls(units, kept, [view.mean(axis=0) for view in features], spreads)
        return views, views._standardise(features)

    def of(self, series: Array) -> list[Array]:
        """(series, feature) for each view."""
        return self._standardise(_features(series, self.units, self.kept))

    def _standardise(self, features: list[Array]) -> list[Array]:
        for view, centre, spread in zip(features, self.centres, self.spreads, strict=True):
            view -= centre
            view /= spread
        return features


def _some_columns(count: int) -> Array | slice:
    if count <= _MAX_FEATURES:
        return slice(None)
    return np.sort(np.random.default_rng(0).choice(count, _MAX_FEATURES, replace=False))


def _features(series: Array, units: Array, kept: list[Array | slice]) -> list[Array]:
    size = max(_BATCH_VALUES // series[0].size, 1)
    batches = [
        [
            view[:, columns]
            for view, columns in zip(_describe(series[at : at + size], units), kept, strict=True)
        ]
        for at in range(0, len(series), size)
    ]
    return [np.concatenate(view) for view in zip(*batches, strict=True)]


def _describe(series: Array, units: Array) -> list[Array]:
    """The square root of the amplitude spectrum, the quantiles of the whole, and those of every interval."""
    centred = (series - series.mean(axis=2, dtype=np.float64, keepdims=True)) / units
    centred = centred.clip(-_MAX_VALUE, _MAX_VALUE).astype(np.float32)
    slopes, steps = _differences(centred), series.shape[2]
    quantiles = [
        _quantiles(slopes[..., steps * at // (2 * parts) : steps * (at + 2) // (2 * parts)])
        for parts in _PARTS
        for at in range(2 * parts - 1)
    ]
    views = np.sqrt(np.abs(rfft(centred))), quantiles[0], np.concatenate(quantiles, axis=-1)
    return [view.reshape(len(series), -1) for view in views]


def _differences(series: Array) -> Array:
    """(series, channel, scale and order, time): differences between means of 1, 2, 4 and more steps."""
    steps = series.shape[2]
    widths = 1 << np.arange((steps // _STEPS_PER_SCALE).bit_length())
    margin = 2 * int(widths[-1])
    means = series.take(np.arange(-margin, steps + margin), axis=2, mode="clip")
    slopes = np.empty((*series.shape[:2], 3 * len(widths), steps), np.float32)
    for scale, width in enumerate(widths.tolist()):
        differences = means
        for order in range(1, 4):
            differences = differences[..., width:] - differences[..., :-width]
            start = (differences.shape[2] - steps) // 2
            slopes[:, :, 3 * scale + order - 1] = differences[..., start : start + steps]
        means = (means[..., width:] + means[..., :-width]) / 2
    return slopes


def _quantiles(values: Array) -> Array:
    """Evenly spaced order statistics. Every second one is less the mean, as in QUANT (Dempster et al.)."""
    steps = values.shape[-1]
    count = min(max(steps // 3, 2), _QUANTILES)
    ranks = (np.arange(count) * (steps - 1) + (count - 1) // 2) // (count - 1)
    quantiles: Array = np.sort(values)[..., ranks]
    quantiles[..., 1::2] -= np.einsum("...t->...", values)[..., None] / steps
    return quantiles

"""The latent source model of Chen, Nikolov and Shah: a simulator, and the oracle classifier."""

import math
from dataclasses import dataclass
from typing import Any, Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import delayed
from numpy.lib.stride_tricks import sliding_window_view

from firstsight.kernels.distances.shifted import shifted_votes
from firstsight.pipelines.series.lengths import Array
from firstsight.storage.errors import InputError
from firstsight.storage.matrices.axes import Axes
from firstsight.storage.schemas.series import SIMULATION

_BLOCK = 4096  # series for each seed: fixed, so that a sample does not depend on its size or on the workers


@dataclass(frozen=True)
class LatentSources:
    """A series is a random source, advanced by 0 to `max_shift` steps, plus Gaussian noise.

    Attributes:
        sources: (source, steps + max_shift).
        labels: -1 or 1 for each source.
        noise: Its standard deviation (σ).
    """

    sources: Array
    labels: Array
    max_shift: int
    noise: float

    def __post_init__(self) -> None:
        if set(np.unique(self.labels)) != {-1, 1} or self.sources.shape[:-1] != self.labels.shape:
            raise InputError("give sources as (source, time), a label of -1 or 1 for each, and some of both")
        if not (0 <= self.max_shift < self.sources.shape[1] and 0 < self.noise < math.inf):
            raise InputError(
                f"max_shift is {self.max_shift} and noise {self.noise}: give positive noise, "
                f"and a shift from 0 to {self.sources.shape[1] - 1}"
            )

    @classmethod
    def random(
        cls,
        count: int = 200,
        steps: int = 400,
        max_shift: int = 100,
        noise: float = 1.0,
        smoothing: float = 30.0,
        amplitude: float = 100.0,
        seed: int = 0,
    ) -> Self:
        """`count` (m) sources of alternate labels: white noise of this `amplitude`, smoothed."""
        from scipy.ndimage import gaussian_filter1d

        if not smoothing > 0:
            raise InputError(f"smoothing is {smoothing}: give a positive number of steps")
        margin = math.ceil(4 * smoothing)  # the filter's reach, so that the ends are like the middle
        white = np.random.default_rng(seed).normal(0, amplitude, (count, steps + max_shift + 2 * margin))
        sources = gaussian_filter1d(white, smoothing)[:, margin:-margin]
        return cls(sources, np.resize([1, -1], count), max_shift, noise)

    @property
    def steps(self) -> int:
        return int(self.sources.shape[1]) - self.max_shift

    def sample(self, count: int, seed: int = 0) -> xr.Dataset:
        """`count` series as Dask arrays. A larger sample with the same seed starts with a smaller one."""
        if count < 1:
            raise InputError(f"count is {count}: ask for at least one series")
        model, columns = delayed(self, traverse=False), dict[str, list[Any]]()
        for start in range(0, count, _BLOCK):
            size = min(_BLOCK, count - start)
            block = delayed(_draw)(model, size, [seed, start // _BLOCK])
            for name in SIMULATION.variables:
                shape, dtype = ((size, self.steps), float) if name == "value" else ((size,), np.int64)
                columns.setdefault(name, []).append(da.from_delayed(block[name], shape, dtype))
        return SIMULATION.dataset({name: da.concatenate(parts) for name, parts in columns.items()})

    def log_odds(self, series: Any) -> Any:
        """The exact log odds of label 1 given the first steps of each series: (n, T), NumPy or Dask."""
        series = Axes(is_series=True).arrange(series).data if isinstance(series, xr.DataArray) else series
        if np.ndim(series) != 2 or not 1 <= np.shape(series)[1] <= self.steps:
            raise InputError(f"series have the shape {np.shape(series)}: give (n, 1 to {self.steps} steps)")
        if isinstance(series, da.Array):
            model = delayed(self, traverse=False)
            return series.rechunk({1: -1}).map_blocks(_log_odds, model, drop_axis=1, meta=np.empty(0))
        return _log_odds(np.asarray(series), self)

    def oracle(self, series: Any) -> Any:
        """The likelier label of each series: the oracle MAP classifier, which no other beats on average."""
        return 2 * (self.log_odds(series) >= 0) - 1


def every_window(series: Array, window: int) -> Array:
    """(series × shift, channel, window), from (series, time) or (series, channel, time)."""
    windows = sliding_window_view(series.reshape(len(series), -1, series.shape[-1]), window, axis=2)
    return windows.transpose(0, 2, 1, 3).reshape(-1, windows.shape[1], window)


def _draw(model: LatentSources, count: int, seed: list[int]) -> dict[str, Array]:
    which, when, noise = np.random.default_rng(seed).spawn(3)
    source = which.integers(len(model.sources), size=count)
    shift = when.integers(model.max_shift + 1, size=count)
    clean = sliding_window_view(model.sources, model.steps, axis=1)[source, shift]
    value = clean + noise.normal(0, model.noise, clean.shape)
    return {"value": value, "label": model.labels[source].astype(np.int64), "source": source, "shift": shift}


def _log_odds(series: Array, model: LatentSources) -> Array:
    # Every shift of every source votes, where the classifier counts only a reference's best.
    steps = series.shape[1]
    windows = every_window(model.sources[:, : steps + model.max_shift], steps)
    labels = np.repeat(model.labels, model.max_shift + 1)
    votes = shifted_votes(series, windows, labels, 1 / (2 * model.noise**2))
    odds: Array = votes[:, 1] - votes[:, 0]
    return odds

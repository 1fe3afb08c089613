"""Compare whole series with one another."""

from firstsight.lazy import lazy_names

__getattr__, __dir__ = lazy_names(__name__, {"distances": "pipelines.series.distances"})

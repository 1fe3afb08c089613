"""The options of `trends fit`, `scan` and `backtest`."""

from firstsight.pipelines.settings import Settings


class FitSettings(Settings):
    """How a model is learned from counts."""


class ScanSettings(Settings):
    """How counts are scored."""


class BacktestSettings(FitSettings):
    """How forecasts are judged."""

"""Forecast which topics will trend."""

from firstsight.lazy import lazy_names

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "ingest": "pipelines.trends.ingest",
        "fit": "pipelines.trends.fit",
        "scan": "pipelines.trends.scan",
        "backtest": "pipelines.trends.backtest",
        "backtest_table": "pipelines.trends.backtest",
    },
)

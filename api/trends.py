"""Forecast which topics will trend."""

from firstsight.lazy import lazy_names

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "ingest": "pipelines.trends.ingest",
        "fit": "pipelines.trends.fit",
        "scan": "pipelines.trends.scan",
        "alerts": "pipelines.trends.alerts",
        "run": "flows.trends",
        "shapes": "pipelines.trends.shapes",
        "report": "pipelines.trends.report",
        "plot_alert": "pipelines.trends.plots",
        "plot_backtest": "pipelines.trends.plots",
        "plot_shapes": "pipelines.trends.plots",
        "backtest": "pipelines.trends.backtest",
        "backtest_table": "pipelines.trends.backtest",
    },
)

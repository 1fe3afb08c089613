"""Forecast which topics will trend."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight.flows.trends import run as run
    from firstsight.pipelines.trends.backtest.step import backtest as backtest
    from firstsight.pipelines.trends.backtest.step import backtest_table as backtest_table
    from firstsight.pipelines.trends.fit.step import fit as fit
    from firstsight.pipelines.trends.ingest.step import ingest as ingest
    from firstsight.pipelines.trends.report.plots import plot_alert as plot_alert
    from firstsight.pipelines.trends.report.plots import plot_backtest as plot_backtest
    from firstsight.pipelines.trends.report.plots import plot_shapes as plot_shapes
    from firstsight.pipelines.trends.report.shapes import shapes as shapes
    from firstsight.pipelines.trends.report.step import report as report
    from firstsight.pipelines.trends.scan.alerts import alerts as alerts
    from firstsight.pipelines.trends.scan.step import scan as scan
else:
    __getattr__, __dir__ = lazy_names(__name__)

"""Forecast which topics will trend."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight.flows.trends import run as run
    from firstsight.pipelines.trends.alerts import alerts as alerts
    from firstsight.pipelines.trends.backtest import backtest as backtest
    from firstsight.pipelines.trends.backtest import backtest_table as backtest_table
    from firstsight.pipelines.trends.fit import fit as fit
    from firstsight.pipelines.trends.ingest import ingest as ingest
    from firstsight.pipelines.trends.plots import plot_alert as plot_alert
    from firstsight.pipelines.trends.plots import plot_backtest as plot_backtest
    from firstsight.pipelines.trends.plots import plot_shapes as plot_shapes
    from firstsight.pipelines.trends.report import report as report
    from firstsight.pipelines.trends.scan import scan as scan
    from firstsight.pipelines.trends.shapes import shapes as shapes
else:
    __getattr__, __dir__ = lazy_names(__name__)

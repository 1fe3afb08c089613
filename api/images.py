"""Flag and name images of classes never trained on."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight.flows.images import run as run
    from firstsight.pipelines.images.discover.step import discover as discover
    from firstsight.pipelines.images.evaluate import evaluate as evaluate
    from firstsight.pipelines.images.fit.step import fit as fit
    from firstsight.pipelines.images.ingest.step import ingest as ingest
    from firstsight.pipelines.images.predict import predict as predict
    from firstsight.pipelines.images.report.plots import plot_confusions as plot_confusions
    from firstsight.pipelines.images.report.plots import plot_curve as plot_curve
    from firstsight.pipelines.images.report.plots import plot_map as plot_map
    from firstsight.pipelines.images.report.plots import plot_novelty as plot_novelty
    from firstsight.pipelines.images.report.step import report as report
    from firstsight.pipelines.images.report.summaries import cluster_summary as cluster_summary
    from firstsight.pipelines.images.report.summaries import evaluation_json as evaluation_json
    from firstsight.pipelines.images.report.summaries import evaluation_table as evaluation_table
    from firstsight.pipelines.images.report.summaries import prediction_summary as prediction_summary
    from firstsight.pipelines.images.review.extend import extend as extend
    from firstsight.pipelines.images.search import search as search
else:
    __getattr__, __dir__ = lazy_names(__name__)

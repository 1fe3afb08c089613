"""Flag and name images of classes never trained on."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight.flows.images import run as run
    from firstsight.pipelines.images.discover import discover as discover
    from firstsight.pipelines.images.evaluate import evaluate as evaluate
    from firstsight.pipelines.images.extend import extend as extend
    from firstsight.pipelines.images.fit import fit as fit
    from firstsight.pipelines.images.ingest import ingest as ingest
    from firstsight.pipelines.images.plots import plot_confusions as plot_confusions
    from firstsight.pipelines.images.plots import plot_curve as plot_curve
    from firstsight.pipelines.images.plots import plot_map as plot_map
    from firstsight.pipelines.images.plots import plot_novelty as plot_novelty
    from firstsight.pipelines.images.predict import predict as predict
    from firstsight.pipelines.images.report import report as report
    from firstsight.pipelines.images.search import search as search
    from firstsight.pipelines.images.summaries import cluster_summary as cluster_summary
    from firstsight.pipelines.images.summaries import evaluation_json as evaluation_json
    from firstsight.pipelines.images.summaries import evaluation_table as evaluation_table
    from firstsight.pipelines.images.summaries import prediction_summary as prediction_summary
else:
    __getattr__, __dir__ = lazy_names(__name__)

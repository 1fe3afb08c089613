"""Flag and name images of classes never trained on."""

from firstsight.lazy import lazy_names

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "ingest": "pipelines.images.ingest",
        "fit": "pipelines.images.fit",
        "predict": "pipelines.images.predict",
        "evaluate": "pipelines.images.evaluate",
        "evaluation_table": "pipelines.images.summaries",
        "evaluation_json": "pipelines.images.summaries",
        "prediction_summary": "pipelines.images.summaries",
        "search": "pipelines.images.search",
        "report": "pipelines.images.report",
        "plot_map": "pipelines.images.plots",
        "plot_novelty": "pipelines.images.plots",
        "plot_curve": "pipelines.images.plots",
        "plot_confusions": "pipelines.images.plots",
        "run": "flows.images",
    },
)

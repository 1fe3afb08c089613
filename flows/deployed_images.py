"""The images job in production: fit on request, and predict on a schedule."""

from prefect import flow

from firstsight.flows.notices import logs_to_prefect, publish
from firstsight.flows.steps import run_ingest, run_step
from firstsight.pipelines.cluster_class import Cluster, start_cluster
from firstsight.pipelines.images.fit import fit as fit_model
from firstsight.pipelines.images.ingest import ingest
from firstsight.pipelines.images.ingest_settings import IngestSettings
from firstsight.pipelines.images.predict import predict as predict_labels
from firstsight.pipelines.images.settings import FitSettings, PredictSettings
from firstsight.pipelines.images.summaries import prediction_summary
from firstsight.pipelines.production.settings import ImageFitSettings
from firstsight.pipelines.run_folder import RunFolder
from firstsight.pipelines.settings import Url
from firstsight.pipelines.show import describe


@flow(name="firstsight-images-fit", persist_result=False)
def fit(
    sources: list[Url],
    out: Url,
    words: Url | None = None,
    settings: ImageFitSettings | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Learn the labelled classes, and how to flag and name images of others.

    Args:
        sources: Dumps of labelled features, or one features store.
        out: The folder that fit and predict share.
        words: Word vectors or attributes for the class names.
        settings: The options of ingest and fit.
        cluster: A Dask cluster to start for this run.
    """
    settings, folder = settings or ImageFitSettings(), RunFolder(out)
    model = folder.store("model")
    with logs_to_prefect(), start_cluster(cluster, settings):
        features = run_ingest(ingest, sources, folder.store("train"), **settings.given(IngestSettings))
        run_step("fit", fit_model, features, words, model, **settings.given(FitSettings))
    publish("images-fit", {"Model": describe(model), "Outputs": model})


@flow(name="firstsight-images-predict", persist_result=False)
def predict(
    sources: list[Url],
    out: Url,
    model: Url | None = None,
    settings: IngestSettings | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Take in new dumps of features, and flag and name their images.

    Args:
        sources: The dumps to label, or one features store.
        out: The folder that fit and predict share.
        model: A model to use, in place of the folder's.
        settings: The options of ingest.
        cluster: A Dask cluster to start for this run.
    """
    settings, folder = settings or IngestSettings(), RunFolder(out)
    store, options = folder.store("predictions"), settings.given(PredictSettings) | {"overwrite": True}
    with logs_to_prefect(), start_cluster(cluster, settings):
        features = run_ingest(ingest, sources, folder.store("features"), **settings.given(IngestSettings))
        found = run_step(
            "predict", predict_labels, features, model or folder.store("model"), store, **options
        )
        publish("images-predict", {"Predictions": prediction_summary(found), "Outputs": store})

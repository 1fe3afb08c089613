"""The images job in production: fit on request, and predict on a schedule."""

from prefect import flow

from firstsight.flows.notices import logs_to_prefect, publish, report_freshness
from firstsight.flows.steps import run_ingest, run_step
from firstsight.pipelines.cluster_class import Cluster, start_cluster
from firstsight.pipelines.images.fit import fit as fit_model
from firstsight.pipelines.images.ingest import ingest
from firstsight.pipelines.images.ingest_settings import IngestSettings
from firstsight.pipelines.images.predict import predict as predict_labels
from firstsight.pipelines.images.report import report
from firstsight.pipelines.images.run_steps import encoded_like
from firstsight.pipelines.images.settings import FitSettings, PredictSettings
from firstsight.pipelines.images.summaries import prediction_summary
from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.production.settings import ImageFitSettings, ImagePredictSettings
from firstsight.pipelines.run_folder import RunFolder
from firstsight.pipelines.settings import Settings, Url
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
        sources: Labelled pictures or dumps of features, or one features store.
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
    settings: ImagePredictSettings | None = None,
    cluster: Cluster | None = None,
) -> None:
    """Take in new pictures or dumps of features, flag and name them, and write the report.

    Args:
        sources: The pictures or dumps to label, or one features store.
        out: The folder that fit and predict share.
        model: A model to use, in place of the folder's.
        settings: The options of ingest and predict.
        cluster: A Dask cluster to start for this run.
    """
    settings, folder = settings or ImagePredictSettings(), RunFolder(out)
    model, store = model or folder.store("model"), folder.store("predictions")
    with logs_to_prefect(), start_cluster(cluster, settings):
        options = encoded_like(model) | settings.given(IngestSettings)
        features = run_ingest(ingest, sources, folder.store("features"), **options)
        age = report_freshness(
            out, run_step("check input", Freshness.of_store, features, settings.stale_after)
        )
        options = settings.given(PredictSettings) | {"overwrite": True}
        found = run_step("predict", predict_labels, features, model, store, **options)
        outputs = [store]
        if settings.report:
            outputs.append(
                run_step("report", report, store, features, None, folder.report, **settings.given(Settings))
            )
        publish(
            "images-predict",
            {"Input": age, "Predictions": prediction_summary(found), "Outputs": "\n".join(outputs)},
        )

"""The images job in production: fit on request, and predict on a schedule."""

from prefect import flow

from firstsight.flows.images import ingest_and_fit, ingest_new, label_images
from firstsight.flows.notices import deployed_run, publish, report_freshness, report_left_out
from firstsight.flows.steps import run_step
from firstsight.pipelines.images.report.summaries import cluster_summary, prediction_summary
from firstsight.pipelines.images.run_steps import discovers
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.production.settings import ImagePredictSettings, ImageTrainSettings
from firstsight.pipelines.runtime.cluster_class import Cluster
from firstsight.pipelines.runtime.faults import InputError
from firstsight.pipelines.runtime.run_folder import RunFolder, is_store
from firstsight.pipelines.runtime.settings import Url
from firstsight.pipelines.show import describe


@flow(name="firstsight-images-fit", persist_result=False)
def fit(
    sources: list[Url],
    out: Url,
    words: Url | None = None,
    settings: ImageTrainSettings | None = None,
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
    settings = settings or ImageTrainSettings()
    with deployed_run(cluster, settings):
        model = ingest_and_fit(sources, words, RunFolder(out), settings)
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
        settings: The options of ingest, predict and discover.
        cluster: A Dask cluster to start for this run.
    """
    settings, folder = settings or ImagePredictSettings(), RunFolder(out)
    model = model or folder.store("model")
    with deployed_run(cluster, settings):
        run_step("check model", _require_model, model)
        features = ingest_new(sources, model, folder, settings.given(ImageIngestSettings))
        age = report_freshness(
            out, run_step("check input", Freshness.of_store, features, settings.stale_after)
        )
        label_images(features, model, folder, settings, settings.report)
        sections = {"Input": age, "Predictions": prediction_summary(folder.open("predictions"))}
        if discovers(model, settings):
            sections["Groups"] = cluster_summary(folder.open("clusters"))
        sections |= run_step("report bad input", report_left_out, out, features)
        outputs = folder.store("predictions") + (f"\n{folder.report}" if settings.report else "")
        publish("images-predict", sections | {"Outputs": outputs})


def _require_model(model: str) -> None:
    """The model names the encoder. Pictures that were taken in before it exists might get another."""
    if not is_store([model]):
        raise InputError(f"there is no model at {model}: run the fit deployment first, or name a model")

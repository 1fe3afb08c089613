"""The images job as a flow. Its stages are plain functions, which the deployments call too."""

from typing import Any

import xarray as xr

from firstsight.flows.steps import rebuilding, run_flow, run_ingest, run_step
from firstsight.pipelines.images.discover.step import discover
from firstsight.pipelines.images.fit.step import fit
from firstsight.pipelines.images.ingest.step import ingest
from firstsight.pipelines.images.predict.step import predict
from firstsight.pipelines.images.report.step import report
from firstsight.pipelines.images.run_steps import discovers, encoded_like, existing_images, refuse_to_forget
from firstsight.pipelines.images.settings import (
    DiscoverSettings,
    ImageFitSettings,
    ImageIngestSettings,
    ImageRunSettings,
    LabellingSettings,
    PredictSettings,
)
from firstsight.pipelines.runtime.run_folder import PathLike, RunFolder, Sources, existing_path, full_path
from firstsight.pipelines.runtime.settings import Settings


def images_flow(
    train: list[str],
    new: list[str],
    out: str,
    words: str | None = None,
    settings: ImageRunSettings | None = None,
) -> None:
    """Flag and name new images, after learning from labelled ones.

    Args:
        train: Labelled pictures or dumps of features, or one features store.
        new: The pictures or dumps to label, or one features store.
        out: The folder for the stores and the report.
        words: Word vectors or attributes for the class names.
        settings: The options of the steps.
    """
    settings, folder = settings or ImageRunSettings(), RunFolder(out)
    model = ingest_and_fit(train, words, folder, settings, rebuild=True)
    features = ingest_new(new, model, folder, {"rebuild": True} | settings.for_new_images())
    label_images(features, model, folder, settings)


def ingest_and_fit(
    sources: list[str],
    words: str | None,
    folder: RunFolder,
    settings: ImageIngestSettings,
    rebuild: bool = False,
) -> str:
    """Ingest labelled images, and fit the folder's model on them. Returns the model's path.

    With `rebuild`, changed settings need no ``overwrite``.
    """
    model = folder.store("model")
    refuse_to_forget(model, settings)
    options = {"rebuild": rebuild} | settings.given(ImageIngestSettings)
    features = run_ingest(ingest, sources, folder.store("train"), **options)
    run_step(
        "fit", rebuilding(fit) if rebuild else fit, features, words, model, **settings.given(ImageFitSettings)
    )
    return model


def ingest_new(sources: list[str], model: str, folder: RunFolder, options: dict[str, Any]) -> str:
    """Ingest images to label, with the encoder of the model's training images. Returns the store's path."""
    return run_ingest(ingest, sources, folder.store("features"), **encoded_like(model) | options)


def label_images(
    features: str, model: str, folder: RunFolder, settings: LabellingSettings, with_report: bool = True
) -> None:
    """Predict, discover and report."""
    # These outputs are derived from the model, which is replaced only for new data or on request.
    derived = {"overwrite": True}
    store, clusters = folder.store("predictions"), None
    run_step("predict", predict, features, model, store, **settings.given(PredictSettings) | derived)
    if discovers(model, settings):
        clusters = folder.store("clusters")
        run_step(
            "discover", discover, features, model, clusters, **settings.given(DiscoverSettings) | derived
        )
    if with_report:
        run_step("report", report, store, features, clusters, folder.report, **settings.given(Settings))


def run(
    train: Sources, new: Sources, words: PathLike | None = None, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Run the flow, writing its stores and ``report.html`` in the folder `out`, and open the predictions.

    The options are the fields of `ImageRunSettings`.
    """
    settings, folder = ImageRunSettings.parse(options), full_path(out, "out")
    vectors = None if words is None else existing_path(words, "words")
    sources = existing_images(train, settings.labels), existing_images(new, settings.new_labels)
    run_flow("firstsight-images", images_flow, *sources, folder, vectors, settings)
    return RunFolder(folder).open("predictions")

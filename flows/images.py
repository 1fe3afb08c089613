"""The images job as a flow: ingest both sets of images, fit, predict, discover, report."""

import os
from typing import Any

import xarray as xr
from prefect import flow

from firstsight.flows.server.temporary import some_server
from firstsight.flows.steps import run_ingest, run_step
from firstsight.pipelines.images.discover.step import discover
from firstsight.pipelines.images.fit.step import fit
from firstsight.pipelines.images.ingest.step import ingest
from firstsight.pipelines.images.predict import predict
from firstsight.pipelines.images.report.step import report
from firstsight.pipelines.images.run_steps import discovers, encoded_like, existing_images
from firstsight.pipelines.images.settings import (
    DiscoverSettings,
    ImageFitSettings,
    ImageIngestSettings,
    ImageRunSettings,
    LabellingSettings,
    PredictSettings,
)
from firstsight.pipelines.runtime.run_folder import RunFolder, Sources, existing, full_path
from firstsight.pipelines.runtime.settings import Settings


@flow(name="firstsight-images", persist_result=False)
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

    model = folder.store("model")
    labelled = run_ingest(ingest, train, folder.store("train"), **settings.given(ImageIngestSettings))
    run_step("fit", fit, labelled, words, model, **settings.given(ImageFitSettings))
    options = encoded_like(labelled) | settings.for_new_images()
    unlabelled = run_ingest(ingest, new, folder.store("features"), **options)
    label_images(unlabelled, model, folder, settings)


def label_images(
    features: str, model: str, folder: RunFolder, settings: LabellingSettings, with_report: bool = True
) -> xr.Dataset:
    """Predict, discover and report, as tasks of the current flow. Gives the predictions."""
    # These follow the model, which `fit` replaces only for new data or on request.
    derived = {"overwrite": True}
    store, clusters = folder.store("predictions"), None
    found = run_step("predict", predict, features, model, store, **settings.given(PredictSettings) | derived)
    if discovers(model, settings):
        clusters = folder.store("clusters")
        run_step(
            "discover", discover, features, model, clusters, **settings.given(DiscoverSettings) | derived
        )
    if with_report:
        run_step("report", report, store, features, clusters, folder.report, **settings.given(Settings))
    return found


def run(
    train: Sources,
    new: Sources,
    words: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Run the flow, writing its stores and ``report.html`` in the folder `out`, and open the predictions.

    The options are the fields of `ImageRunSettings`.
    """
    settings, folder = ImageRunSettings.parse(options), full_path(out, "out")
    vectors = None if words is None else existing(full_path(words, "words"))[0]
    sources = existing_images(train, settings.labels), existing_images(new, settings.new_labels)
    with some_server():
        images_flow(*sources, folder, vectors, settings)
    return RunFolder(folder).open("predictions")

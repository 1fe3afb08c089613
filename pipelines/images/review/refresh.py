"""Bringing a run folder up to date with its reviews, with the settings that its stores were made with."""

import logging
from typing import Any

from firstsight.pipelines.images.discover.step import discover
from firstsight.pipelines.images.fit.step import fit
from firstsight.pipelines.images.predict.step import predict
from firstsight.pipelines.images.report.step import report
from firstsight.pipelines.images.review.run_stores import RunStores
from firstsight.pipelines.images.settings import DiscoverSettings, FitCommandSettings, PredictSettings
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.store.inputs import Input

log = logging.getLogger(__name__)


def refresh(stores: RunStores, words: Words | None, settings: Settings) -> None:
    """Fit the model again, and then make again those of the predictions, groups and report that exist."""
    if reason := _why_not(stores, words):
        log.warning(
            "The verdicts are kept for the next fit in %s. None ran now, as %s", stores.folder.path, reason
        )
        return
    assert stores.model
    assert stores.training
    folder, attrs, model = stores.folder, stores.model.dataset.attrs, stores.folder.store("model")
    running = settings.given(Settings) | {"overwrite": True}
    tables = {name: attrs[name] for name in ("descriptions", "labels") if name in attrs}
    words = attrs.get("words") if words is None else words
    fit(
        _path(stores.training), words, model, **_recorded(stores.model, FitCommandSettings) | tables | running
    )
    if not (stores.features and stores.predictions):
        return
    features, predictions = _path(stores.features), folder.store("predictions")
    share = stores.predictions.dataset.attrs.get("given_novel_share", "auto")
    predict(
        features,
        model,
        predictions,
        novel_share=share,
        **_recorded(stores.predictions, PredictSettings) | running,
    )
    clusters = None
    if stores.clusters:
        clusters = folder.store("clusters")
        discover(features, model, clusters, words, **_recorded(stores.clusters, DiscoverSettings) | running)
    if folder.file("report.html").exists():
        log.info("Wrote %s", report(predictions, features, clusters, folder.report, **running))


def _why_not(stores: RunStores, words: Words | None) -> str:
    if not stores.model:
        return "the folder has no model"
    if not stores.training:
        return "the model's training images were not found"
    attrs = stores.model.dataset.attrs
    if "extended" in attrs["settings"]:
        return "that would drop the classes that `extend` added"
    if attrs["settings"].get("words") and words is None and "words" not in attrs:
        return "the model's word vectors were not a file"
    return ""


def _path(source: Input) -> Any:
    return source.store.url if source.store else source.dataset


def _recorded(source: Input, step: type[Settings]) -> dict[str, Any]:
    return {
        name: value for name, value in source.dataset.attrs["settings"].items() if name in step.model_fields
    }

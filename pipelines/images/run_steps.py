"""What the flows of the images job do between its steps."""

import os
from typing import Any

from firstsight.pipelines.images.encoders.loading import encoder_options
from firstsight.pipelines.images.report.summaries import cluster_summary, prediction_summary
from firstsight.pipelines.images.settings import ImageIngestSettings, LabellingSettings
from firstsight.pipelines.runtime.run_folder import RunFolder, Sources, existing, recorded_settings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.images.picture_files import find_pictures
from firstsight.storage.store.drafts import read_attrs


def existing_images(sources: Sources, labels: str | None) -> list[str]:
    """As `existing`, for sources that may be pictures, with a table of `labels` among them."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    pictures = find_pictures(paths, [Location.of(labels)] if labels else [])
    return [Location.of(path).url for path in paths] if pictures else existing(paths)


def encoded_like(store: str) -> dict[str, Any]:
    """The options of `ingest` that encode pictures as those behind a store of features or a model were."""
    return encoder_options((read_attrs(Location.of(store)) or {}).get("encoder"))


def discovers(model: str, settings: LabellingSettings) -> bool:
    """The paper's method keeps nothing to compare a batch with."""
    return settings.discover and recorded_settings(model).get("method") != "paper"


def refuse_to_forget(model: str, settings: ImageIngestSettings) -> None:
    """A new fit replaces the folder's model, which cannot be derived again if `extend` added to it."""
    if "extended" in recorded_settings(model) and not (settings.overwrite and settings.allow_loss):
        raise InputError(
            f"{model} has the only copy of the classes that `images extend` added to it. Fitting again would "
            "erase them: choose another --out, or pass --overwrite --allow-loss"
        )


def run_summary(out: PathLike, settings: LabellingSettings) -> str:
    """What was flagged, the groups, and where the report is."""
    folder = RunFolder(out)
    groups = [cluster_summary(folder.open("clusters"))] if discovers(folder.store("model"), settings) else []
    return "\n".join([prediction_summary(folder.open("predictions")), *groups, f"Open {folder.report}"])

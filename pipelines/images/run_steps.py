"""What the flows of the images job do between its steps."""

import os
from typing import Any

from firstsight.pipelines.images.encoders import encoder_options
from firstsight.pipelines.run_folder import Sources, existing
from firstsight.storage.drafts import read_attrs
from firstsight.storage.locations import Location
from firstsight.storage.picture_files import find_pictures


def existing_images(sources: Sources, labels: str | None) -> list[str]:
    """As `existing`, for sources that may be pictures, with a table of `labels` among them."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    pictures = find_pictures(paths, [Location.of(labels)] if labels else [])
    return [Location.of(path).url for path in paths] if pictures else existing(paths)


def encoded_like(store: str) -> dict[str, Any]:
    """The options of `ingest` that encode pictures as those behind a store of features or a model were."""
    return encoder_options((read_attrs(Location.of(store)) or {}).get("encoder"))

"""Small copies of pictures, to put inside a page."""

import base64
import io
from collections.abc import Iterable

import pandas as pd
import xarray as xr
from PIL import Image

from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.files.locations import Location
from firstsight.storage.images.pixels import UnreadableError, decode, read_bytes

_SIDE = 160  # pixels: a little more than a tile of the report's gallery


def thumbnails(features: xr.Dataset, ids: Iterable[str]) -> dict[str, str]:
    """A data URL for each of the images whose picture is still where it was encoded."""
    if "path" not in features:
        return {}
    wanted = features.indexes["image"].get_indexer(pd.Index(list(dict.fromkeys(ids)), dtype=object))
    found = features["path"].isel(image=sorted(wanted[wanted >= 0]))
    urls = run_tasks([(_thumbnail, (Location(path),)) for path in found.values.tolist()], "Making thumbnails")
    return {image: url for image, url in zip(found["image"].values.tolist(), urls, strict=True) if url}


def _thumbnail(file: Location) -> str | None:
    def shrink(picture: Image.Image) -> Image.Image:
        picture.thumbnail((_SIDE, _SIDE))
        return picture

    try:
        small = decode(read_bytes(file), _SIDE, shrink)
    except UnreadableError:
        return None
    small.info.clear()  # a page that is passed round must not carry the picture's comments
    small.save(content := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"

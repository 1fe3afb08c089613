"""Small copies of pictures, to put inside a page."""

import base64
import io
from collections.abc import Iterable, Mapping

import pandas as pd
import xarray as xr
from PIL import Image

from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.files.locations import Location
from firstsight.storage.images.pixels import UnreadableError, decode, read_bytes

_SIDE = 160  # pixels: a little more than a tile of the report's gallery


def picture_paths(features: xr.Dataset, ids: Iterable[str]) -> dict[str, Location]:
    """Where each of these images was when it was encoded. There are none for dumps of features."""
    if "path" not in features:
        return {}
    wanted = features.indexes["image"].get_indexer(pd.Index(list(dict.fromkeys(ids)), dtype=object))
    found = features["path"].isel(image=sorted(wanted[wanted >= 0]))
    return dict(zip(found["image"].values.tolist(), map(Location, found.values.tolist()), strict=True))


def thumbnails(paths: Mapping[str, Location]) -> dict[str, str]:
    """A data URL for each of the images whose picture is still there."""
    urls = run_tasks([(_thumbnail, (file,)) for file in paths.values()], "Making thumbnails")
    return {image: url for image, url in zip(paths, urls, strict=True) if url}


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

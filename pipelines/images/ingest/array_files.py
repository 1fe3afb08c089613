"""Arrays in memory as the files that `images ingest` reads, so that they go through the same checks."""

import io
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import to_parquet
from firstsight.storage.matrices.class_names import as_array, as_text

_PER_IMAGE = ("ids", "labels", "group_column")  # the options that may be given as a value for each image
_MAX_PADDED = 256  # characters. A judgement: an .npz file pads every name to the longest


def is_array(sources: object) -> bool:
    """Whether the sources are numbers, as an array or a list of rows, and not paths."""
    if isinstance(sources, list | tuple):
        return bool(sources) and not isinstance(sources[0], str | os.PathLike)
    if isinstance(sources, pd.DataFrame):
        return True
    return hasattr(sources, "__array__") and np.asarray(sources[:1]).dtype.kind not in "OTU"  # type: ignore[index]


def per_image_options(sources: Any, options: Mapping[str, Any]) -> dict[str, Array]:
    """The ids, labels and groups that are given as values. A labelled first axis gives the ids."""
    given = {name: options.get(name) for name in _PER_IMAGE}
    index = sources.index if isinstance(sources, pd.DataFrame) else None
    index = sources.indexes.get(sources.dims[0]) if isinstance(sources, xr.DataArray) else index
    if given["ids"] is None and not isinstance(index, pd.RangeIndex | None) and sources.ndim == 2:
        given["ids"] = index
    found = {}
    for name, values in given.items():
        if values is not None and not isinstance(values, str | os.PathLike):
            if (array := as_array(values)).shape != (len(sources),):
                raise InputError(
                    f"`{name}` has shape {array.shape}, for {len(sources):,} images: give one for each"
                )
            found[name] = as_text(array, name).astype(object)
    return found


def write_array(
    sources: Any, texts: Mapping[str, Array], folder: Location
) -> tuple[Location, dict[str, Any]]:
    """Write features as a dump, or pixels as a folder of pictures. Returns it, and the options that read it.

    It is named after its content, so the same array is the same batch each time.
    """
    try:
        values = np.asarray(sources)
    except ValueError:
        raise InputError("the rows have different lengths: give every image as many features") from None
    is_pixels = values.ndim == 4 and values.shape[3] in (1, 3, 4) and values.dtype == np.uint8
    if not (is_pixels or (values.ndim == 2 and values.dtype.kind in "biuf")) or not values.size:
        raise InputError(
            f"the array holds {values.dtype} of shape {values.shape}: give features as numbers of shape "
            "(image, feature), or pictures as uint8 of shape (image, height, width, channel)"
        )
    place = folder / f"array-{fingerprint(values)[:8]}"
    options = {"group_column": "group_column"} if "group_column" in texts else {}
    if not is_pixels:
        suffix, dump = _as_dump(values, texts)
        (file := Location(place.url + suffix)).write_if_changed(dump)
        return file, options
    if "ids" in texts:
        raise InputError("pictures take their ids from their files: leave out `ids`, or save them as files")
    from PIL import Image

    names = [f"{row:0{len(str(len(values) - 1))}}.png" for row in range(len(values))]
    for name, pixels in zip(names, values, strict=True):
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(
            content := io.BytesIO(), "PNG"
        )
        (place / name).write_if_changed(content.getvalue())
    if not texts:
        return place, options
    table = Location(f"{place.url}.parquet")
    table.write(pd.DataFrame({"id": names, **texts}).to_parquet())
    return place, options | {"labels": table.url}


def _as_dump(features: Array, texts: Mapping[str, Array]) -> tuple[str, bytes]:
    """The suffix and the bytes of a file that holds the features and their names."""
    if all(len(name) <= _MAX_PADDED for names in texts.values() for name in names):
        padded = {role: names.astype(str) for role, names in texts.items()}
        np.savez(content := io.BytesIO(), features=features, allow_pickle=False, **padded)
        return ".npz", content.getvalue()
    flat = features.astype(np.result_type(features, np.float32)).ravel()
    rows = pa.FixedSizeListArray.from_arrays(flat, features.shape[1])
    return ".parquet", to_parquet(pa.table({"features": rows, **texts}))

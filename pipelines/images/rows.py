"""Working through a dataset of images in blocks of rows."""

from typing import Any

import numpy as np

from firstsight.pipelines.images.heads import Array
from firstsight.storage.errors import InputError
from firstsight.storage.features import unfinite_error, unfinite_rows
from firstsight.storage.inputs import Input
from firstsight.storage.plans import Grid


def block_rows(dims: int) -> int:
    """A power of two that makes a block of about 16 MB in float32."""
    return 1 << min(22 - (dims - 1).bit_length(), 14)


def row_grid(source: Input) -> Grid:
    """The store's own blocks, so that a task reads one chunk of each variable."""
    sizes = source.dataset.sizes
    if not sizes["image"]:
        raise InputError(f"{source.name} holds no images")
    return Grid(
        {"image": sizes["image"]}, {"image": source.chunks.get("image") or block_rows(sizes.get("dim", 1))}
    )


def row_blocks(source: Input) -> dict[str, slice]:
    grid = row_grid(source)
    return {key: grid.region(key)["image"] for key in grid.keys()}  # noqa: SIM118


def feature_args(features: Input, rows: slice) -> tuple[Any, Any]:
    """What `read_features` needs. Only a dataset that did not come through ingest has to be checked."""
    return features.slab("feature", image=rows), None if features.store else features.slab(
        "image", image=rows
    )


def read_features(slab: Any, unchecked_ids: Any) -> Array:
    values = np.asarray(slab)
    if unchecked_ids is not None and len(bad := unfinite_rows(values)):
        names = [f'image "{name}"' for name in np.asarray(unchecked_ids)[bad[:5]]]
        raise unfinite_error("the features dataset", names, len(bad))
    return values

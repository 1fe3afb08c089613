"""Working through a dataset of images in blocks of rows."""

from typing import Any

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import same_encoder
from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.errors import InputError
from firstsight.storage.matrices.features import unfinite_error, unfinite_rows
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.plans import Grid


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


def gather(source: Input, rows: Array) -> Array:
    """The features of some rows, which ascend."""
    tasks = []
    for block in row_blocks(source).values():
        wanted = rows[np.searchsorted(rows, block.start) : np.searchsorted(rows, block.stop)]
        if len(wanted):
            tasks.append((_take, (wanted - block.start, *feature_args(source, block))))
    return np.concatenate(list(run_tasks(tasks, "Reading features")))


def check_comparable(features: Input, model: Input) -> None:
    """Refuse features that the model cannot have been fitted on the like of."""
    given, fitted = (source.dataset.attrs.get("encoder") for source in (features, model))
    if not same_encoder(given, fitted):
        raise InputError(
            f"{features.name} comes from the encoder {given}, and {model.name} was fitted on {fitted}: "
            "make both with one encoder"
        )
    if (dims := features.dataset.sizes["dim"]) != model.dataset.sizes["dim"]:
        raise InputError(
            f"the rows of {features.name} have {dims} features, and {model.name} was fitted on "
            f"{model.dataset.sizes['dim']}: make both with one encoder"
        )


def _take(rows: Array, slab: Any, unchecked_ids: Any) -> Array:
    return read_features(
        np.asarray(slab)[rows], None if unchecked_ids is None else np.asarray(unchecked_ids)[rows]
    )

"""Working through a dataset of images in blocks of rows."""

from collections.abc import Callable
from typing import Any

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import same_encoder
from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.errors import InputError
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.matrices.features import nonfinite_error, nonfinite_rows
from firstsight.storage.store.chunks import is_python_text
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.plans import Block, Grid


def block_rows(dims: int) -> int:
    """The rows in a block: the power of two that holds about 16 MB of float32, and at most 16,384."""
    return 1 << min(22 - (dims - 1).bit_length(), 14)


def row_grid(source: Input) -> Grid:
    """The store's own blocks, so that a task reads one chunk of each variable."""
    sizes = source.dataset.sizes
    if not sizes["image"]:
        raise InputError(f"{source.name} holds no images")
    chunk = source.chunks.get("image") or block_rows(sizes.get("dim", 1))
    return Grid({"image": sizes["image"]}, {"image": chunk})


def row_blocks(source: Input) -> dict[str, slice]:
    """The rows of each block of a dataset, by the block's key."""
    return _slices(row_grid(source))


def plan_feature_blocks(
    images: int, dims: int, block: Callable[[slice], Block]
) -> tuple[Grid, dict[str, Block]]:
    """The grid of a new features store, and ``block(rows)`` for each of its blocks."""
    grid = Grid({"image": images, "dim": dims}, {"image": block_rows(dims)})
    return grid, {key: block(rows) for key, rows in _slices(grid).items()}


def _slices(grid: Grid) -> dict[str, slice]:
    return {key: grid.region(key)["image"] for key in grid.keys()}  # noqa: SIM118


def feature_args(features: Input, rows: slice) -> tuple[Any, Any]:
    """The arguments of `read_features` for some rows. Ingest has already checked a store's values."""
    ids = None if features.store else features.slab("image", image=rows)
    return features.slab("feature", image=rows), ids


def read_features(slab: Any, unchecked_ids: Any) -> Array:
    """Load features on a worker. Given the rows' ids, it also refuses NaN and infinite values."""
    values = np.asarray(slab)
    if unchecked_ids is not None and len(bad := nonfinite_rows(values)):
        names = [f'image "{name}"' for name in np.asarray(unchecked_ids)[bad[:5]]]
        raise nonfinite_error("the features dataset", names, len(bad))
    return values


def read_texts(slab: Any, name: str) -> Array:
    """Load a text variable on a worker, as Python strings. A dataset from Python may have numbers there."""
    values = np.asarray(slab)
    return values if is_python_text(values) else as_text(values, name).astype(object)


def gather(source: Input, rows: Array) -> Array:
    """The features at these row numbers, which must be in ascending order."""
    tasks = []
    for block in row_blocks(source).values():
        wanted = rows[np.searchsorted(rows, block.start) : np.searchsorted(rows, block.stop)]
        if len(wanted):
            tasks.append((_take, (wanted - block.start, *feature_args(source, block))))
    return np.concatenate(list(run_tasks(tasks, "Reading features")))


def check_comparable(features: Input, model: Input) -> None:
    """Refuse features from another encoder, or of another length, than those the model was fitted on."""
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
    ids = None if unchecked_ids is None else np.asarray(unchecked_ids)[rows]
    return read_features(np.asarray(slab)[rows], ids)

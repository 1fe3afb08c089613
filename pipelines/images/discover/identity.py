"""Ids that a discovered group keeps from one run to the next, while its rank and its members change."""

from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array, unit
from firstsight.pipelines.images.model.model import ImageModel
from firstsight.storage.files.fingerprints import fingerprint

# All are judgements.
_SAME_GROUP = 0.7  # the least cosine between the centroids of one group in two runs, less their noise
_MAX_EARLIER = 200  # groups that are no longer listed, and are remembered in case they come back
_DIGITS = 6


def identify(model: ImageModel, found: dict[str, Any], previous: xr.Dataset | None) -> dict[str, Array]:
    """The variables `cluster_id` and `earlier_*` for the groups `found`, given the store of the last run.

    A group takes the id of the remembered group with the nearest centroid. A new one is named after its
    most typical image.
    """
    remembered = _remembered(previous, len(model.center))
    old_ids, *old = remembered.values()
    cosines = _directions(model, found["centroid"], found["size"]) @ _directions(model, *old).T
    ids = np.full(len(cosines), "", object)
    while cosines.max(initial=0) >= _SAME_GROUP:
        row, column = np.unravel_index(cosines.argmax(), cosines.shape)
        ids[row], cosines[row], cosines[:, column] = old_ids[column], 0, 0
    for row in np.flatnonzero(ids == ""):
        fresh = found["example"][row, 0]
        while not ids[row]:
            fresh = "g" + fingerprint(fresh)[:_DIGITS]
            ids[row] = "" if fresh in old_ids or fresh in ids else fresh
    absent = np.flatnonzero(~np.isin(old_ids, ids))[:_MAX_EARLIER]
    return {"cluster_id": ids} | {name: values[absent] for name, values in remembered.items()}


def _remembered(previous: xr.Dataset | None, dims: int) -> dict[str, Array]:
    """The id, centroid and size of every group that a store lists or remembers, the latest first."""
    names = {"earlier_id": "cluster_id", "earlier_centroid": "centroid", "earlier_size": "size"}
    if previous is None or "cluster_id" not in previous or previous.sizes["dim"] != dims:
        return dict(zip(names, (np.zeros(0, object), np.zeros((0, dims)), np.zeros(0, int)), strict=True))
    return {old: np.concatenate([previous[new].values, previous[old].values]) for old, new in names.items()}


def _directions(model: ImageModel, centroids: Array, sizes: Array) -> Array:
    space = model.require_training_sample("discover")[0].space
    return space.lengthened(unit(model.standardise(centroids) @ space.whitening), sizes)

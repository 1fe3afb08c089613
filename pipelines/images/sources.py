"""Finding the features behind some predictions, and an image by the names that a user may give it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.ingest.side_tables import nfc
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike, Input


def beside(store: Location, name: str) -> Location:
    """The file or store of this name in the same folder."""
    return Location(store.url.rpartition("/")[0]) / name


def texts(source: Input, name: str) -> Array:
    """A text variable along `image`, as Python strings. All are empty if the dataset lacks it."""
    if name not in source.dataset.variables:
        return np.full(source.dataset.sizes["image"], "", object)
    return as_text(source.dataset[name].values, source.name).astype(object)


def features_behind(predictions: Input, given: DatasetLike | None = None) -> tuple[Input, Array] | None:
    """The features that were labelled, and the row there of each predicted image. None if they are not found.

    Unless they are `given`, they are the store that the predictions name, or else the one in their folder.
    """
    places = [Location(url) for url in [predictions.dataset.attrs.get("features")] if url]
    places += [beside(predictions.store, "features.zarr")] if predictions.store else []
    stores = [place.url for place in places if (read_attrs(place) or {}).get("kind") == FEATURES.name]
    candidates: Sequence[DatasetLike] = stores if given is None else [given]
    for candidate in candidates:
        features = Input(candidate, FEATURES)
        rows = pd.Index(texts(features, "image")).get_indexer(pd.Index(texts(predictions, "image")))
        if (rows >= 0).all():
            return features, rows
        if given is not None:
            raise InputError(
                f"{predictions.name} has images that {features.name} lacks: name stores of the same batch"
            )
    return None


def find_ids(source: Input, names: Sequence[str]) -> Array:
    """The row of the image that has each name for its id, or -1."""
    return _rows(texts(source, "image"), names)


def find_paths(source: Input, names: Sequence[str]) -> Array:
    """The row of the picture that each name is the path of, or the file name of it alone; or -1."""
    paths = texts(source, "path")
    by_path = _rows(paths, [name if "://" in name else Location.of(name).url for name in names])
    return np.where(by_path >= 0, by_path, _rows([path.rpartition("/")[2] for path in paths], names))


def _rows(own: Sequence[str] | Array, names: Sequence[str]) -> Array:
    """Where each name is among `own`. An exact match wins; one that fits several is not found."""
    found = np.full(len(names), -1)
    for spell in (str, lambda name: nfc(name).strip().replace("\\", "/")):
        if len(missing := np.flatnonzero(found < 0)):
            rows = pd.Series(np.arange(len(own)), pd.Index(list(map(spell, own)), dtype=object))
            unique = rows[~rows.index.duplicated(keep=False)]
            found[missing] = unique.reindex([spell(names[at]) for at in missing.tolist()], fill_value=-1)
    return found


def group_ids(clusters: xr.Dataset) -> list[str]:
    """Each discovered group's id. Format version 1 has none, so there it comes from the group's images."""
    if "cluster_id" in clusters:
        return list(clusters["cluster_id"].values.tolist())
    ids, ranks = clusters["image"].values, clusters["image_cluster"].values
    return [f"g{fingerprint(ids[ranks == rank])[:6]}" for rank in clusters["cluster"].values]

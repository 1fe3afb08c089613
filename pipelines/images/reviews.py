"""A curator's verdicts on images, as `images label` keeps them and the other steps read them.

They are a features store, `reviews.zarr` in the run folder, with a row for each reviewed image. It has its
own copy of the features, so that a verdict outlives the batch that the image came in.
"""

import logging
import os
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images import sources
from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import same_encoder
from firstsight.pipelines.images.rows import check_comparable, gather
from firstsight.pipelines.runtime.blocks import write
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT, as_text
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike, Input
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Plan

log = logging.getLogger(__name__)

_TEXTS = ("image", "label", "batch", "group", "path", "cluster_id")


@dataclass(frozen=True)
class Reviews:
    """The reviewed images.

    Attributes:
        labels: The curator's class for each. An empty one means that the image was dismissed.
        groups: From `--group-column`, or empty.
        cluster_ids: The discovered group through which the image was reviewed, or empty.
    """

    ids: Array
    features: Array
    labels: Array
    batches: Array
    groups: Array
    cluster_ids: Array

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def fingerprint(self) -> str:
        """Empty if there are no reviews."""
        return fingerprint(vars(self)) if len(self) else ""

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        none = np.zeros(dataset.sizes["image"], TEXT)
        ids, *texts = (
            as_text(dataset[name].values, "the reviews") if name in dataset else none
            for name in ("image", "label", "batch", "group", "cluster_id")
        )
        return cls(ids, dataset["feature"].values, *texts)


def read_reviews(given: DatasetLike | None, beside: DatasetLike | None, like: Input) -> Reviews:
    """The reviews in `given`, or by default those in the folder of the model store `beside`, if it has any.

    ``given="none"`` leaves them out. Their features must be comparable with those of `like`.
    """
    found = _in_folder_of(beside) if given is None else given
    if found is None or (isinstance(found, str) and found == "none"):
        none = np.zeros(0, TEXT)
        return Reviews(none, np.zeros((0, like.dataset.sizes["dim"]), np.float32), none, none, none, none)
    source = Input(found, FEATURES)
    if source.store and _has_other_encoder(source, like) and source.dataset.sizes["image"]:
        with open_output(source.store.url, FEATURES) as output:
            return Reviews.from_dataset(write_reviews(output, review_rows(source, like), like))
    if source.dataset.sizes["image"]:
        check_comparable(source, like)
        return Reviews.from_dataset(source.dataset)
    return read_reviews("none", None, like)


def image_rows(source: Input, rows: Array) -> pd.DataFrame:
    """Some rows of a features dataset as rows of the reviews: their texts, and an array in `feature`."""
    distinct, places = np.unique(rows, return_inverse=True)
    features = list(gather(source, distinct)[places]) if len(rows) else []
    columns = {name: sources.texts(source, name)[rows] for name in _TEXTS}
    return pd.DataFrame(columns, dtype=object).assign(feature=pd.Series(features, dtype=object))


def review_rows(reviews: Input | None, like: Input) -> pd.DataFrame:
    """All the reviews, with features that are comparable with those of `like`.

    If the run has changed to another encoder, the reviewed pictures are encoded again.
    """
    if reviews is None or not reviews.dataset.sizes["image"]:
        return pd.DataFrame(columns=[*_TEXTS, "feature"], dtype=object)
    rows = image_rows(reviews, np.arange(reviews.dataset.sizes["image"]))
    if not _has_other_encoder(reviews, like):
        check_comparable(reviews, like)
        return rows
    from firstsight.pipelines.images.ingest.encoding import encode_like  # loads Pillow

    if gone := [str(Location(path)) for path in rows["path"] if not Location(path).exists()]:
        raise InputError(
            f"{reviews.name} is from another encoder than {like.name}, and {format_list(gone)} cannot be "
            "encoded again, being gone: put them back, or move the reviews out of the folder"
        )
    log.info("Encoding the %s reviewed pictures again, as the encoder has changed", f"{len(rows):,}")
    return rows.assign(feature=list(encode_like(rows["path"].tolist(), like.dataset.attrs["encoder"])))


def write_reviews(output: Output, rows: pd.DataFrame, like: Input, **attrs: Any) -> xr.Dataset:
    """Replace the reviews in one step. Their features are from the encoder of `like`."""
    rows = rows.sort_values("image")
    features = np.stack(rows["feature"].tolist()) if len(rows) else np.zeros((0, like.dataset.sizes["dim"]))
    values = {name: rows[name].to_numpy(object) for name in _TEXTS} | {"feature": features}
    encoder = {name: value for name, value in like.dataset.attrs.items() if name == "encoder"}
    plan = Plan(FEATURES, {"source": "reviews"}, FEATURES.dataset(values, **encoder, **attrs))
    return write(output, plan, "Writing reviews").load()


def _has_other_encoder(reviews: Input, like: Input) -> bool:
    return not same_encoder(reviews.dataset.attrs.get("encoder"), like.dataset.attrs.get("encoder"))


def _in_folder_of(model: DatasetLike | None) -> str | None:
    path = model.encoding.get("source") if isinstance(model, xr.Dataset) else model
    if not isinstance(path, str | os.PathLike):
        return None
    store = sources.beside(Location.of(path), "reviews.zarr")
    return None if read_attrs(store) is None else store.url

"""A curator's verdicts on images, as `images label` keeps them and the other steps read them.

They are a features store, `reviews.zarr` in the run folder, with a row for each reviewed image. It has its
own copy of the features, so that a verdict outlives the batch that the image came in.
"""

import os
from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.rows import check_comparable
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT, as_text
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike, Input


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
    check_comparable(source, like)
    return Reviews.from_dataset(source.dataset)


def _in_folder_of(model: DatasetLike | None) -> str | None:
    path = model.encoding.get("source") if isinstance(model, xr.Dataset) else model
    if not isinstance(path, str | os.PathLike):
        return None
    store = Location(Location.of(path).url.rpartition("/")[0]) / "reviews.zarr"
    return None if read_attrs(store) is None else store.url

"""The images, labels and groups in a run folder, as `images label` looks them up."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from firstsight.pipelines.images.encoders.loading import same_encoder
from firstsight.pipelines.images.reviews import image_rows
from firstsight.pipelines.images.sources import features_behind, find_ids, find_paths, group_ids, texts
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas import Kind
from firstsight.storage.schemas.images import CLUSTERS, FEATURES, IMAGE_MODEL, PREDICTIONS
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import Input


class ReviewedGroup(NamedTuple):
    """The ids of a group's images, and the class that a bare "confirm" gives them."""

    members: list[str]
    nearest_class: str


class RunStores:
    """The stores of a run folder. Any may be None, but there is one of features or of training images."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.model = _open(folder.store("model"), IMAGE_MODEL)
        self.predictions = _open(folder.store("predictions"), PREDICTIONS)
        self.clusters = _open(folder.store("clusters"), CLUSTERS)
        # A run may have been given stores that lie elsewhere.
        behind = self.predictions and features_behind(self.predictions)
        self.features = behind[0] if behind else _open(folder.store("features"), FEATURES)
        named = _open(self.model.dataset.attrs.get("training") if self.model else None, FEATURES)
        own = _open(folder.store("train"), FEATURES)
        self.training = own if own and (not named or named.version() == own.version()) else named
        self._sources = [source for source in (self.features, self.training) if source]
        if not self._sources:
            raise InputError(
                f"{folder.path} has no features.zarr or train.zarr: name the --out of `firstsight images run`"
            )
        self.like = self._sources[0]
        encoders = [source.dataset.attrs.get("encoder") for source in self._sources]
        if not same_encoder(encoders[0], encoders[-1]):
            raise InputError(f"the stores in {folder.path} are from two encoders: finish `images run` first")

    @property
    def version(self) -> str:
        """Changes when a batch arrives."""
        return self.like.version()

    @property
    def classes(self) -> list[str]:
        names = ("seen_class", "unseen_class")
        return (
            [one for name in names for one in self.model.dataset[name].values.tolist()] if self.model else []
        )

    def group_ranks(self) -> dict[str, str]:
        """The id of the group at each rank."""
        if not self.clusters:
            return {}
        ranks = map(str, self.clusters.dataset["cluster"].values.tolist())
        return dict(zip(ranks, group_ids(self.clusters.dataset), strict=True))

    def groups(self, held: pd.DataFrame) -> dict[str, ReviewedGroup]:
        """By id: the groups that are reported now, and those that the reviews in `held` went through."""
        earlier = held[held["cluster_id"] != ""].groupby("cluster_id")
        groups = {str(key): ReviewedGroup(rows["image"].tolist(), "") for key, rows in earlier}
        if self.clusters:
            found, ids = self.clusters.dataset, texts(self.clusters, "image")
            for at, key in enumerate(group_ids(found)):
                members = ids[found["image_cluster"].values == found["cluster"].values[at]].tolist()
                groups[key] = ReviewedGroup(members, str(found["nearest_class"].values[at]))
        return groups

    def images(self, names: Sequence[str], held: pd.DataFrame, where: str) -> pd.DataFrame:
        """A row of the reviews for each name, with the label that the image has now.

        A new image comes before a training image of the same name, and that before one in `held` alone.
        """
        parts, missing = [], np.arange(len(names))
        for find, source in [(find, source) for find in (find_ids, find_paths) for source in self._sources]:
            if not len(missing):
                break
            rows = find(source, [names[at] for at in missing.tolist()])
            part = image_rows(source, rows[rows >= 0]).set_axis(missing[rows >= 0])
            if source is self.features and self.predictions:
                labels = pd.Series(texts(self.predictions, "label"), texts(self.predictions, "image"))
                part["label"] = labels.reindex(part["image"], fill_value="").to_numpy()
            parts.append(part)
            missing = missing[rows < 0]
        rows = pd.Index(held["image"]).get_indexer(
            pd.Index([names[at] for at in missing.tolist()], dtype=object)
        )
        if (rows < 0).any():
            raise InputError(
                f"{where} names {format_list(dict.fromkeys(names[at] for at in missing[rows < 0]))}, and no "
                f"one image in {self.folder.path} has such an id or file. "
                f"Spell them like {format_list(texts(self.like, 'image')[:2])}, or take out their rows"
            )
        return pd.concat([*parts, held.iloc[rows].set_axis(missing)]).sort_index()


def _open(path: str | None, kind: Kind) -> Input | None:
    return Input(path, kind) if path and read_attrs(Location(path)) is not None else None

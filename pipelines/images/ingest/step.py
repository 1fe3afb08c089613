"""`images ingest`: pictures, or dumps of features, into one store."""

import logging
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import dask.config
import xarray as xr

from firstsight.pipelines.images.ingest.dumps import ingest_dumps
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.intake import Listing
from firstsight.storage.errors import InputError
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import PathLike
from firstsight.storage.images.picture_files import find_pictures
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.manifest import Dump, Manifest, refuse_loss, without_file
from firstsight.storage.store.outputs import open_output

log = logging.getLogger(__name__)


def ingest(sources: PathLike | Iterable[PathLike], out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Encode pictures, or read dumps of features, into a features dataset with their ids and labels.

    A store at `out` keeps the files that it has, and takes in those that are new or changed.
    Without `out` the dataset is held in memory. The options are the fields of `ImageIngestSettings`.
    """
    settings = ImageIngestSettings.parse(options)
    if out is None:
        with (
            tempfile.TemporaryDirectory(prefix="firstsight-") as folder,
            dask.config.set(scheduler="threads"),
        ):
            stored = ingest(sources, f"{folder}/features", **options | {"scheduler": None})
            return stored.load().drop_encoding()

    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    sides = [file for path in (settings.labels, settings.ids) if path for file in find_files(path)]
    pictures = find_pictures(paths, sides)
    listing = Listing([], set(), []) if pictures else Listing.of(paths, settings.keep_going)
    with use_cluster(settings), open_output(out, FEATURES, settings.overwrite) as output:
        changes_kind = output.attrs and ("encoder" in output.attrs) != bool(pictures)
        if output.attrs and changes_kind and not settings.overwrite:
            held = f"pictures encoded by {output.attrs['encoder']}" if not pictures else "dumps of features"
            raise InputError(
                f"{output.store} holds {held}, and features from different encoders cannot be compared: "
                "choose another --out"
            )
        if changes_kind and not settings.allow_loss:
            refuse_loss(output.store, without_file(Manifest.of(output, Dump).files), "some images")
            settings = settings.model_copy(update={"allow_loss": True})
        if pictures:
            from firstsight.pipelines.images.ingest.pictures import ingest_pictures  # loads Pillow

            features = ingest_pictures(pictures, output, settings)
        else:
            dumps = listing.without(sides.__contains__)
            features = ingest_dumps(dumps if dumps.files else listing, output, settings)
    images, dims = features["feature"].shape
    log.info("%s holds %s images of %s features", output.store, f"{images:,}", f"{dims:,}")
    return features

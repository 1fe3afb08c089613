"""`images ingest`: pictures, or dumps of features, into one store."""

import logging
import os
import tempfile
from collections.abc import Iterable
from typing import Any

import dask.config
import xarray as xr
from numpy.typing import ArrayLike

from firstsight.pipelines.images.ingest.array_files import is_array, per_image_options, write_array
from firstsight.pipelines.images.ingest.dumps import ingest_dumps
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.intake import Listing
from firstsight.storage.errors import InputError
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.images.picture_files import Pictures, find_pictures
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.ledger import PRIVATE
from firstsight.storage.store.manifest import Dump, Manifest, refuse_loss, without_file
from firstsight.storage.store.outputs import Output, open_output

log = logging.getLogger(__name__)


def ingest(
    sources: PathLike | Iterable[PathLike] | ArrayLike, out: PathLike | None = None, **options: Any
) -> xr.Dataset:
    """Encode pictures, or read dumps of features, into a features dataset with their ids and labels.

    The sources are paths, or one array: of features, shaped (image, feature), or of pictures, shaped
    (image, height, width, channel). With an array, `ids`, `labels` and `group_column` may be arrays too.
    A store at `out` keeps what it has, and takes in what is new or changed.
    Without `out` the dataset is held in memory. The options are the fields of `ImageIngestSettings`.
    """
    texts = per_image_options(sources, options) if is_array(sources) else {}
    named = {name: value for name, value in options.items() if name not in texts}
    settings = ImageIngestSettings.parse(named)
    if out is None:
        with (
            tempfile.TemporaryDirectory(prefix="firstsight-") as folder,
            dask.config.set(scheduler="threads"),
        ):
            stored = ingest(sources, f"{folder}/features", **options | {"scheduler": None})
            gone = ["path"] if is_array(sources) else []
            return stored.drop_vars(gone, errors="ignore").load().drop_encoding()

    found = None if is_array(sources) else _find(sources, settings)
    with use_cluster(settings), open_output(out, FEATURES, settings.overwrite) as output:
        if found:
            features = _ingest_files(*found, output, settings)
        else:
            file, implied = write_array(sources, texts, output.store / PRIVATE / "arrays")
            settings = ImageIngestSettings.parse(named | implied)
            try:
                features = _ingest_files(*_find(file.url, settings), output, settings)
            finally:
                if file.name.endswith(".npz"):  # the store has a copy; pictures stay, for thumbnails
                    file.remove()
    images, dims = features["feature"].shape
    log.info("%s holds %s images of %s features", output.store, f"{images:,}", f"{dims:,}")
    return features


def _find(sources: Any, settings: ImageIngestSettings) -> tuple[Pictures | None, Listing, list[Location]]:
    """The pictures, or else the dumps, that the sources name; and the side tables."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    sides = [file for path in (settings.labels, settings.ids) if path for file in find_files(path)]
    pictures = find_pictures(paths, sides)
    listing = Listing([], set(), []) if pictures else Listing.of(paths, settings.keep_going)
    return pictures, listing, sides


def _ingest_files(
    pictures: Pictures | None,
    listing: Listing,
    sides: list[Location],
    output: Output,
    settings: ImageIngestSettings,
) -> xr.Dataset:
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

        return ingest_pictures(pictures, output, settings)
    dumps = listing.without(sides.__contains__)
    return ingest_dumps(dumps if dumps.files else listing, output, settings)

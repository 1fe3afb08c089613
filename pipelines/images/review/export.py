"""`images export`: the results as one table, or the pictures in a folder for each label."""

import json
import logging
import os
import re
from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from firstsight.pipelines.images.settings import ExportSettings
from firstsight.pipelines.images.sources import beside, features_behind, group_ids, texts
from firstsight.pipelines.reports.exports import as_csv
from firstsight.pipelines.runtime.progress import progress
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.files.parquet import to_parquet
from firstsight.storage.files.threads import thread_map
from firstsight.storage.schemas.images import CLUSTERS, PREDICTIONS
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import DatasetLike, Input

log = logging.getLogger(__name__)

_FIRST_COLUMNS = ("image", "path", "batch", "group", "label", "confidence", "is_novel", "novelty")
_MARK = b"firstsight"  # a key of the Parquet file's metadata, by which a later export may replace it
_LISTING = ".firstsight-export.json"  # the files that an export put in a folder
_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$')  # in a file's name, on any usual system
_MAX_NAME_BYTES = 200  # file systems take 255, and a suffix may follow


def export(
    predictions: DatasetLike,
    out: PathLike,
    features: DatasetLike | None = None,
    clusters: DatasetLike | None = None,
    **options: Any,
) -> str:
    """Write a row for each image, or copy the pictures into a folder for each label. Returns the path.

    Args:
        predictions: A store from `predict`, or a run folder.
        out: A file that ends in .parquet or .csv, or else a folder.
        features: Gives the paths. Default: the store that was labelled.
        clusters: Gives the discovered groups. Default: `clusters.zarr` beside the predictions.
        options: The fields of `ExportSettings`.
    """
    settings, target = ExportSettings.parse(options), Location.of(out)
    if isinstance(predictions, str | os.PathLike):
        inside = Location.of(predictions) / "predictions.zarr"
        predictions = predictions if read_attrs(inside) is None else inside.url
    rows = _table(Input(predictions, PREDICTIONS), features, clusters)
    suffix = target.name.lower().rpartition(".")[2]
    form = settings.format or (suffix if suffix in ("parquet", "csv") else "folders")
    if form == "folders":
        _copy_pictures(rows, target, settings.overwrite)
    else:
        _write_table(rows, target, form, settings.overwrite)
    return str(target)


def _table(source: Input, features: DatasetLike | None, clusters: DatasetLike | None) -> pd.DataFrame:
    dataset = source.dataset
    names = [str(name) for name, variable in dataset.variables.items() if variable.dims == ("image",)]
    rows = pd.DataFrame(
        {
            n: texts(source, n) if n == "image" or dataset[n].dtype.kind in "OTU" else dataset[n].values
            for n in names
        }
    )
    if found := features_behind(source, features):
        copied = [name for name in ("path", "group") if name in found[0].dataset]
        rows = rows.assign(**{name: texts(found[0], name)[found[1]] for name in copied})
    if (groups := _groups(source, rows["image"], clusters)) is not None:
        members = pd.Series(groups.dataset["image_cluster"].values, texts(groups, "image"))
        ranks = members.reindex(rows["image"]).astype("Int64").array
        ids = pd.Series(group_ids(groups.dataset), groups.dataset["cluster"].values, object)
        rows = rows.assign(cluster=ranks, cluster_id=ids.reindex(ranks.fillna(0), fill_value="").to_numpy())
    return rows[
        [*(name for name in _FIRST_COLUMNS if name in rows), *rows.columns.difference(list(_FIRST_COLUMNS))]
    ]


def _groups(source: Input, ids: "pd.Series[str]", given: DatasetLike | None) -> Input | None:
    """The clusters, if they are of these images. Those beside the predictions may be of another batch."""
    usual = source.store and beside(source.store, "clusters.zarr")
    if given is None and not (usual and (read_attrs(usual) or {}).get("kind") == CLUSTERS.name):
        return None
    groups = Input(str(usual and usual.url) if given is None else given, CLUSTERS)
    if pd.Index(texts(groups, "image")).isin(ids).all():
        return groups
    if given is not None:
        raise InputError(f"the groups have images that {source.name} lacks: name stores of the same batch")
    return None


def _write_table(rows: pd.DataFrame, file: Location, form: str, overwrite: bool) -> None:
    if file.fs.isdir(file.url):
        raise InputError(f"{file} is a folder: name a file for --format {form}")
    # A CSV may have been filled in with verdicts since.
    if file.exists() and not overwrite and not (form == "parquet" and _is_exported(file)):
        raise InputError(f"{file} exists: pass --overwrite to replace it, or choose another --out")
    if form == "csv":
        file.write(as_csv(rows).encode())
        return
    table = pa.Table.from_pandas(rows, preserve_index=False)
    table = table.replace_schema_metadata(table.schema.metadata | {_MARK: b"images export"})
    file.write(to_parquet(table))


def _is_exported(file: Location) -> bool:
    try:
        with file.fs.open(file.url, "rb") as stream:
            return _MARK in (pq.read_schema(stream).metadata or {})
    except pa.ArrowInvalid:
        return False


def _copy_pictures(rows: pd.DataFrame, folder: Location, overwrite: bool) -> None:
    """An earlier export in the folder is brought up to date. No file but its copies is ever deleted."""
    if "path" not in rows:
        raise InputError(
            "the images have no known picture files: export them to a .parquet file, or, "
            "if they came from pictures, pass their store with --features"
        )
    listing = (folder / _LISTING).read()
    if folder.is_file() or (listing is None and folder.children() and not overwrite):
        raise InputError(f"{folder} exists and is not an earlier export: choose another --out")
    wanted = dict(zip(_file_names(rows), rows["path"], strict=True))
    earlier = {name for name in json.loads(listing or b"[]") if _is_ours(name)}
    if taken := [name for name in wanted.keys() - earlier if (folder / name).exists()]:
        raise InputError(f"{folder} has other files named {format_list(sorted(taken))}: choose another --out")
    # The list comes first, so that an export that is cut short can be run again.
    (folder / _LISTING).write(json.dumps(sorted({*earlier, *wanted})).encode())

    def copy(name: str) -> bool:
        if (content := Location(wanted[name]).read()) is not None:
            (folder / name).write_if_changed(content)
        return content is not None

    with progress("Copying pictures"):
        found = np.array(list(thread_map(copy, list(wanted))), bool)
    # A copy is kept if a picture of its name is gone, since it may now be the only one.
    lost = set(map(_own_name, np.array(list(wanted), object)[~found]))
    stale = {name for name in earlier - wanted.keys() if _own_name(name) not in lost}
    for name in stale:
        (folder / name).remove()
    (folder / _LISTING).write(json.dumps(sorted({*earlier, *wanted} - stale)).encode())
    if gone := [str(Location(path)) for path in rows["path"][~found]]:
        log.warning("%s pictures are no longer where they were: %s", f"{len(gone):,}", format_list(gone))
    log.info("Copied %s pictures into %s folders", f"{found.sum():,}", rows["label"][found].nunique())


def _file_names(rows: pd.DataFrame) -> list[str]:
    """``LABEL/FILE`` for each row. Names that would clash, even by case alone, get a short hash."""
    labels = sorted(set(rows["label"]))
    folders = dict(zip(labels, _distinct([_safe(label) for label in labels], labels), strict=True))
    files = _distinct([_safe(path.rpartition("/")[2]) for path in rows["path"]], rows["image"].tolist())
    return [f"{folders[label]}/{file}" for label, file in zip(rows["label"], files, strict=True)]


def _safe(name: str) -> str:
    return _UNSAFE.sub("_", name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")) or "_"


def _distinct(names: list[str], keys: list[str]) -> list[str]:
    uses = Counter(map(str.casefold, names))
    return [
        name
        if uses[name.casefold()] == 1
        else re.sub(r"(\.\w+)?$", rf"-{fingerprint(key)[:8]}\1", name, count=1)
        for name, key in zip(names, keys, strict=True)
    ]


def _own_name(name: str) -> str:
    """A copy's name without its label's folder and its hash, either of which a later export may change."""
    return re.sub(r"(-[0-9a-f]{8})*(?=(\.\w+)?$)", "", name.rpartition("/")[2])


def _is_ours(name: str) -> bool:
    """Whether a listed name could be one of `_file_names`, and so lies inside the folder."""
    return name.count("/") == 1 and all(step and not _UNSAFE.search(step) for step in name.split("/"))

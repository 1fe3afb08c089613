"""Naming images: ids from paths, and ids and labels from side tables, the files of `--ids` and `--labels`."""

import logging
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.feature_parts import Names
from firstsight.storage.matrices.labels import read_ids, read_labels

log = logging.getLogger(__name__)


def apply_side_tables(
    inside: Mapping[Location, Names], sizes: Mapping[Location, int], settings: ImageIngestSettings
) -> dict[Location, Names]:
    """Each dump's ids and labels: those `inside` it, overridden by the side tables.

    Labels are joined by id where both sides have ids. Anything else goes by position.
    """
    ids = {file: names.ids for file, names in inside.items()}
    labels = {file: names.labels for file, names in inside.items()}
    if settings.ids:
        side = Location.of(settings.ids)
        ids |= _in_order(read_ids(side, settings.id_column), "ids", side, sizes)
    if settings.labels:
        side = Location.of(settings.labels)
        side_ids, side_labels = read_labels(side, settings.id_column, settings.label_column)
        without = [str(file) for file, own in ids.items() if own is None]
        if side_ids is not None and not without:
            own_ids = np.concatenate([own for own in ids.values() if own is not None])
            own_labels = joined_labels(list(labels.values()), list(sizes.values()))
            labels |= _split(labels_by_id(side_ids, side_labels, side, own_ids, own_labels), sizes)
        elif side_ids is not None and len(without) < len(ids):
            raise InputError(
                f"{side} gives labels by id, and {format_list(without)} has no ids: ingest it separately"
            )
        else:
            labels |= _in_order(side_labels, "labels", side, sizes)
            if side_ids is not None:
                ids |= _in_order(side_ids, "ids", side, sizes)
                log.info("The dumps have no ids, so the rows of %s are matched to them in order", side)
    return {file: Names(ids[file], labels[file]) for file in inside}


def joined_labels(labels: Sequence[Array | None], sizes: Sequence[int]) -> Array:
    """The labels of several dumps end to end. Those of a dump that has none are empty."""
    pairs = zip(labels, sizes, strict=True)
    return np.concatenate([np.zeros(size, TEXT) if own is None else own for own, size in pairs])


def _in_order(
    values: Array, what: str, side: Location, sizes: Mapping[Location, int]
) -> dict[Location, Array]:
    files, total = [str(file) for file in sizes], sum(sizes.values())
    if len(values) != total:
        first, last = sorted((len(values), total))
        raise InputError(
            f"{side} has {len(values):,} {what} for the {total:,} images in {format_list(files)}, so rows "
            f"{first + 1:,} to {last:,} have no match: give one per image, or a table of id and label"
        )
    if what == "ids" and len(blank := np.flatnonzero(values == "")):
        raise InputError(f"{side} row {blank[0] + 1}: the id is empty: give one")
    by_number = sorted(files, key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
    if files == sorted(files) != by_number:
        raise InputError(
            f"{side} goes by position, and the dumps' order is unclear: {format_list(files, 3)} by name, but "
            f"{format_list(by_number, 3)} by number. Name them one by one in number order, "
            "or pad their numbers with zeros"
        )
    return _split(values, sizes)


def _split(values: Array, sizes: Mapping[Location, int]) -> dict[Location, Array]:
    return dict(zip(sizes, np.split(values, np.cumsum(list(sizes.values()))[:-1]), strict=True))


def labels_by_id(
    side_ids: Array, side_labels: Array, side: Location, ids: Array, default: Array | str
) -> Array:
    """The side table's label for each of `ids`, or `default` where it has no row."""
    index, labels = _lookup(side_ids, side_labels, side)
    rows = index.get_indexer(_nfc_index(ids))
    if not (matched := int((rows >= 0).sum())):
        raise InputError(
            f"no id in {side}, such as {format_list(side_ids[:2].tolist())}, is the id of an image, such as "
            f"{format_list(ids[:2].tolist())}: spell them alike"
        )
    if matched < len(ids):
        log.warning("%s has no row for %s of %s images", side, f"{len(ids) - matched:,}", f"{len(ids):,}")
    return np.where(rows >= 0, labels[rows], default)


def corrected(ids: Array, labels: Array, side: Location) -> Array:
    """Stored labels after the corrections in a table of id and label. An empty one takes a label away."""
    side_ids, side_labels = read_labels(side, None, None)
    if side_ids is None:
        raise InputError(f'{side} does not say which images to correct: give the columns "id" and "label"')
    index, given = _lookup(side_ids, side_labels, side)
    own = _nfc_index(ids)
    if len(stray := index[~index.isin(own)]):
        raise InputError(
            f"{side} corrects {format_list(stray)}, and no image has such an id. "
            f"Spell them like {format_list(ids[:2].tolist())}, or take out their rows"
        )
    found = index.get_indexer(own)
    result = np.where(found >= 0, given[found], labels) if len(index) else labels
    log.info("%s changes %s labels", side, f"{(result != labels).sum():,}")
    return result


def _lookup(side_ids: Array, side_labels: Array, side: Location) -> tuple["pd.Index[Any]", Array]:
    table = pd.DataFrame({"id": _nfc_index(side_ids), "label": side_labels.astype(object)}).drop_duplicates()
    index = pd.Index(table["id"])
    if not index.is_unique:
        raise InputError(
            f"{side} gives different labels to {format_list(index[index.duplicated()].unique())}: keep one"
        )
    return index, np.asarray(table["label"].to_numpy(), TEXT)


def path_suffixes(path: str) -> list[str]:
    """The names that a path could go by, the shortest first: ``c``, ``b/c`` and ``a/b/c``."""
    steps = path.split("/")
    return ["/".join(steps[-depth:]) for depth in range(1, len(steps) + 1)]


def nfc(name: str) -> str:
    """A name in Unicode's composed form. File names from macOS spell an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def _nfc_index(ids: Array) -> "pd.Index[Any]":
    return pd.Index(list(map(nfc, ids.tolist())), dtype=object)

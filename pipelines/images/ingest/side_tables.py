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
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.feature_parts import Names
from firstsight.storage.matrices.labels import has_column, read_groups, read_ids, read_labels
from firstsight.storage.matrices.reader import LABELS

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
        shards = {shard: read_ids(shard, settings.id_column) for shard in _shards(settings.ids)}
        ids |= _in_order(shards, "ids", Location.of(settings.ids), sizes)
    if settings.labels and gives_labels(settings):
        side, files = Location.of(settings.labels), _shards(settings.labels)
        count = sum(sizes.values()) if len(files) == 1 else None
        read = {file: read_labels(file, settings.id_column, settings.label_column, count) for file in files}
        side_ids = {shard: own for shard, (own, _) in read.items() if own is not None}
        side_labels, has_ids = {shard: own for shard, (_, own) in read.items()}, len(side_ids) == len(read)
        without = [str(file) for file, own in ids.items() if own is None]
        if has_ids and not without:
            own_ids = np.concatenate([own for own in ids.values() if own is not None])
            own_labels = joined_labels(list(labels.values()), list(sizes.values()))
            pairs = np.concatenate(list(side_ids.values())), np.concatenate(list(side_labels.values()))
            labels |= _split(labels_by_id(*pairs, side, own_ids, own_labels), sizes)
        elif has_ids and len(without) < len(ids):
            raise InputError(
                f"{side} gives labels by id, and {format_list(without)} has no ids: ingest it separately"
            )
        else:
            labels |= _in_order(side_labels, "labels", side, sizes)
            if has_ids:
                ids |= _in_order(side_ids, "ids", side, sizes)
                log.info("The dumps have no ids, so the rows of %s are matched to them in order", side)
    groups = {file: names.groups for file, names in inside.items()}
    if settings.group_column:
        groups |= _side_groups(ids, groups, sizes, settings)
    return {file: Names(ids[file], labels[file], groups[file]) for file in inside}


def gives_labels(settings: ImageIngestSettings) -> bool:
    """Whether there is a table of `--labels` that has more to give than `--group-column`."""
    if not (settings.labels and settings.group_column) or settings.label_column:
        return bool(settings.labels)
    first = _shards(settings.labels)[0]
    return has_column(first, LABELS) or not has_column(first, [settings.group_column])


def _side_groups(
    ids: Mapping[Location, Array | None],
    groups: Mapping[Location, Array | None],
    sizes: Mapping[Location, int],
    settings: ImageIngestSettings,
) -> dict[Location, Array]:
    """The groups in the table of `--labels`, matched as its labels are. There are none if it lacks them."""
    column, shards = settings.group_column or "", _shards(settings.labels) if settings.labels else []
    if not (shards and has_column(shards[0], [column])):
        if without := [str(file) for file, own in groups.items() if own is None]:
            raise InputError(
                f'neither {format_list(without)} nor a table of --labels has "{column}" for --group-column: '
                "name a column that one of them has"
            )
        return {}
    side, read = (
        Location.of(settings.labels or ""),
        {s: read_groups(s, settings.id_column, column) for s in shards},
    )
    side_ids, own_ids = [own for own, _ in read.values()], list(ids.values())
    if any(own is None for own in (*side_ids, *own_ids)):
        return _in_order({shard: own for shard, (_, own) in read.items()}, "groups", side, sizes)
    pairs = joined_labels(side_ids, [0] * len(read)), np.concatenate([own for _, own in read.values()])
    own_groups = joined_labels(list(groups.values()), list(sizes.values()))
    return _split(labels_by_id(*pairs, side, joined_labels(own_ids, list(sizes.values())), own_groups), sizes)


def joined_labels(labels: Sequence[Array | None], sizes: Sequence[int]) -> Array:
    """The labels of several dumps end to end. Those of a dump that has none are empty."""
    pairs = zip(labels, sizes, strict=True)
    return np.concatenate([np.zeros(size, TEXT) if own is None else own for own, size in pairs])


def _shards(side: str) -> list[Location]:
    """The files of a side table, which may be a folder or a glob, in the order of their numbers."""
    return sorted(find_files(side), key=_by_number)


def _by_number(file: object) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))


def _in_order(
    shards: Mapping[Location, Array], what: str, side: Location, sizes: Mapping[Location, int]
) -> dict[Location, Array]:
    """Match by position: each shard to its own dump if they are as many, and otherwise end to end."""
    if len(shards) == len(sizes) > 1:
        pairs = zip(sorted(sizes, key=_by_number), shards.items(), strict=True)
        return {dump: _in_order({s: own}, what, s, {dump: sizes[dump]})[dump] for dump, (s, own) in pairs}
    values = np.concatenate(list(shards.values()))
    files, total = [str(file) for file in sizes], sum(sizes.values())
    if len(values) != total:
        first, last = sorted((len(values), total))
        raise InputError(
            f"{side} has {len(values):,} {what} for the {total:,} images in {format_list(files)}, so rows "
            f"{first + 1:,} to {last:,} have no match: give one per image, or a table of id and label"
        )
    if what == "ids" and len(blank := np.flatnonzero(values == "")):
        raise InputError(f"{side} row {blank[0] + 1}: the id is empty: give one")
    by_number = sorted(files, key=_by_number)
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


def distinct_suffixes(names: Mapping[str, str]) -> dict[str, str]:
    """Each path's name, which is an end of it, with as many more folders as tell it from the others.

    Of the paths that would share a name, one keeps it only if it has fewer folders than all the others. So
    the result does not depend on which came first.

    >>> distinct_suffixes({"/w1/x.npy": "x.npy", "/w2/x.npy": "x.npy", "/w2/y.npy": "y.npy"})
    {'/w1/x.npy': 'w1/x.npy', '/w2/x.npy': 'w2/x.npy', '/w2/y.npy': 'y.npy'}
    """
    namesakes: dict[str, list[str]] = {}
    for path in names:
        namesakes.setdefault(path.rpartition("/")[2], []).append(path)
    found = dict(names)
    for paths in (paths for paths in namesakes.values() if len(paths) > 1):
        depths: dict[str, list[int]] = {}
        for path in sorted(paths, key=lambda path: path.count("/")):
            for suffix in path_suffixes(path):
                depths.setdefault(suffix, []).append(path.count("/"))
        for path in paths:
            longer = (suffix for suffix in path_suffixes(path) if len(suffix) >= len(names[path]))
            own = (s for s in longer if len(depths[s]) == 1 or path.count("/") < depths[s][1])
            found[path] = next(own, path)
    return found


def nfc(name: str) -> str:
    """A name in Unicode's composed form. File names from macOS spell an accent as a character of its own."""
    return unicodedata.normalize("NFC", name)


def _nfc_index(ids: Array) -> "pd.Index[Any]":
    return pd.Index(list(map(nfc, ids.tolist())), dtype=object)

"""The ids and labels of pictures: from their paths, or from a table."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.ingest.side_tables import distinct_suffixes, gives_labels, labels_by_id, nfc
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.images.picture_files import Picture
from firstsight.storage.images.picture_parts import Entry
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.labels import has_column, read_groups, read_labels

_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


def folder_labels(files: Sequence[Picture], which: str) -> dict[str, str]:
    """Each path's label from its folder. `which` is the choice of `--folders`, empty if none was made."""
    folders = {file.path: _below_root(file).split("/")[:-1] for file in files}
    tops = {steps[0] for steps in folders.values() if steps}
    nested = any(len(steps) > 1 for steps in folders.values())
    if not which and nested and {top.lower() for top in tops} <= _SPLITS:
        raise InputError(
            f"the folders {format_list(sorted(tops))} look like splits, not classes: name one of them, "
            "or pass --folders parent"
        )
    return {
        path: nfc(steps[-1 if which == "parent" else 0]) if steps and which != "none" else ""
        for path, steps in folders.items()
    }


def table_labels(files: Sequence[Picture], settings: ImageIngestSettings) -> dict[str, str]:
    """Each path's label from `--labels`. The table may name pictures by path, file name or stem."""
    if not (settings.labels and gives_labels(settings)):
        return {}
    side = Location.of(settings.labels)
    return _by_path(files, side, *read_labels(side, settings.id_column, settings.label_column))


def table_groups(files: Sequence[Picture], settings: ImageIngestSettings) -> dict[str, str]:
    """Each path's group, from `--group-column` of that table."""
    if not settings.group_column:
        return {}
    if not (settings.labels and has_column(side := Location.of(settings.labels), [settings.group_column])):
        raise InputError(
            f'for pictures, --group-column names a column of --labels: give a table with the columns "file" '
            f'and "{settings.group_column}"'
        )
    return _by_path(files, side, *read_groups(side, settings.id_column, settings.group_column))


def _by_path(files: Sequence[Picture], side: Location, ids: Array | None, labels: Array) -> dict[str, str]:
    if ids is None:
        raise InputError(f"{side} has labels alone, and pictures have no order: add a column of file names")
    if not len(ids):
        raise InputError(f"{side} has no rows: give one of file and label for each picture")
    ids = np.strings.replace(ids, "\\", "/")
    listed = {nfc(name) for name in ids.tolist()}
    ways: list[Callable[[Picture], str]] = [
        _below_root,
        lambda file: f"{file.root.rpartition('/')[2]}/{_below_root(file)}",
        lambda file: f"./{_below_root(file)}",
        lambda file: file.path,
        lambda file: file.path.rpartition("/")[2],
        lambda file: file.path.rpartition("/")[2].rpartition(".")[0],
    ]
    spellings = ([nfc(way(file)) for file in files] for way in ways)
    own = max(spellings, key=lambda names: sum(name in listed for name in names))
    if shared := [name for name, count in Counter(own).items() if count > 1 and name in listed]:
        raise InputError(f"{format_list(shared)} in {side} could be several pictures: give their folders too")
    found = labels_by_id(ids, labels, side, np.array(own, TEXT), "")
    return {file.path: label for file, label in zip(files, found.tolist(), strict=True) if label}


def give_ids(files: Sequence[Picture], entries: Mapping[str, Entry]) -> None:
    """A picture's id is its path from the folder that was named, or from further up if two would share it."""
    for file in files:
        if not (entry := entries[file.path]).id:
            entry.batch = file.root.rpartition("/")[2]
            entry.id = f"{entry.batch}/{_below_root(file)}"
    for path, name in distinct_suffixes({path: entry.id for path, entry in entries.items()}).items():
        entry = entries[path]
        entry.id, entry.batch = name, name.removesuffix(entry.id) + entry.batch


def _below_root(file: Picture) -> str:
    return file.path[len(file.root) + 1 :]

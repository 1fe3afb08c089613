"""The .ts and ARFF formats of the UEA and UCR archives: a header of @ lines, then a line for each series."""

import csv
import math
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import stage, text_lines
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.reader import BATCH_NUMBERS, LABELS, Rows
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.decimal_marks import as_numbers
from firstsight.storage.tables.text import tidy_name

SeriesLine = tuple[int, list[str], str | None]
"""A series' line number, the text of each of its channels, and its label."""

_NAME = re.compile(r"\.(ts|arff)(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)


def is_ts_file(file: Location) -> bool:
    return bool(_NAME.search(file.name))


def ts_rows(file: Location) -> Iterator[Rows]:
    """The file's series, of shape (series, channel, time)."""
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
        yield from _batches(file, stage(file, Path(scratch)))


def _batches(file: Location, path: Path) -> Iterator[Rows]:
    """A first pass finds the series' channels and length."""
    sizes = Counter(
        (len(channels), 1 + max(text.count(",") for text in channels))
        for _, channels, _ in _records(file, path)
    )
    if not sizes:
        return
    shape = sizes.most_common(1)[0][0][0], max(steps for _, steps in sizes)
    records = _records(file, path)
    while batch := list(islice(records, max(BATCH_NUMBERS // math.prod(shape), 1))):
        places = [f"{file} line {line}" for line, _, _ in batch]
        values = _values([channels for _, channels, _ in batch], shape, places)
        labels = None if batch[0][2] is None else np.array([label for _, _, label in batch], TEXT)
        yield Rows(values, None, labels, places.__getitem__)


def _records(file: Location, path: Path) -> Iterator[SeriesLine]:
    lines = (
        (number, text)
        for number, line in enumerate(text_lines(file, path), 1)
        if (text := line.strip()) and text[0] not in "#%"
    )
    header = []
    for number, text in lines:
        if not text.startswith("@"):
            raise InputError(f'{file} line {number}: "{text[:30]}" comes before "@data": mend the header')
        if text.split()[0].lower() == "@data":
            break
        header.append(text)
    return (_arff_records if any(map(_ATTRIBUTE.match, header)) else _ts_records)(file, header, lines)


def _arff_records(
    file: Location, header: list[str], lines: Iterable[tuple[int, str]]
) -> Iterator[SeriesLine]:
    """The label is the attribute with a usual name, or else the last nominal one. Numbers are the steps.

    A relational attribute holds a series with a line for each channel.
    """
    names, kinds, is_inside = [], [], False
    for text in header:
        if (found := _ATTRIBUTE.match(text)) and not is_inside:
            names.append(found[1].strip("'\""))
            kinds.append(found[2].lower())
        is_inside = kinds[-1:] == ["relational"] and not text.lower().startswith("@end")
    nominal = [name for name, kind in zip(names, kinds, strict=True) if kind.startswith("{")]
    label = find_column(names, LABELS, file) or next(reversed(nominal), None)
    is_step = [kind.startswith(("numeric", "real", "integer", "relational")) for kind in kinds]
    if (label_at := names.index(label) if label else None) is not None:
        is_step[label_at] = False
    for number, text in lines:
        text = text.replace("\\n", ":")
        quote = "'" if "'" in text else '"'
        cells = next(csv.reader([text], quotechar=quote, escapechar="\\", skipinitialspace=True))
        if text.startswith("{") or len(cells) != len(names):
            raise InputError(
                f"{file} line {number} does not give one value for each of the {len(names):,} attributes: "
                "mend the line, or save the file as dense ARFF"
            )
        name = None if label_at is None else tidy_name(cells[label_at])
        yield number, ",".join(compress(cells, is_step)).split(":"), "" if name == "?" else name


def _ts_records(file: Location, tags: list[str], lines: Iterable[tuple[int, str]]) -> Iterator[SeriesLine]:
    header = {key: words for key, *words in (text.lower().split() for text in tags)}
    stamped, labelled, targets = (
        header.get(key, [])[:1] == ["true"] for key in ("@timestamps", "@classlabel", "@targetlabel")
    )
    if stamped:
        raise InputError(f"{file} has time stamps: save the series at even steps, without them")
    classes = set(header.get("@classlabel", [])[1:])
    for number, text in lines:
        channels = text.split(":")
        label = channels.pop().strip() if labelled or targets else ""
        if not channels or (classes and label.lower() not in classes):
            raise InputError(
                f'{file} line {number} ends in "{label[-30:]}", which is not a class of "@classLabel": '
                "mend the line, or fetch the file again"
            )
        yield number, channels, label if labelled else None


def _values(rows: list[list[str]], shape: tuple[int, int], places: list[str]) -> NDArray[Any]:
    """Series of this (channel, time) shape, with NaN for ``?`` and after their ends."""
    for channels, where in zip(rows, places, strict=True):
        if len(channels) != shape[0]:
            raise InputError(
                f"{where} has {len(channels)} channels, and others {shape[0]}: mend or delete it"
            )
    texts = pa.array([text.replace("?", "nan").encode(errors="replace") for row in rows for text in row])
    lists = pc.split_pattern(texts.cast(pa.string()), ",")
    numbers = as_numbers(lists.flatten(), "point")
    if (at := pc.index(numbers.is_null(), True).as_py()) >= 0:
        where = places[pc.list_parent_indices(lists)[at].as_py() // shape[0]]
        raise InputError(f'{where}: could not convert "{lists.flatten()[at]}": give numbers, and ? for none')
    values = np.full((len(lists), shape[1]), np.nan)
    values[np.arange(shape[1]) < lists.value_lengths().to_numpy()[:, None]] = numbers.to_numpy()
    return values.reshape(-1, *shape)

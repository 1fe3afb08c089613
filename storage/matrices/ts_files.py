"""The .ts format of the UEA and UCR archives: a header of @ lines, then a line for each series."""

import math
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import text_lines
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.reader import BATCH_NUMBERS, Rows
from firstsight.storage.tables.decimal_marks import as_numbers


def ts_rows(file: Location, path: Path) -> Iterator[Rows]:
    """The series of `file`, whose local copy is `path`. A first pass finds their channels and length."""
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


def _records(file: Location, path: Path) -> Iterator[tuple[int, list[str], str | None]]:
    """For each series: its line number, the text of each channel, and its label."""
    lines = (
        (number, text)
        for number, line in enumerate(text_lines(file, path), 1)
        if (text := line.strip()) and text[0] not in "#%"
    )
    header: dict[str, list[str]] = {}
    for number, text in lines:
        if not text.startswith("@"):
            raise InputError(f'{file} line {number}: "{text[:30]}" comes before "@data": mend the header')
        key, *words = text.split()
        if key.lower() == "@data":
            break
        header[key.lower()] = [word.lower() for word in words]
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

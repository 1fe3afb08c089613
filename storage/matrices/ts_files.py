"""The .ts format of the UEA and UCR archives: a header of @ lines, then a line for each series."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import text_lines
from firstsight.storage.tables.amounts import as_numbers


def ts_rows(file: Location, path: Path) -> Iterator[tuple[int, list[str], str | None]]:
    """The line, the text of each channel and the label of each series of `file`, staged at `path`."""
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


def ts_values(rows: list[list[str]], shape: tuple[int, int], places: list[str]) -> NDArray[Any]:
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

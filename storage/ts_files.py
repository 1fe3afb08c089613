"""The .ts format of the UEA and UCR archives: a header of @ lines, then a line for each series."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.locations import Location
from firstsight.storage.staging import text_lines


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


def ts_values(channels: list[str], shape: tuple[int, int], where: str) -> NDArray[Any]:
    """A series of this (channel, time) shape, with NaN for ``?`` and after its end."""
    if len(channels) != shape[0]:
        raise InputError(f"{where} has {len(channels)} channels, and others {shape[0]}: mend or delete it")
    values = np.full(shape, np.nan)
    for row, text in zip(values, channels, strict=True):
        cells = text.replace("?", "nan").split(",")
        try:
            row[: len(cells)] = np.array(cells, float)
        except ValueError as error:
            raise InputError(f"{where}: {error}. Give plain numbers, and ? for a missing one") from None
    return values

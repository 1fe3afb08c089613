"""The .ts and ARFF formats of the UEA and UCR archives: a header of @ lines, then a line for each series."""

import csv
import re
import tempfile
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import IO, Any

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

_CHARACTERS_AT_ONCE = 1 << 20  # a judgement: the text and its numbers then stay in the cache
_NAME = re.compile(r"\.(ts|arff)(\.(gz|zst|bz2|xz))?$", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.IGNORECASE)


def is_ts_file(file: Location) -> bool:
    return bool(_NAME.search(file.name))


def ts_rows(file: Location) -> Iterator[Rows]:
    """The file's series, of shape (series, channel, time)."""
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch, tempfile.TemporaryFile() as numbers:
        yield from _batches(file, _records(file, stage(file, Path(scratch))), numbers)


def _batches(file: Location, records: Iterable[SeriesLine], numbers: IO[bytes]) -> Iterator[Rows]:
    """The longest series is known only at the file's end, so the values wait in the file `numbers`."""
    lines, labels, channels, steps = [], [], [], []
    for batch in _grouped(records):
        values, lengths = _parse(file, batch)
        numbers.write(values.data)
        steps.append(lengths)
        lines += [line for line, _, _ in batch]
        labels += [label for _, _, label in batch]
        channels += [len(texts) for _, texts, _ in batch]
    if not lines:
        return
    usual = int(np.bincount(channels).argmax())
    for at in np.flatnonzero(np.array(channels) != usual)[:1]:
        raise InputError(
            f"{file} line {lines[at]} has {channels[at]} channels, and others {usual}: mend or delete it"
        )
    lengths = np.concatenate(steps).reshape(-1, usual, 1)
    every_step = np.arange(lengths.max())
    size = max(BATCH_NUMBERS // (int(usual) * len(every_step)), 1)
    numbers.seek(0)
    for start in range(0, len(lines), size):
        part, name = slice(start, start + size), str(file)
        is_given = every_step < lengths[part]
        values = np.full(is_given.shape, np.nan)
        values[is_given] = np.frombuffer(numbers.read(8 * lengths[part].sum()))
        places = [f"{name} line {line}" for line in lines[part]]
        yield Rows(
            values, None, None if labels[0] is None else np.array(labels[part], TEXT), places.__getitem__
        )


def _grouped(records: Iterable[SeriesLine]) -> Iterator[list[SeriesLine]]:
    batch, size = [], 0
    for record in records:
        batch.append(record)
        if (size := size + sum(map(len, record[1]))) > _CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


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


def _parse(file: Location, batch: list[SeriesLine]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The values of all the channels end to end, with NaN for ``?``, and how many each channel has."""
    texts = [
        text.replace("?", "nan").encode(errors="replace") for _, channels, _ in batch for text in channels
    ]
    lists = pc.split_pattern(pa.array(texts).view(pa.string()), ",")
    numbers = as_numbers(lists.flatten(), "point")
    if numbers.null_count:
        at = pc.index(numbers.is_null(), True).as_py()
        lines = [line for line, channels, _ in batch for _ in channels]
        raise InputError(
            f"{file} line {lines[pc.list_parent_indices(lists)[at].as_py()]}: "
            f'could not convert "{lists.flatten()[at]}": give numbers, and ? for none'
        )
    return numbers.to_numpy(), lists.value_lengths().to_numpy()

"""The entries of a GloVe, word2vec or fastText vector file: text or binary, compressed or not."""

import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import open_bytes, stage

Entry = tuple[str, Callable[[], NDArray[Any]]]
"""A token, and a function that parses its vector. Most vectors are never needed."""

_NUMBER = re.compile(rb"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf)")
_BOM = b"\xef\xbb\xbf"
# The first bytes of files that hold a whole model, what each is, and how to export its vectors.
_MODELS = {
    b"\xba\x16\x4f\x2f": "a fastText model, not its vectors: give the .vec file that comes with it, or "
    'export one with gensim: load_facebook_vectors(path).save_word2vec_format("words.vec")',
    **dict.fromkeys(
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
        "a pickle, such as a gensim model, and loading that could run code: export its vectors with "
        'KeyedVectors.load(path).save_word2vec_format("words.vec"), or model.wv.save_word2vec_format',
    ),
}
_MAX_LINE_BYTES = 1 << 20  # a judgement, which keeps a file of another kind from filling memory


def word_entries(file: Location, starts: Callable[[str], bool]) -> Iterator[Entry]:
    """Every entry whose token, up to its first space, passes `starts`. The file is read to its end."""
    with (
        tempfile.TemporaryDirectory(prefix="firstsight-") as scratch,
        open_bytes(file, stage(file, Path(scratch))) as raw,
    ):
        stream = io.BufferedReader(raw, 1 << 20)  # type: ignore[type-var]
        start = stream.peek()[:4096]
        if model := next((text for magic, text in _MODELS.items() if start.startswith(magic)), None):
            raise InputError(f"{file} is {model}")
        header = re.match(rb"(?:\xef\xbb\xbf)?\s*(\d{1,10})[ \t]+(\d{1,5})[ \t]*(\r\n?|\n|$)", start)
        count, dims = (int(header[1]), int(header[2])) if header else (None, None)
        stream.read(header.end() if header else len(_BOM) * start.startswith(_BOM))
        if count is not None and dims and re.search(rb"[\0-\x08\x0e-\x1f]", start):
            yield from _binary(file, stream, count, dims, starts)
            return
        # Latin-1 gives every byte back as it was, and a text stream knows all kinds of line end.
        text = io.TextIOWrapper(stream, "latin-1")
        lines = (line.encode("latin-1") for line in iter(partial(text.readline, _MAX_LINE_BYTES), ""))
        yield from _text(file, lines, 1 + bool(header), count, dims, starts)


def _text(
    file: Location,
    lines: Iterable[bytes],
    first: int,
    count: int | None,
    dims: int | None,
    starts: Callable[[str], bool],
) -> Iterator[Entry]:
    numbered = ((number, line) for number, line in enumerate(lines, first) if line and not line.isspace())
    head = list(itertools.islice(numbered, 100))
    if not head:
        raise InputError(f"{file} is empty: fetch it again")
    # A token may hold spaces and end in a number, so the length is the one that most lines agree on.
    dims = dims or Counter(_trailing_numbers(line) for _, line in head).most_common(1)[0][0]
    if not dims:
        raise InputError(
            f"{file} line {head[0][0]}: {head[0][1][:40]!r} is not a word and its numbers: give GloVe or "
            "word2vec vectors in UTF-8, or a .csv, .parquet or .mat table of attributes"
        )

    def entry(number: int, line: bytes) -> Entry:
        token, *numbers = line.strip().rsplit(None, dims)

        def vector() -> NDArray[Any]:
            if len(numbers) != dims or not all(map(_NUMBER.fullmatch, numbers)):
                raise InputError(
                    f'{file} line {number}: "{token.decode(errors="replace")}" is not followed by {dims} '
                    "numbers: mend the line, or fetch the file again if it is cut short"
                )
            return np.array(numbers, np.float64)

        return token.decode(errors="replace"), vector

    found = 0
    for number, line in itertools.chain(head, numbered):
        found += 1
        if starts(line.split(None, 1)[0].decode(errors="replace")):
            yield entry(number, line)
    entry(number, line)[1]()  # a file that is cut short ends in part of a line
    if count is not None and found < count:
        raise _cut_short(file, count, found)


def _binary(
    file: Location, stream: IO[bytes], count: int, dims: int, starts: Callable[[str], bool]
) -> Iterator[Entry]:
    buffer, at, size = b"", 0, 4 * dims
    for found in range(count):
        while (space := buffer.find(b" ", at)) < 0 or space + 1 + size > len(buffer):
            if len(buffer) - at > _MAX_LINE_BYTES or not (more := stream.read(1 << 20)):
                raise _cut_short(file, count, found)
            buffer, at = buffer[at:] + more, 0
        token = buffer[at:space].strip().decode(errors="replace")
        at = space + 1 + size
        if starts(token):
            yield token, partial(np.frombuffer, buffer[space + 1 : at], "<f4")


def _trailing_numbers(line: bytes) -> int:
    return sum(1 for _ in itertools.takewhile(_NUMBER.fullmatch, line.split()[:0:-1]))


def _cut_short(file: Location, count: int, found: int) -> InputError:
    return InputError(
        f"{file} is cut short: it announces {count:,} words and holds {found:,}. Fetch it again"
    )

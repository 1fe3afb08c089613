"""What a file holds, whatever its name and compression, and whether its writer seems to have finished."""

import hashlib
import json
import mmap
import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from firstsight.storage.files.fingerprints import DIGEST_LENGTH
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import compression_suffix, open_bytes

_CHUNK = 1 << 20
_MARKED_LINES = 256  # a judgement: files that agree this far are few enough to compare in full
_UNPACK_BELOW = 128 << 20  # compressed bytes. A judgement: such a file's text fits in any temporary folder
_PARQUET, _ZIP, _NUMPY, _HDF5 = b"PAR1", b"PK\3\4", b"\x93NUMPY", b"\x89HDF"


@dataclass(frozen=True)
class LocalCopy(Location):
    """A temporary copy of a file, which messages call by the original's name.

    `is_cut` says that it was unpacked from a compressed stream that ends early.
    """

    original: str = ""
    is_cut: bool = False

    def __str__(self) -> str:
        return self.original


@dataclass(frozen=True)
class Content:
    """A file's unpacked bytes.

    Attributes:
        marks: Digests of its first 1, 2, 4 ... lines. A file that begins with this one has them all too.
        head: Its first bytes, and `tail` its last.
        is_cut: Whether its compressed stream ends early.
    """

    digest: str
    size: int
    marks: list[str]
    head: bytes
    tail: bytes
    is_cut: bool

    @property
    def is_blank(self) -> bool:
        return self.size == len(self.head) and not self.head.removeprefix(b"\xef\xbb\xbf").strip()

    @property
    def has_open_line(self) -> bool:
        """Whether it is text whose last line has no line end, and so may be half written."""
        is_binary = self.head.startswith((_PARQUET, _ZIP, _NUMPY, _HDF5))
        return not is_binary and not self.tail.endswith((b"\n", b"\r", b"\n\0"))

    @property
    def has_torn_json(self) -> bool:
        """Whether it is JSON Lines, and the last line is not complete JSON."""
        _, line_end, last = self.tail.rpartition(b"\n")
        return bool(line_end and last.strip()) and not _is_json(last) and self._is_json_lines

    @property
    def lacks_end(self) -> bool:
        """Whether it is of a format that can be read only whole, and stops before that format's end."""
        head, tail = self.head, self.tail
        if head.startswith(_PARQUET):
            return self.size < 12 or not tail.endswith(_PARQUET)
        if head.startswith(_ZIP):
            return b"PK\5\6" not in tail  # the end of the central directory
        if head.startswith(_HDF5):  # the superblock gives the file's length, at a place set by its version
            at = {b"\0": 40, b"\1": 44}.get(head[8:9], 28)
            return self.size < max(int.from_bytes(head[at : at + 8], "little"), at + 8)
        if head.startswith(_NUMPY):
            return self.size < _numpy_size(head)
        if re.match(rb"\s*\[\s*(\{|$)", head):
            return not tail.rstrip().endswith(b"]")
        is_document = head.lstrip().startswith(b"{") and not self._is_json_lines
        return is_document and not re.search(rb"(\A|\n)(\S[^\n]*)?\}\Z", tail.rstrip()[-1000:])

    @property
    def _is_json_lines(self) -> bool:
        first = self.head.lstrip().partition(b"\n")[0]
        return first.endswith((b"}", b"}\r")) and _is_json(first)


def bring(file: Location, scratch: Path) -> Location:
    """The file on this machine. A small compressed one is unpacked, once for its digest and its reader."""
    if not file.is_local:
        with file.explaining():
            file.fs.get_file(file.url, path := os.path.join(tempfile.mkdtemp(dir=scratch), file.name))
        file = LocalCopy(path, str(file))
    return unpack(file, scratch) if _is_packed(file) and os.path.getsize(file.url) < _UNPACK_BELOW else file


def unpack(file: Location, scratch: Path) -> LocalCopy:
    """A plain copy of a local file, which no writer can change. It has as much as can be unpacked."""
    name = Path(file.name).stem if compression_suffix(file) else file.name
    path, is_cut = os.path.join(tempfile.mkdtemp(dir=scratch), name), False
    with open(path, "wb") as target:
        for chunk in _chunks(file):
            is_cut = chunk is None
            target.write(chunk or b"")
    return LocalCopy(path, str(file), is_cut)


def whole_lines(file: Location, scratch: Path) -> LocalCopy:
    """A plain copy of a local text file, without its last row if that has no line end."""
    copy = unpack(file, scratch)
    if os.path.getsize(copy.url):
        with open(copy.url, "rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
            end = _last_row_end(text)
        os.truncate(copy.url, end)
    return LocalCopy(copy.url, copy.original)


def measure(file: Location) -> Content:
    """Read a local file through."""
    digest, size, head, before, last = hashlib.sha256(), 0, b"", b"", b""
    is_cut = isinstance(file, LocalCopy) and file.is_cut
    for chunk in _chunks(file):
        if chunk is None:
            is_cut = True
            break
        digest.update(chunk)
        size, head, before, last = size + len(chunk), head or chunk, last, chunk
    ends = [found.start() for found in islice(re.finditer(rb"\r?\n", head), _MARKED_LINES)] or [len(head)]
    marks = [
        hashlib.sha256(head[: ends[(1 << n) - 1]]).hexdigest()[:12] for n in range(len(ends).bit_length())
    ]
    return Content(digest.hexdigest()[:DIGEST_LENGTH], size, marks, head, before + last, is_cut)


def prefix_digests(file: Location, sizes: Collection[int]) -> set[str]:
    """The digests that a file had, or would have had, when it was each of these sizes."""
    digest, done, found, wanted = hashlib.sha256(), 0, set(), sorted(sizes, reverse=True)
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
        for chunk in _chunks(file if file.is_local else bring(file, Path(scratch))):
            rest = memoryview(chunk or b"")
            while wanted and wanted[-1] - done <= len(rest):
                more = wanted.pop() - done
                digest.update(rest[:more])
                rest, done = rest[more:], done + more
                found.add(digest.hexdigest()[:DIGEST_LENGTH])
            if not wanted:
                break
            digest.update(rest)
            done += len(rest)
    return found


def _is_packed(file: Location) -> bool:
    with open(file.url, "rb") as stream:  # in .parquet.gz, the suffix may name the codec inside
        return bool(compression_suffix(file)) and stream.read(4) != _PARQUET


@contextmanager
def _linked(file: Location) -> Iterator[Path]:
    """The file under a name whose suffix says how to unpack it."""
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
        (path := Path(scratch, f"source{compression_suffix(file)}")).symlink_to(file.url)
        yield path


def _chunks(file: Location) -> Iterator[bytes | None]:
    """A local file's unpacked bytes, and then None if its compressed stream ends early."""
    if not _is_packed(file):
        with open(file.url, "rb") as plain:
            yield from iter(lambda: plain.read(_CHUNK), b"")
        return
    if os.path.getsize(file.url) < 6:  # not even the longest signature, that of xz
        yield None
        return
    with _linked(file) as path, open_bytes(file, path) as stream:
        chunk = bytearray()
        try:
            # `read` would throw away what it has unpacked when it meets an early end.
            while piece := stream.read1(_CHUNK - len(chunk)):  # type: ignore[attr-defined]
                chunk += piece
                if len(chunk) == _CHUNK:
                    yield bytes(chunk)
                    chunk.clear()
        except EOFError:
            yield from (bytes(chunk), None)
        else:
            yield bytes(chunk)


def _last_row_end(text: mmap.mmap) -> int:
    """Where the last row with a line end stops. In delimited text, a line may end inside a quoted cell."""
    line_end = b"\n\0" if text[:2] == b"\xff\xfe" else b"\n"  # little-endian UTF-16, or any other

    def line_start(before: int) -> int:
        return at + len(line_end) if (at := text.rfind(line_end, 0, before)) >= 0 else 0

    end = line_start(len(text))
    if b"{" in text[:4] or text.find(b"\t", 0, text.find(line_end)) >= 0:  # JSON, or text that may not quote
        return end
    quotes, start = sum(text[at : min(at + _CHUNK, end)].count(b'"') for at in range(0, end, _CHUNK)), end
    while quotes % 2 and start and end - start < _CHUNK:
        stop, start = start, line_start(start - 1)
        quotes -= text[start:stop].count(b'"')
    opens_cell = re.search(rb'(\A|[,;|])\0?"', text[start : text.find(line_end, start)])
    return start if opens_cell and not quotes % 2 else end


def _numpy_size(head: bytes) -> int:
    """The length of a whole .npy file that starts so."""
    found = re.search(rb"'descr': '.[a-z](\d+)'.*'shape': \(([\d, ]*)\).*\n", head[:4096])
    if not found:
        return 128  # the least that NumPy writes for a header
    values = 1
    for length in re.findall(rb"\d+", found[2]):
        values *= int(length)
    return found.end() + values * int(found[1])


def _is_json(line: bytes) -> bool:
    try:
        json.loads(line.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return False
    return True

"""Bringing a file to where DuckDB can read it, reading it as text, and putting results in place."""

import io
import lzma
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, cast

import fsspec
import webencodings
from backports import zstd

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location

MAX_LINE_BYTES = 16 << 20  # a judgement: far above any post or row, and small enough to buffer
NOT_UTF8 = "it is not UTF-8 text (save the file as UTF-8, or give `trends ingest` its --encoding)"

_BUFFER = 1 << 20
_LONG_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}  # as by `zstd --long=31`


def stage(file: Location, scratch: Path, encoding: str = "utf-8") -> Path:
    """The file in `scratch`, under a name that DuckDB cannot take for a pattern or a partition.

    Text is converted to UTF-8, from the encoding that its byte-order mark names or else from `encoding`.
    """
    path = _fetch(file, scratch)
    with open_bytes(file, path) as source:
        if (start := source.read(4)) == b"PAR1":
            return path
        blocks = chain([start], iter(partial(source.read, _BUFFER), b""))
        try:
            text, found = webencodings.iter_decode(blocks, encoding, "surrogateescape")
            if found.name == "utf-8":
                return path
            with (path := scratch / "utf-8").open("w", -1, "utf-8", "surrogateescape", "") as target:
                target.writelines(text)
        except UnicodeError as error:
            raise InputError(f"{file} is cut short or damaged ({error}): save it again, as UTF-8") from None
    return path


def compression_suffix(file: Location) -> str:
    suffix = Path(file.name).suffix.lower().replace(".zstd", ".zst").replace(".gzip", ".gz")
    return suffix if suffix in (".gz", ".zst", ".bz2", ".xz") else ""


def _fetch(file: Location, scratch: Path) -> Path:
    """Link or download a file into `scratch`, and decompress it if DuckDB cannot read it as it is."""
    path = scratch / f"source{compression_suffix(file)}"
    if not file.is_file():
        raise InputError(f"{file}: no such file")
    if file.is_local:
        path.symlink_to(file.url)
    else:
        with file.explaining():
            file.fs.get_file(file.url, str(path))
    with path.open("rb") as source:
        if source.read(4) == b"PAR1":  # as in .parquet.gz, where the suffix names the codec inside
            return path.rename(scratch / "source")
    if path.suffix:
        with open_bytes(file, path) as source:
            start = source.read(4)
            if start == b"PAR1" or path.suffix not in (".gz", ".zst"):
                with (path := scratch / "source").open("wb") as target:
                    target.write(start)
                    shutil.copyfileobj(source, target, _BUFFER)
            elif path.suffix == ".zst" and _has_long_window(path):
                # Such dumps are too large to leave unpacked, so they are packed again at the quickest level.
                with zstd.open(path := scratch / "repacked.zst", "wb", level=1) as repacked:
                    repacked.write(start)
                    shutil.copyfileobj(source, repacked, _BUFFER)
    return path


def _has_long_window(path: Path) -> bool:
    """Whether a sound zstd file needs more memory than the library allows by default, as DuckDB does."""
    try:
        with zstd.open(path) as stream:
            stream.read(1)
    except zstd.ZstdError:
        return True
    return False


def verify_packed(file: Location, path: Path) -> None:
    """Refuse a damaged archive. DuckDB ignores gzip's checksum, and reads a zstd file that is cut short."""
    if path.suffix:
        with open_bytes(file, path) as source:
            while source.read(_BUFFER):
                pass


@contextmanager
def open_bytes(file: Location, path: Path) -> Iterator[IO[bytes]]:
    """The unpacked bytes of `file`, which is staged at `path`."""
    try:
        with (
            zstd.open(path, options=_LONG_WINDOW)
            if path.suffix == ".zst"
            else fsspec.open(str(path), compression="infer")
        ) as stream:
            yield cast(IO[bytes], stream)
    except (EOFError, OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        if getattr(error, "errno", None):  # the disk's fault, not the file's
            raise
        raise InputError(
            f"{file} is cut short, damaged or not compressed as its name says ({error}): fetch it again"
        ) from None


def text_lines(file: Location, path: Path) -> Iterator[str]:
    """Bytes that are not UTF-8 arrive as surrogates, so that the line that holds them can be named."""
    with open_bytes(file, path) as stream:
        text = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape", newline="")
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES), ""), 1):
            if len(line) == MAX_LINE_BYTES:
                raise InputError(
                    f"{file} line {number} is over the limit of {MAX_LINE_BYTES >> 20} MB: split it"
                )
            yield line


def read_lines(file: Location, hint: str) -> list[str]:
    """The lines of a small text file. `hint` says what it is for, should it be missing."""
    if (content := file.read()) is None:
        raise InputError(f"{file}: no such file. {hint}")
    try:
        return str(webencodings.decode(content, "utf-8", "strict")[0]).splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text: save it as UTF-8") from None


def publish(path: Path, target: Location) -> None:
    """Move a file from scratch to where it appears whole or not at all."""
    if target.is_local:
        Path(target.url).parent.mkdir(parents=True, exist_ok=True)
        partial_file = Location(f"{target.url}.{uuid.uuid4().hex}.partial")
        shutil.move(path, partial_file.url)
        partial_file.sync()
        partial_file.put_at(target)
    else:
        with target.explaining():
            target.fs.put_file(str(path), target.url)

"""Files and folders on any fsspec URL."""

import glob
import os
import re
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import fsspec
from botocore.exceptions import BotoCoreError

from firstsight.storage.errors import InputError

if TYPE_CHECKING:
    from zarr.abc.store import Store

PathLike = str | os.PathLike[str]
FileInfo = dict[str, Any]

# Other processes write these folders, so a remembered listing would be wrong.
_OPTIONS = {"use_listings_cache": False}

STORAGE_FAULTS = (OSError, BotoCoreError)
"""What reading or writing may raise: s3fs passes on a lost connection as botocore's own error."""

SECRET_URL = r"://[^/@:]*:(?!:|\d+/)[^@]*@|https?://[^/@]+@|://[^?]*\?[\w.%-]+="
"""A URL with a password, a token for a user name, or a query, which may be a signature."""


def refuse_secret(text: str) -> None:
    """Paths are kept in stores, logs and flow parameters, so none may hold a secret."""
    if re.search(SECRET_URL, text):
        shown = re.sub(r"(?s)://.*@", "://***@", re.sub(r"(?s)\?[\w.%-]+=.*", "?***", text))
        raise InputError(
            f"{shown} has a password or a query, which stores and logs would keep: "
            "give the plain URL, and put credentials in the AWS settings or fsspec's configuration"
        )


@dataclass(frozen=True, order=True)
class Location:
    """An absolute local path or a URL. It holds no connection, so workers can be sent one."""

    url: str

    @classmethod
    def of(cls, path: PathLike) -> Self:
        text = os.fspath(path).removeprefix("file://")
        refuse_secret(text)
        return cls(text.rstrip("/") if "://" in text else os.path.abspath(os.path.expanduser(text)))

    def __str__(self) -> str:
        return self.url.removeprefix(os.getcwd().rstrip("/") + "/")

    def __truediv__(self, name: str) -> Self:
        return type(self)(f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]

    @property
    def fs(self) -> Any:
        if self.is_local:
            return fsspec.filesystem("file", auto_mkdir=True)
        try:
            return fsspec.url_to_fs(self.url, **_OPTIONS)[0]
        except (ImportError, ValueError) as error:
            raise InputError(f"{self}: {error}") from error

    def zarr_store(self) -> "Store":
        from zarr.storage import FsspecStore, LocalStore

        return LocalStore(self.url) if self.is_local else FsspecStore.from_url(self.url, _OPTIONS)

    def exists(self) -> bool:
        return bool(self.fs.exists(self.url))

    def children(self) -> list[str]:
        """The names in this folder; none if it is missing."""
        try:
            return sorted(path.rstrip("/").rpartition("/")[2] for path in self.fs.ls(self.url, detail=False))
        except FileNotFoundError:
            return []

    def read(self) -> bytes | None:
        """The file's bytes, or None if it is missing."""
        try:
            return bytes(self.fs.cat_file(self.url))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def write(self, data: bytes) -> None:
        """Replace the file in one step. An object store does that by itself; a disk needs a rename."""
        if not self.is_local:
            self.fs.pipe_file(self.url, data)
            return
        partial = f"{os.path.dirname(self.url)}/.{uuid.uuid4().hex}.partial"  # readers of a folder skip it
        try:
            self.fs.pipe_file(partial, data)
            os.replace(partial, self.url)
        except OSError:  # a full disk gets its space back
            with suppress(OSError):
                os.remove(partial)
            raise

    def write_if_changed(self, data: bytes) -> None:
        if self.read() != data:
            self.write(data)

    def remove(self) -> None:
        """Delete the file or folder, if it is there."""
        with suppress(FileNotFoundError):
            self.fs.rm(self.url, recursive=True)

    def move(self, target: "Location") -> None:
        """Move a file or folder. Calling it again finishes a move that was cut short."""
        if self.is_local:
            with suppress(FileNotFoundError):
                os.replace(self.url, target.url)
        elif files := self.fs.find(self.url):
            start = len(self.fs._strip_protocol(self.url))
            self.fs.copy(files, [target.url + file[start:] for file in files])
            self.remove()


def find_files(sources: PathLike | Iterable[PathLike]) -> list[Location]:
    """The files that paths, globs, folders and URLs name: each once, in the order given.

    Folders are searched to any depth, in name order. Hidden files, markers such as ``_SUCCESS`` and
    Zarr stores in them are left out.
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not paths:
        raise InputError("no input given: name at least one file or folder")
    files: list[Location] = []
    for source in map(Location.of, paths):
        if not (matches := expand(source)):
            fault = "no file matches this pattern" if glob.has_magic(source.url) else "no such file or folder"
            raise InputError(f"{source}: {fault}")
        for match, info in matches.items():
            if not (found := walk(match, info, lambda name: name.startswith((".", "_")))):
                raise InputError(f"{match}: this folder holds no files to read")
            files += map(Location, sorted(found))
    return list(dict.fromkeys(files))


def expand(source: Location) -> dict[Location, FileInfo]:
    """The files and folders that a path or a glob names, in name order, with fsspec's metadata."""
    with suppress(FileNotFoundError, NotADirectoryError):  # a name that exists is never a pattern
        return {source: source.fs.info(source.url)}
    found = source.fs.glob(source.url, detail=True) if glob.has_magic(source.url) else {}
    return {
        Location(p if source.is_local else source.fs.unstrip_protocol(p)): found[p] for p in sorted(found)
    }


def walk(top: Location, info: FileInfo, is_hidden: Callable[[str], bool]) -> dict[str, FileInfo]:
    """The metadata, by URL, of each file below a folder from `expand`, or of the one file that `top` is.

    Zarr stores are left out, and so is each file or folder below `top` whose name `is_hidden`.
    """
    if top.is_local:
        paths = _walk_disk(top.url, is_hidden, ()) if os.path.isdir(top.url) else [top.url]
        return {path: _stat(path) for path in paths}
    if info["type"] == "file":
        return {top.url: info}
    fs = top.fs
    listed, start = fs.find(top.url, detail=True), len(fs._strip_protocol(top.url))
    stores = tuple(path.removesuffix("zarr.json") for path in listed if path.endswith("/zarr.json"))
    return {
        fs.unstrip_protocol(path): found
        for path, found in listed.items()
        if not (any(map(is_hidden, path[start:].split("/"))) or path.startswith(stores) or path.endswith("/"))
    }


def _walk_disk(folder: str, is_hidden: Callable[[str], bool], above: tuple[str, ...]) -> Iterator[str]:
    """Unlike fsspec, this follows links, from which data sets are often put together. `above` stops loops."""
    real = os.path.realpath(folder)
    entries = [] if real in above else list(os.scandir(folder))
    if any(entry.name in ("zarr.json", "_firstsight") for entry in entries):
        return
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk_disk(entry.path, is_hidden, (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield entry.path


def _stat(path: str) -> FileInfo:
    try:
        status = os.stat(path)
    except OSError:  # a broken link, which reading will report
        return {"size": 0}
    return {"size": status.st_size, "mtime": status.st_mtime, "created": status.st_ctime}

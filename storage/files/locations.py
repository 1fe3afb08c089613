"""Files and folders on any fsspec URL."""

import glob
import os
import re
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeVar

import fsspec
from botocore.exceptions import BotoCoreError

from firstsight.storage.errors import InputError

if TYPE_CHECKING:
    from zarr.abc.store import Store

PathLike = str | os.PathLike[str]
Item = TypeVar("Item")
Result = TypeVar("Result")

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


def for_each(action: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Small reads or writes, several at once, since on S3 each is mostly waiting."""
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(action, items))


def find_files(sources: PathLike | Iterable[PathLike]) -> list[Location]:
    """The files that paths, globs, folders and URLs name: each once, in the order given.

    Folders are searched to any depth, in name order. Hidden files, markers such as ``_SUCCESS`` and
    Zarr stores in them are left out.
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not paths:
        raise InputError("no input given: name at least one file or folder")
    return list(dict.fromkeys(file for path in paths for file in _files_at(Location.of(path))))


def _files_at(source: Location) -> list[Location]:
    def locate(path: str) -> Location:
        return Location(path if source.is_local else source.fs.unstrip_protocol(path))

    # A name that exists is never a pattern, whatever brackets it holds.
    if source.fs.isfile(source.url):
        return [source]
    if not source.exists():
        if not glob.has_magic(source.url):
            raise InputError(f"{source}: no such file or folder")
        matches = sorted(source.fs.glob(source.url))
        if not matches:
            raise InputError(f"{source}: no file matches this pattern")
        return [file for match in matches for file in _files_at(locate(match))]
    start = len(source.fs._strip_protocol(source.url))
    found = sorted(source.fs.find(source.url))
    stores = tuple(path.removesuffix("zarr.json") for path in found if path.endswith("/zarr.json"))
    files = [
        locate(path)
        for path in found
        if "/." not in path[start:] and "/_" not in path[start:] and not path.startswith(stores)
    ]
    if not files:
        raise InputError(f"{source}: this folder holds no files to read")
    return files

"""Files and folders on any fsspec URL."""

import os
import re
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import fsspec
from botocore.exceptions import BotoCoreError

from firstsight.storage.errors import InputError

if TYPE_CHECKING:
    from zarr.abc.store import Store

PathLike = str | os.PathLike[str]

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

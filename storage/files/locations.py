"""Files and folders on any fsspec URL."""

import glob
import os
import re
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import fsspec
from botocore.exceptions import BotoCoreError, ClientError

from firstsight.storage.errors import InputError
from firstsight.storage.files.disk import replace_files, sync_path
from firstsight.storage.files.threads import thread_map

if TYPE_CHECKING:
    from zarr.abc.store import Store

PathLike = str | os.PathLike[str]
FileInfo = dict[str, Any]
"""What fsspec knows of a file or folder, such as its name, type and size."""

# Other processes write these folders, so a remembered listing would be wrong.
_OPTIONS = {"use_listings_cache": False}

# Local files that one thread writes. A judgement: threads cost time, but a network disk needs some.
_GROUP = 12

STORAGE_FAULTS = (OSError, BotoCoreError)
"""What reading or writing may raise: s3fs passes on a lost connection as botocore's own error."""

# "name:12/ab@" may be a port and a path, or a password that holds a slash. It passes for a port only after an
# address, or after a dotted host when the @ is in a file's name.
_PORT_AND_PATH = r"([^/:]*@)?(localhost|[\d.]{7,15}|\[[\w:.]+\])(:\d+)?/|[\w-]+\.[\w.-]+:\d+/[^@]*@[^/]*$"

SECRET_URL = rf"://?(?!{_PORT_AND_PATH})[^/:]*:(?!:\w+://)[^@]*@|https?://[^/@]+@|://[^?]*\?[\w.%-]+="
"""A URL with a password, a token for a user name, or a query, which may be a signature."""

_CREDENTIALS = (
    "check the key and its secret (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the profile), that the "
    "session token has not expired, that this machine's clock is right, and that the key may use this path"
)


def refuse_secret(text: str) -> None:
    """Paths are kept in stores, logs and flow parameters, so none may hold a secret."""
    if re.search(SECRET_URL, text):
        # With a query before an @, either may be part of the other's secret, so all is hidden.
        shown = re.sub(r"(?s)(://?)[^?]*\?.*@.*", r"\1***", text, count=1)
        shown = re.sub(r"(?s)(://?).*@", r"\1***@", re.sub(r"(?s)\?[\w.%-]+=.*", "?***", shown))
        raise InputError(
            f"{shown} has a password or a query, which stores and logs would keep: "
            "give the plain URL, and put credentials in the AWS settings or fsspec's configuration"
        )


def s3_error_code(error: BaseException | None) -> str:
    """The code in the reply that caused an error, such as ExpiredToken; empty if S3 did not cause it."""
    if isinstance(error, ClientError):
        return str(error.response["Error"].get("Code", ""))
    return s3_error_code(error.__cause__ or error.__context__) if error else ""


def is_own_fault(error: OSError) -> bool:
    """Whether reading failed because of that one file, rather than the credentials or the service."""
    if isinstance(error, PermissionError):
        return s3_error_code(error) in (
            "",
            "AccessDenied",
            "InvalidObjectState",
        )  # the last is an archived one
    return isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)


def _disk_info(path: str) -> FileInfo:
    """As fsspec gives it, in a third of the time. An update looks at every dump, and there may be 100,000."""
    status = os.stat(path)
    kind = {stat.S_IFDIR: "directory", stat.S_IFREG: "file"}.get(stat.S_IFMT(status.st_mode), "other")
    created = getattr(status, "st_birthtime", status.st_ctime)
    return {"name": path, "type": kind, "size": status.st_size, "mtime": status.st_mtime, "created": created}


@dataclass(frozen=True, order=True)
class Location:
    """An absolute local path or a URL. It holds no connection, so workers can be sent one.

    Prefer its methods to those of `fs`, some of which take any error for a missing file, or expand patterns.
    """

    url: str

    @classmethod
    def of(cls, path: PathLike) -> Self:
        text = os.fspath(path).removeprefix("file://")
        refuse_secret(text)
        text = re.sub("^s3a://", "s3://", text)  # Hadoop's name for the same place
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
        return self._file_system(_OPTIONS)

    @property
    def _reading_options(self) -> dict[str, Any]:
        """s3fs asks for a file's size before each read, unless it is told not to read large ones in parts."""
        return _OPTIONS | ({"max_concurrency": 1} if self.url.startswith("s3://") else {})

    def _file_system(self, options: Mapping[str, Any]) -> Any:
        if self.is_local:
            return fsspec.filesystem("file", auto_mkdir=True)
        try:
            return fsspec.url_to_fs(self.url, **options)[0]
        except (ImportError, ValueError) as error:
            raise InputError(f"{self}: {error}") from error

    def zarr_store(self) -> "Store":
        from zarr.storage import FsspecStore, LocalStore

        if self.is_local:
            return LocalStore(self.url)
        return FsspecStore.from_url(self.url, self._reading_options)

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Add the path to S3's errors, which may be one word, and what to check if access was refused."""
        try:
            yield
        except OSError as error:
            if not (code := s3_error_code(error)) or isinstance(error, FileNotFoundError | FileExistsError):
                raise
            # The reply to a HEAD request has no body, so an expired token is only a 400.
            advice = f": {_CREDENTIALS}" if isinstance(error, PermissionError) or code == "400" else ""
            raise type(error)(f"{self}: S3 answered {code} ({error.strerror or error}){advice}") from error

    def info(self) -> FileInfo | None:
        """The metadata of the file or folder, or None if it is missing."""
        try:
            if self.is_local:
                return _disk_info(self.url)
            with self.explaining():
                return dict(self.fs.info(self.url))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def exists(self) -> bool:
        return self.info() is not None

    def is_file(self) -> bool:
        return (self.info() or {}).get("type") == "file"

    def entries(self) -> dict[str, FileInfo]:
        """The metadata of what is in this folder, by name; nothing if it is missing or is a file."""
        with suppress(FileNotFoundError, NotADirectoryError), self.explaining():
            found = self._from_here({info["name"]: info for info in self.fs.ls(self.url, detail=True)})
            return {name: found[name] for name in sorted(found) if name}
        return {}

    def children(self) -> list[str]:
        """The names in this folder; none if it is missing."""
        if not self.is_local:
            return list(self.entries())
        with suppress(FileNotFoundError, NotADirectoryError):  # fsspec would look at each file
            return sorted(os.listdir(self.url))
        return []

    def files(self) -> dict[str, FileInfo]:
        """The metadata of each file at any depth in this folder, by its path from here."""
        return self._from_here({path: info for path, info in self._find().items() if not path.endswith("/")})

    def _find(self) -> dict[str, FileInfo]:
        """As `files`, by fsspec's paths, and with the empty keys that a console makes to show a folder."""

        def refuse(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError | NotADirectoryError):
                raise error

        # Object stores list all depths at once. Others walk, and by default skip what they cannot read.
        with self.explaining():
            return dict(
                self.fs.find(self.url, detail=True, **{} if self.fs.async_impl else {"on_error": refuse})
            )

    def _from_here(self, listing: dict[str, FileInfo]) -> dict[str, FileInfo]:
        """A listing by the part of each path that is below this folder. Listings have no protocol."""
        start = len(self.fs._strip_protocol(self.url).rstrip("/"))
        return {path[start:].strip("/"): info for path, info in listing.items()}

    def content(self) -> bytes:
        """The bytes of a file that has to be there."""
        with self.explaining():
            return bytes(self._file_system(self._reading_options).cat_file(self.url))

    def read(self, size: int | None = None) -> bytes | None:
        """The file's bytes, or its first `size`; None if it is missing."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if size is None:
                return self.content()
            with self.explaining():
                return bytes(self.fs.head(self.url, size))
        return None

    def read_inside(self, paths: Sequence[str]) -> list[bytes | None]:
        """Read files by their paths in this folder. Threads would only slow that down on a disk."""
        files = [self / path for path in paths]
        return list(map(Location.read, files) if self.is_local else thread_map(Location.read, files))

    def write(self, data: bytes) -> None:
        """Replace the file in one step. An object store does that by itself; a disk needs a rename."""
        if self.is_local:
            replace_files({self.url: data})
        else:
            with self.explaining():
                self.fs.pipe_file(self.url, data)

    def write_inside(self, files: Mapping[str, bytes]) -> None:
        """Write files by their paths in this folder, in any order. It is quicker than one at a time."""
        if self.is_local:
            contents = [((self / path).url, data) for path, data in files.items()]
            groups = [dict(contents[at : at + _GROUP]) for at in range(0, len(contents), _GROUP)]
            list(thread_map(replace_files, groups) if len(groups) > 1 else map(replace_files, groups))
        else:
            list(thread_map(lambda path: (self / path).write(files[path]), files))

    def write_if_changed(self, data: bytes) -> None:
        if self.read() != data:
            self.write(data)

    def sync(self) -> None:
        """Wait until a local file's bytes, or the names in a local folder, would survive a power cut."""
        if self.is_local:
            sync_path(self.url)

    def remove(self) -> None:
        """Delete the file or folder, if it is there."""
        with suppress(FileNotFoundError, NotADirectoryError):
            if self.is_local:
                self.fs.rm(self.url, recursive=True)
                return
            paths = list(self._find())
            # A bulk delete is quick, but takes names for patterns and says nothing of keys that it left.
            if len(paths) > 1 and not any(map(glob.has_magic, paths)):
                with self.explaining():
                    self.fs.rm(paths)
                paths = list(self._find())
            list(thread_map(self._remove_key, paths))

    def remove_inside(self, names: Sequence[str]) -> None:
        """Delete files and folders by their names in this one. On S3, a file takes one request."""
        entries = self.entries() if names and not self.is_local else {}

        def remove(name: str) -> None:
            if entries.get(name, {}).get("type") == "file":
                self._remove_key(entries[name]["name"])
            else:
                (self / name).remove()

        list(thread_map(remove, names))

    def _remove_key(self, path: str) -> None:
        with suppress(FileNotFoundError), self.explaining():
            self.fs.rm_file(path)

    def move(self, target: "Location") -> None:
        """Move a folder, if it is there. Calling it again finishes a move that was cut short."""
        if self.is_local:
            with suppress(FileNotFoundError):
                os.replace(self.url, target.url)
        elif names := list(self.files()):
            list(thread_map(lambda name: (self / name).put_at(target / name), names))
            self.remove()

    def put_at(self, target: "Location") -> None:
        """Put this file at `target` in one step. An object store cannot rename, so it keeps this one too."""
        if self.is_local:
            os.makedirs(os.path.dirname(target.url), exist_ok=True)
            os.replace(self.url, target.url)
        else:
            with self.explaining():
                self.fs.cp_file(self.url, target.url)

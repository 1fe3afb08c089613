"""Finding the pictures in folders."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.store.manifest import stamp

_PICTURE = re.compile(r"(?i)\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|avif|hei[cf]|jp2|p[bgpn]m)$")
_DUMP = re.compile(r"(?i)\.(np[yz]|h5|hdf5|mat|parquet)$")
_BESIDE = re.compile(
    r"(?i)(\.(txt|md|csv|tsv|xlsx?|json|jsonl|xml|ya?ml|html?|xmp|aae|ini|db|log|zip|gz|mov|mp4|avi)"
    r"|/(_SUCCESS|README|LICEN[CS]E))$"
)
_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "_firstsight")  # they hold previews, or no pictures


class Picture(NamedTuple):
    """A file that may be a picture. `root` is the folder that the user named, which it lies below."""

    path: str
    root: str
    stamp: str
    size: int


@dataclass
class Pictures:
    """`others` are the files beside them that do not claim to be pictures, such as notes and videos."""

    files: list[Picture] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


def find_pictures(sources: Iterable[PathLike], sides: Iterable[Location] = ()) -> Pictures | None:
    """What paths, globs, folders and URLs name, in name order; None if nothing is named like a picture.

    Hidden files are left out, and so are the `sides`. A name that starts with an underscore stays, since
    cameras give such names.
    """
    found: dict[str, tuple[str, dict[str, Any]]] = {}
    empty = []
    for source in map(Location.of, sources):
        root, files = _list(source)
        empty += [] if files else [source]
        for path in sorted(files):
            found.setdefault(path, (root, files[path]))
    for side in sides:
        found.pop(side.url, None)
    if not any(map(_PICTURE.search, found)):
        return None
    if empty:
        raise InputError(f"{empty[0]}: no such file or folder, or it is empty")
    if dumps := [str(Location(path)) for path in found if _DUMP.search(path)]:
        pictures = [str(Location(path)) for path in found if _PICTURE.search(path)]
        raise InputError(
            f"the sources hold both pictures, {format_list(pictures, 2)}, and dumps of features, {format_list(dumps, 2)}: "
            "name one kind with a pattern, such as 'FOLDER/**/*.jpg'"
        )
    result = Pictures()
    for path, (root, info) in found.items():
        if _BESIDE.search(path):
            result.others.append(path)
        else:
            result.files.append(Picture(path, root, stamp(Location(path), info), info["size"]))
    return result


def _list(source: Location) -> tuple[str, dict[str, dict[str, Any]]]:
    """The folder that classes are counted from, and each file's metadata."""
    if source.fs.isfile(source.url):
        return source.url.rpartition("/")[0], dict([_entry(source.url, source.fs.info(source.url))])
    if source.exists() or not glob.has_magic(source.url):
        return source.url, dict(_below(source))
    root = re.split(r"[*?[]", source.url)[0].rpartition("/")[0]
    files: dict[str, dict[str, Any]] = {}
    for match, info in source.fs.glob(source.url, detail=True).items():
        path = match if source.is_local else source.fs.unstrip_protocol(match)
        if not _hidden(path.removeprefix(root)):
            is_folder = os.path.isdir(path) if source.is_local else info["type"] == "directory"
            files.update(_below(Location(path)) if is_folder else [_entry(path, info)])
    return root, files


def _below(folder: Location) -> Iterator[tuple[str, dict[str, Any]]]:
    if folder.is_local:
        yield from _walk(folder.url, ()) if os.path.isdir(folder.url) else ()
        return
    listed = {
        folder.fs.unstrip_protocol(p): info for p, info in folder.fs.find(folder.url, detail=True).items()
    }
    stores = tuple(path.removesuffix("zarr.json") for path in listed if path.endswith("/zarr.json"))
    for path, info in listed.items():
        if not (_hidden(path.removeprefix(folder.url)) or path.startswith(stores) or path.endswith("/")):
            yield path, info


def _walk(folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
    """fsspec does not follow links, and data sets are often put together from them."""
    real = os.path.realpath(folder)
    entries = [] if real in above else list(os.scandir(folder))
    if any(entry.name in ("zarr.json", "_firstsight") for entry in entries):
        return
    for entry in entries:
        if _hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, (*above, real))
        elif entry.is_file() or entry.is_symlink():
            yield _entry(entry.path, {})


def _entry(path: str, listed: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if "://" in path:
        return path, listed
    try:
        status = os.stat(path)
    except OSError:  # a broken link, which reading will report
        return path, {"size": 0}
    return path, {"size": status.st_size, "mtime": status.st_mtime, "created": status.st_ctime}


def _hidden(path: str) -> bool:
    return any(step.startswith(".") or step in _SYSTEM_FOLDERS for step in path.split("/"))

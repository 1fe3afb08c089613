"""Finding the files that paths, globs and folders name."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike

FileInfo = dict[str, Any]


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

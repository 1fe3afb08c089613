"""Finding the files that paths, globs and folders name."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase

from fsspec.utils import glob_translate

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import FileInfo, Location, PathLike

OnError = Callable[[Location, OSError], None]
"""Is told of a folder that cannot be listed. Unless it raises, the search goes on without that folder."""

_STORE_FILES = ("zarr.json", "_firstsight")  # a folder with either is a store, finished or not


def refuse_folder(folder: Location, error: OSError) -> None:
    raise InputError(
        f"{folder} cannot be listed ({error.strerror or error}): allow it to be read, or move it"
    )


def find_files(sources: PathLike | Iterable[PathLike], on_error: OnError | None = None) -> list[Location]:
    """The files that paths, globs, folders and URLs name: each once, in the order given.

    Folders are searched to any depth, in name order. Hidden files, markers such as ``_SUCCESS`` and
    Zarr stores are left out of folders and globs. A folder that cannot be listed is refused, or else handed
    to `on_error`.
    """
    paths = [sources] if isinstance(sources, str | os.PathLike) else list(sources)
    if not paths:
        raise InputError("no input given: name at least one file or folder")
    files: list[Location] = []
    skipped: list[Location] = []

    def skip(folder: Location, error: OSError) -> None:
        (on_error or refuse_folder)(folder, error)
        skipped.append(folder)

    for source in map(Location.of, paths):
        skipped.clear()
        matches = expand(source, _is_marker, skip)
        found = [
            url for match, info in matches.items() for url in sorted(_urls(match, info, _is_marker, skip))
        ]
        if not (found or skipped):
            if source in matches:
                raise InputError(f"{source}: this folder holds no files to read")
            fault = "no file matches this pattern" if glob.has_magic(source.url) else "no such file or folder"
            raise InputError(f"{source}: {fault}")
        files += map(Location, found)
    return list(dict.fromkeys(files))


def _is_marker(name: str) -> bool:
    return name.startswith((".", "_"))


def expand(
    source: Location,
    is_hidden: Callable[[str], bool] = lambda name: name.startswith("."),
    on_error: OnError | None = None,
) -> dict[Location, FileInfo]:
    """The files and folders that a path or a glob names, in name order, with their metadata.

    As in a shell, a name that `is_hidden` is matched only by a pattern that starts with the same character.
    """
    if (info := source.info()) is not None:  # a name that exists is never a pattern
        return {source: info}
    parts = source.url.split("/")
    first = 1 if source.is_local else 3  # what comes before is the root, or the protocol and host
    for at in range(first, len(parts)):
        if glob.has_magic(parts[at]):
            found = dict(_match(Location("/".join(parts[:at]) or "/"), parts[at:], is_hidden, on_error))
            return {match: found[match] for match in sorted(found)}
    return {}


def _match(
    folder: Location, pattern: list[str], is_hidden: Callable[[str], bool], on_error: OnError | None
) -> Iterator[tuple[Location, FileInfo]]:
    """What the parts of a pattern match below a folder. fsspec's glob would skip what it cannot read."""

    def is_unwanted(name: str, parts: list[str]) -> bool:
        return is_hidden(name) and not any(part[:1] == name[0] and fnmatchcase(name, part) for part in parts)

    if pattern[0] == "**":
        # A file matches if it or one of the folders above it does.
        matches = re.compile(glob_translate("/".join(pattern))).match
        files = walk(folder, {"type": "directory"}, lambda name: is_unwanted(name, pattern), on_error)
        for url, info in files.items():
            below = url[len(folder.url) :].strip("/").split("/")
            if any(matches("/".join(below[:depth])) for depth in range(len(below), 0, -1)):
                yield Location(url), info | {"type": "file"}
        return
    entries = _scan(folder.url, on_error) if folder.is_local else folder.entries()
    if any(name in entries for name in _STORE_FILES):
        return
    names = [pattern[0]] if pattern[0] in entries else [n for n in entries if fnmatchcase(n, pattern[0])]
    for name in names:
        match = Location(f"{folder.url.rstrip('/')}/{name}")
        if is_unwanted(name, pattern[:1]):
            continue
        if not pattern[1:]:
            yield match, entries[name]
        elif entries[name]["type"] == "directory":
            yield from _match(match, pattern[1:], is_hidden, on_error)


def walk(
    top: Location, info: FileInfo, is_hidden: Callable[[str], bool], on_error: OnError | None = None
) -> dict[str, FileInfo]:
    """The metadata, by URL, of each file below a folder from `expand`, or of the one file that `top` is.

    Zarr stores are left out, and so is each file or folder below `top` whose name `is_hidden`.
    """
    if top.is_local:
        return {path: _stat(path) for path in _urls(top, info, is_hidden, on_error)}
    if info["type"] == "file":
        return {top.url: info}
    listed = {f"/{path}": found for path, found in top.files().items()}
    mark = re.compile(f"(.*?/)({'|'.join(map(re.escape, _STORE_FILES))})(/|$)")
    stores = tuple({found[1] for path in listed if (found := mark.match(path))})
    return {
        top.url + path: found
        for path, found in listed.items()
        if not (any(map(is_hidden, path[1:].split("/"))) or path.startswith(stores))
    }


def _urls(
    top: Location, info: FileInfo, is_hidden: Callable[[str], bool], on_error: OnError | None
) -> Iterable[str]:
    """The files of `walk`. On a disk, their names are far cheaper than their metadata."""
    if not top.is_local:
        return walk(top, info, is_hidden, on_error)
    return _walk_disk(top.url, is_hidden, on_error, ()) if os.path.isdir(top.url) else [top.url]


def _walk_disk(
    folder: str, is_hidden: Callable[[str], bool], on_error: OnError | None, above: tuple[str, ...]
) -> Iterator[str]:
    """Unlike fsspec, this follows links, from which data sets are often put together. `above` stops loops."""
    real = os.path.realpath(folder)
    entries = {} if real in above else _scan(folder, on_error)
    if any(name in entries for name in _STORE_FILES):
        return
    for name, info in entries.items():
        if is_hidden(name):
            continue
        if info["type"] == "directory":
            yield from _walk_disk(os.path.join(folder, name), is_hidden, on_error, (*above, real))
        else:
            yield os.path.join(folder, name)


def _scan(folder: str, on_error: OnError | None) -> dict[str, FileInfo]:
    """The type of each file and folder in a local folder. A link has that of its target, or is a file."""
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):  # in a live folder it may have just been removed
        return {}
    except OSError as error:
        (on_error or refuse_folder)(Location(folder), error)
        return {}
    return {
        entry.name: {"type": "directory" if is_folder else "file"}
        for entry in entries
        for is_folder in [os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()]
        if is_folder or entry.is_symlink() or entry.is_file()
    }


def _stat(path: str) -> FileInfo:
    try:
        status = os.stat(path)
    except OSError:  # a broken link, which reading will report
        return {"size": 0}
    return {"size": status.st_size, "mtime": status.st_mtime, "created": status.st_ctime}

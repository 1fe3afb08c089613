"""Finding the pictures in folders."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.listing import expand, walk
from firstsight.storage.files.locations import FileInfo, Location, PathLike
from firstsight.storage.store.manifest import stamp

_PICTURE = re.compile(r"(?i)\.(jpe?g|jpe|jfif|png|webp|tiff?|bmp|gif|avif|hei[cf]|jp2|p[bgpn]m)$")
RAW_NAME = re.compile(r"(?i)\.(dng|nef|nrw|cr[23]|arw|sr2|orf|rw2|raf|pef|srw|3fr|erf|iiq)$")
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

    Hidden files are left out, and so are the `sides`, which are tables of labels or ids. A name that starts
    with an underscore stays, since cameras give such names.
    """
    found: dict[str, tuple[str, FileInfo]] = {}
    empty = []
    for source in map(Location.of, sources):
        root, files = _list(source)
        empty += [] if files else [source]
        for path in sorted(files):
            found.setdefault(path, (root, files[path]))
    for side in sides:
        found.pop(side.url, None)
    if not any(map(is_picture_name, found)):
        return None
    if empty:
        raise InputError(f"{empty[0]}: no such file or folder, or it is empty")
    if dumps := [str(Location(path)) for path in found if _DUMP.search(path)]:
        pictures = [str(Location(path)) for path in found if _PICTURE.search(path)]
        raise InputError(
            f"the sources hold both pictures, {format_list(pictures, 2)}, "
            f"and dumps of features, {format_list(dumps, 2)}: "
            "name one kind with a pattern, such as 'FOLDER/**/*.jpg'"
        )
    result = Pictures()
    for path, (root, info) in found.items():
        if _BESIDE.search(path):
            result.others.append(path)
        else:
            result.files.append(Picture(path, root, stamp(info), info["size"]))
    return result


def is_picture_name(path: str) -> bool:
    return bool(_PICTURE.search(path) or RAW_NAME.search(path))


def _list(source: Location) -> tuple[str, dict[str, FileInfo]]:
    """The folder whose sub-folders name the classes, and each file's metadata."""
    if source in (matches := expand(source)):
        files = walk(source, matches[source], _is_hidden)
        return source.url.rpartition("/")[0] if source.url in files else source.url, files
    root, files = re.split(r"[*?[]", source.url)[0].rpartition("/")[0], {}
    for match, info in matches.items():
        if not any(map(_is_hidden, match.url.removeprefix(root).split("/"))):
            files |= walk(match, info, _is_hidden)
    return root, files


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name in _SYSTEM_FOLDERS

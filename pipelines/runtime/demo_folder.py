"""The folder that the demo writes."""

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike

_NOTE = "GENERATED.txt"


def claim(out: PathLike) -> str:
    """The folder's name, if it is empty or an earlier demo's: generated dumps must not replace real ones."""
    root = Location.of(out)
    if root.children() and not (root / _NOTE).exists():
        raise InputError(f"{root} exists and is not from an earlier demo: name a new folder")
    (root / _NOTE).write(
        b"Everything here comes from `firstsight demo`. The posts and features are generated.\n"
    )
    return str(root)

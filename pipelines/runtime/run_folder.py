"""The paths of a flow: its sources, and the folder of stores that it writes."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import xarray as xr

from firstsight.storage.errors import InputError
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import Location
from firstsight.storage.files.locations import PathLike as PathLike
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import open_store

Sources = PathLike | Iterable[PathLike]


@dataclass(frozen=True)
class RunFolder:
    """The folder that holds a flow's stores and its report."""

    path: PathLike

    def file(self, name: str) -> Location:
        return Location.of(self.path) / name

    def store(self, name: str) -> str:
        return self.file(f"{name}.zarr").url

    @property
    def report(self) -> str:
        return str(self.file("report.html"))

    def open(self, name: str) -> xr.Dataset:
        return open_store(Location(self.store(name)))


def recorded_settings(store: str) -> dict[str, Any]:
    """The settings that a store was made with; none if there is no store."""
    return dict((read_attrs(Location.of(store)) or {}).get("settings", {}))


def existing(sources: Sources) -> list[str]:
    """The sources as full paths. A missing one is refused here, before the slow start of a flow."""
    paths = [sources] if isinstance(sources, str | os.PathLike) else sources
    urls = [Location.of(path).url for path in paths]
    if not is_store(urls):
        find_files(urls)
    return urls


def existing_path(path: PathLike, option: str) -> str:
    return existing(full_path(path, option))[0]


def is_store(sources: Sequence[str]) -> bool:
    return len(sources) == 1 and read_attrs(Location.of(sources[0])) is not None


def full_path(path: PathLike | None, option: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a flow needs a path for {option}, not {type(path).__name__}")
    return Location.of(path).url


def claim_demo_folder(out: PathLike) -> str:
    """Mark a folder as the demo's, unless it is in other use: generated dumps must not replace real ones."""
    root = Location.of(out)
    note = root / "GENERATED.txt"
    if root.children() and not note.exists():
        raise InputError(f"{root} exists and is not from an earlier demo: name a new folder")
    note.write(b"Everything here comes from `firstsight demo`. The posts and features are generated.\n")
    return str(root)

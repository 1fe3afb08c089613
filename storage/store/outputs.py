"""The path that a step writes: who may, and how a new store takes the place of an old one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas import Kind
from firstsight.storage.store.drafts import DATASET_FOLDERS, ROOT, Draft, clear, read_attrs
from firstsight.storage.store.layouts import continues
from firstsight.storage.store.lease import Lease
from firstsight.storage.store.ledger import PRIVATE, Ledger, read_record
from firstsight.storage.store.plans import Plan

# Makes the private folder a group, or Zarr warns about it whenever it lists the store.
_EMPTY_GROUP = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}}).encode()


class ChangedSettingsError(InputError):
    """The store at an output was made with other settings."""


@dataclass(frozen=True)
class Output:
    """A path that this run alone may write. `attrs` are those of the store already there, if any."""

    store: Location
    attrs: Mapping[str, Any] | None
    overwrite: bool
    lease: Lease

    @property
    def parts(self) -> Location:
        """A folder for files that outlive a run, such as the parts that ingest makes."""
        return self.store / PRIVATE / "parts"

    def record(self, name: str) -> bytes | None:
        """One of the `Plan.records` that the store was last written with; None when starting afresh."""
        fresh = self.overwrite or self.attrs is None
        return None if fresh else read_record(self.store, name)

    def check_settings(self, settings: Mapping[str, Any]) -> None:
        """Refuse to replace a store that has other settings, unless told to."""
        if self.attrs is None or self.overwrite:
            return
        old, new = self.attrs["settings"], json.loads(json.dumps(dict(settings)))
        changes = [
            f"{name} {old.get(name)}, now {new.get(name)}"
            for name in old | new
            if old.get(name) != new.get(name)
        ]
        if changes:
            raise ChangedSettingsError(
                f"{self.store} was made with other settings ({'; '.join(changes)}): "
                "pass --overwrite to replace it, or choose another --out"
            )

    def begin(self, plan: Plan) -> Draft:
        """Update the store in place where that is safe for readers; else build its successor aside."""
        self.check_settings(plan.settings)
        if self.attrs is None or continues(plan, Ledger.read(self.store)):
            _successor(self.store).remove()
            return Draft(self.store, plan)
        return Draft(_successor(self.store), plan)

    def commit(self, draft: Draft) -> None:
        self.lease.confirm()
        draft.finish()
        _promote_successor(self.store)


@contextmanager
def open_output(path: PathLike, kind: Kind, overwrite: bool = False) -> Iterator[Output]:
    """Claim a path for a store of this kind. A first run that meets bad input leaves nothing behind."""
    store = Location.of(path)
    children = store.children()
    if store.fs.isfile(store.url) or (children and PRIVATE not in children):
        raise InputError(f"{store} exists and is not a firstsight store: choose another --out")
    lease = Lease(store / PRIVATE / "lease.json", store)
    try:
        if not (store / PRIVATE / ROOT).exists():
            (store / PRIVATE / ROOT).write(_EMPTY_GROUP)
        _promote_successor(store)
        attrs = read_attrs(store)
        if attrs is not None:
            if attrs.get("kind") != kind.name:
                raise InputError(f"{store} holds {attrs.get('kind')}, not {kind.name}: choose another --out")
            kind.check_attrs(attrs, store)
        yield Output(store, attrs, overwrite, lease)
    except InputError:
        if not children and lease.is_held() and not (store / ROOT).exists():
            lease.release()
            store.remove()
        raise
    finally:
        lease.release()


def _successor(store: Location) -> Location:
    return store / PRIVATE / "next"


def _promote_successor(store: Location) -> None:
    """Put a finished successor in the store's place. The next run completes a swap that was cut short."""
    successor = _successor(store)
    root = (successor / ROOT).read()
    if root is None:
        return
    if not (cleared := successor / "cleared").exists():
        clear(store)
        cleared.write(b"")
    ledger = Ledger.read(successor)
    ledger.write(store)
    for name in [*ledger.members, *DATASET_FOLDERS]:
        (successor / name).move(store / name)
    (store / ROOT).write(root)
    (successor / ROOT).remove()
    successor.remove()

"""The path that a step writes: who may, and how a new store takes the place of an old one."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.files.threads import thread_map
from firstsight.storage.schemas import Kind
from firstsight.storage.store.drafts import DATASET_FOLDERS, Draft, in_writing_order, read_attrs
from firstsight.storage.store.generations import (
    EMPTY_GROUP,
    GENERATIONS,
    ROOT,
    Snapshot,
    blank_leftovers,
    disown,
    retire,
)
from firstsight.storage.store.layouts import continues
from firstsight.storage.store.lease import Lease
from firstsight.storage.store.ledger import PRIVATE, SUCCESSOR, Ledger, read_record
from firstsight.storage.store.plans import Plan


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
        ledger, live = Ledger.read(self.store), Snapshot.read(self.store)
        if self.attrs is None or continues(plan, ledger):
            (self.store / SUCCESSOR).remove()
            return Draft(self.store, plan, live, ledger.generation)
        retire(live, ledger.superseded)
        generation = (ledger.generation + 1) % GENERATIONS if ledger.layout else live.next_generation()
        return Draft(self.store / SUCCESSOR, plan, live, generation)

    def commit(self, draft: Draft) -> None:
        self.lease.confirm()
        draft.finish()
        _promote_successor(self.store)


@contextmanager
def open_output(path: PathLike, kind: Kind, overwrite: bool = False) -> Iterator[Output]:
    """Claim a path for a store of this kind. A first run that meets bad input leaves nothing behind."""
    store = Location.of(path)
    children = store.children()
    if store.is_file() or (children and PRIVATE not in children):
        raise InputError(f"{store} exists and is not a firstsight store: choose another --out")
    lease = Lease(store / PRIVATE / "lease.json", store)
    try:
        if not (store / PRIVATE / ROOT).exists():
            (store / PRIVATE / ROOT).write(EMPTY_GROUP)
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


def _promote_successor(store: Location) -> None:
    """Put a finished successor in the store's place. The next run completes a swap that was cut short.

    Its chunks are moved in beside the old ones, so readers have the old store until the root is replaced.
    """
    successor = store / SUCCESSOR
    if (root := (successor / ROOT).read()) is None:
        return
    old, new = Snapshot.read(store), Snapshot.read(store, root)
    files = {path for path in successor.files() if "/" in path and not path.startswith(f"{PRIVATE}/")}
    if not (cleared := successor / "cleared").exists():
        blank_leftovers(new, new.arrays, files)
        for name in [f"{PRIVATE}/done", *DATASET_FOLDERS]:
            (store / name).remove()
        cleared.write(b"")
    for name in DATASET_FOLDERS:
        (successor / name).move(store / name)
    for paths in in_writing_order(files):
        list(thread_map(lambda path: (successor / path).put_at(store / path), paths))
    disown(old, new)
    (store / ROOT).write(root)
    ledger = Ledger.read(successor)
    members = sorted({*ledger.members, *Ledger.read(store).members})
    replace(ledger, members=members, superseded=old.apart_from(new)).write(store)
    store.sync()
    (successor / ROOT).remove()
    successor.remove()

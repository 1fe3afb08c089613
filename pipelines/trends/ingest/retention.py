"""`--keep`: from which time a store keeps its data, and cutting the parts there.

Dropping renumbers every bucket and topic, and so rewrites the store. It is done in steps, such as a day.
"""

import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any, Self

import numpy as np

from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.trends.ingest.axis import span_axis
from firstsight.pipelines.trends.ingest.sources import Source, as_summary, format_time
from firstsight.pipelines.trends.ingest.strays import firm_end
from firstsight.pipelines.trends.ingest.workspace import workspace
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.store.dropped import DroppedDumps
from firstsight.storage.store.manifest import Dump, without_file
from firstsight.storage.trends.stored.parts import DumpSummary
from firstsight.storage.trends.stored.steps import DAY
from firstsight.storage.trends.stored.stretches import find_stretches

# Judgements. A store holds at most a seventh more than it must.
_STEPS, _MIN_STEPS = (7 * DAY, DAY, DAY // 4, DAY // 24), 7

Facts = dict[str, Any]


@dataclass(frozen=True)
class Retention:
    """How long a store keeps its data, and what it has dropped.

    Attributes:
        keep: The period, or None for ever.
        since: The time, in seconds, before which all has been dropped; None if nothing has.
        is_shortened: Whether this run asks for less than the store has kept so far.
    """

    keep: timedelta | None = None
    since: int | None = None
    is_shortened: bool = False

    @property
    def attrs(self) -> dict[str, str]:
        """For the counts store."""
        keep = {"keep": format_duration(self.keep)} if self.keep else {}
        return keep | ({} if self.since is None else {"dropped_before": str(np.datetime64(self.since, "s"))})

    @property
    def _step(self) -> int:
        seconds = self.keep.total_seconds() if self.keep else 0
        return next((step for step in _STEPS if step * _MIN_STEPS <= seconds), _STEPS[-1])

    def advanced(self, sources: Sequence[Source], dumps: Sequence[Dump], size: timedelta | None) -> Self:
        """With `since` moved on, if that drops any rows. `sources` are the `dumps` without stray times."""
        if not (self.keep and sources):
            return self
        axis = span_axis(sources, size)
        end = axis.origin + axis.size * axis.bin
        stretches = [(a, b, rows) for source in sources for a, b, rows in source.part.stretches]
        if (firm := firm_end(stretches, max(DAY, 2 * axis.bin))) is not None:
            end = min(end, firm)
        if axis.origin < (now := int(time.time())):  # times in the future must not push out the present
            end = min(end, now)
        since = (end - int(self.keep.total_seconds())) // self._step * self._step
        since -= (since - axis.origin) % axis.bin
        first = min(dump.facts["part"]["first"] for dump in dumps if dump.facts["part"]["rows"])
        return replace(self, since=since) if since > max(first, self.since or first) else self

    def refuse_loss(self, dumps: Sequence[Dump], store: Location) -> None:
        """For a period that is new or shorter, and so may be a slip: the dumps must be able to undo it."""
        losing = {
            dump.digest
            for dump in dumps
            if dump.facts["part"]["rows"] and dump.facts["part"]["first"] < self._start(dump.facts)
        }
        if lost := without_file([dump for dump in dumps if dump.digest in losing]):
            assert self.since is not None
            raise InputError(
                f"--keep {self.attrs['keep']} drops all before {format_time(self.since)} UTC, and {store} "
                f"has the only copy of such rows from {format_list([str(dump.file) for dump in lost], 3)}: "
                "pass --allow-loss once to erase them for good, or give a longer --keep"
            )

    def drop(self, dumps: Sequence[Dump], folder: Location) -> list[Dump]:
        """The dumps without their rows before `since`."""
        parts = {dump.facts["name"]: dump.facts for dump in dumps if dump.facts["name"]}
        tasks = {name: (self.cut, (facts, folder)) for name, facts in parts.items() if self._splits(facts)}
        cut = dict(zip(tasks, run_tasks(list(tasks.values()), "Dropping"), strict=True))
        for name, facts in parts.items():
            if name not in cut:
                cut[name] = self.cut(facts, folder) if facts["part"]["rows"] else dropped_facts()
        return [replace(dump, facts=cut.get(dump.facts["name"], dump.facts)) for dump in dumps]

    def cut(self, facts: Facts, folder: Location) -> Facts:
        """A dump's facts without its rows before `since`. A part that loses some gets a new name."""
        if self.since is None:
            return facts
        part, start = as_summary(facts), self._start(facts)
        if part.rows and part.last + part.repeat < start:
            return dropped_facts()
        if not self._splits(facts):
            return facts
        name, kept = fingerprint(facts["name"], start), f"(FROM part WHERE time >= {start})"
        with workspace(folder, 1, part=[facts["name"]]) as space:
            rows = space.save(f"SELECT * EXCLUDE file_index FROM {kept}", name)
            stretches = find_stretches(space.db, kept, part.kind == "counts", part.step)
        if part.set_aside:
            (folder / f"{name}.bad").write((folder / f"{facts['name']}.bad").read() or b"")
        shares = {field: -(-getattr(part, field) * rows // part.rows) for field in ("topical", "authored")}
        part = replace(part, rows=rows, first=stretches[0][0], stretches=stretches, **shares)
        return {"name": name, "part": asdict(part), "cut_from": facts.get("cut_from", facts["name"])}

    def _start(self, facts: Facts) -> int:
        """A table keeps a little more: its times may be rounded up, and running totals need a start."""
        assert self.since is not None
        part = facts["part"]
        return self.since - (max(self._step, 2 * part["step"]["seconds"]) if part["kind"] == "counts" else 0)

    def _splits(self, facts: Facts) -> bool:
        """A part that lies in the hour that clocks repeat is kept whole, until both passes have gone."""
        part = as_summary(facts)
        return bool(part.rows and not part.repeat and part.first < self._start(facts) <= part.last)


def dropped_facts() -> Facts:
    """Those of a dump that has no row left, and so no part."""
    return {"name": "", "part": asdict(DumpSummary("posts", 0, 0, 0))}


def set_apart(dumps: Sequence[Dump], dropped: DroppedDumps) -> tuple[list[Dump], DroppedDumps]:
    """The dumps that have a part, and the `dropped` ones together with those that have none."""
    kept = [dump for dump in dumps if dump.facts["name"]]
    return kept, dropped.plus(dump for dump in dumps if not dump.facts["name"])

"""The first stage of ingest: each new file is converted, once, into a Parquet file called a part."""

import csv
import io
import json
from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np

from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.pipelines.runtime.lineage import DumpReader
from firstsight.pipelines.trends.ingest.autumn import SECOND_PASS, settle_passes
from firstsight.pipelines.trends.ingest.axis import build_axis
from firstsight.pipelines.trends.ingest.retention import Retention, dropped_facts
from firstsight.pipelines.trends.ingest.sources import Source, as_source, place_sources
from firstsight.pipelines.trends.ingest.strays import middle
from firstsight.pipelines.trends.ingest.workspace import workspace
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.store.manifest import UNMEASURED, Dump
from firstsight.storage.tables.bad_rows import HEADER
from firstsight.storage.trends.dumps.dump_reader import write_part
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.stored.stretches import Stretch, find_stretches

# These four are judgements.
_OVERLAP = 0.05  # share of times or ids. Two logs share less where one ends and the next begins
_OUTER_ROWS = 0.1  # share at each end of a file whose times may be late or stray, and make no overlap
_UNMISTAKABLE = 10  # rows. Two files may have fewer in common by chance
_SAME_IN_V1 = 0.9  # share of a version 1 part's rows that today's reader gives too, as rules have changed


@dataclass(frozen=True)
class TrendReader(DumpReader):
    """Reads posts and counts into parts in `folder`, for buckets of `bin`, if given.

    A part is cut where the store's `retention` has cut the others, so that they can be compared.
    """

    folder: Location
    reading: ReadOptions
    set_aside: bool
    bin: timedelta | None
    retention: Retention
    keeps_bad_text: bool

    takes_cut_streams = True  # a collector may write to one all day

    @property
    def options(self) -> Any:
        return asdict(self.reading), self.set_aside

    def read(self, file: Location, key: str, threads: int) -> dict[str, Any]:
        name = fingerprint(key, file.name, self.options)
        # The facts are written last, so a run that was cut short finds the parts that it finished.
        if (content := (facts := self.folder / f"{name}.json").read()) is None:
            aside = self.folder / f"{name}.bad" if self.set_aside else None
            part = write_part(
                file, self.folder / f"{name}.parquet", self.reading, aside, threads, self.keeps_bad_text
            )
            if part.repeat:
                with workspace(self.folder, 1, part=[name]) as space:
                    moved = f"SELECT * EXCLUDE file_index REPLACE (time + {part.repeat} AS time) FROM part"
                    space.save(moved, name + SECOND_PASS)
            facts.write(content := json.dumps(asdict(part)).encode())
        return self.retention.cut({"name": name, "part": json.loads(content)}, self.folder)

    def scope(self, dump: Dump) -> str:
        return str(dump.facts["part"]["topic"] or "")

    def bad_rows(self, dump: Dump) -> int:
        return int(dump.facts["part"]["set_aside"])

    def dropped_facts(self) -> dict[str, Any]:
        return dropped_facts()

    def opening(self, dump: Dump) -> Hashable:
        return dump.facts["part"]["kind"] == "counts", dump.facts["part"]["first"]

    def repeats(self, old: Dump, new: Dump) -> bool:
        before, after, is_v1 = as_source(old), as_source(new), old.size == UNMEASURED
        if not (1 if is_v1 else _UNMISTAKABLE) <= before.part.rows <= after.part.rows:
            return False
        columns = ("time", "topic", "count", "post", "author", "text", "topics")
        share = _SAME_IN_V1 if is_v1 and before.part.kind != "counts" else 1
        return self._shared(before, after, columns, "time") >= share * before.part.rows

    def corrects(self, old: Dump, new: Dump) -> bool:
        before, after = as_source(old), as_source(new)
        if not (before.part.rows and after.part.rows):
            return False
        if _times_overlap(before.part.stretches, after.part.stretches):
            return True
        # An id that may be a row number comes with the post's content, which must agree too.
        ids = ("time", "topic") if before.part.kind == "counts" else ("channel", "content", "post")
        return self._shared(before, after, ids, ids[-1]) > _OVERLAP * min(before.part.rows, after.part.rows)

    def check(self, dumps: Sequence[Dump]) -> None:
        if sources := place_sources(dumps, self.bin)[0]:
            since = self.retention.advanced(sources, dumps, self.bin).since
            build_axis(settle_passes(sources), self.bin, since)

    def _shared(self, old: Source, new: Source, columns: Sequence[str], needed: str) -> int:
        """How many rows agree in those `columns` that both parts have. Rows with no `needed` value do not."""
        with workspace(self.folder, 1, old=[old.name], new=[new.name]) as space:
            held = set(space.db.view("old").columns) & set(space.db.view("new").columns)
            if needed not in held:
                return 0
            cells = ", ".join("list_sort(topics)" if c == "topics" else c for c in columns if c in held)
            rows = (f"SELECT {cells} FROM {view} WHERE {needed} IS NOT NULL" for view in ("old", "new"))
            return int(
                space.db.execute(f"SELECT count(*) FROM ({' INTERSECT ALL '.join(rows)})").fetchall()[0][0]
            )


def _times_overlap(old: Sequence[Stretch], new: Sequence[Stretch]) -> bool:
    (old_first, old_last), (new_first, new_last) = map(_inner_range, (old, new))
    if old_first < old_last == new_first:
        return False
    shorter = min(old_last - old_first, new_last - new_first)
    return min(old_last, new_last) - max(old_first, new_first) >= _OVERLAP * shorter


def _inner_range(stretches: Sequence[Stretch]) -> tuple[int, int]:
    low, high = middle(np.array([weight for _, _, weight in stretches]), _OUTER_ROWS)
    return stretches[low][0], stretches[high][1]


def with_stretches(dumps: Sequence[Dump], folder: Location) -> list[Dump]:
    """The dumps, with the stretches of time that format version 1 did not record, found from their parts."""
    old = {dump.facts["name"]: dump for dump in dumps if "stretches" not in dump.facts["part"]}
    tasks = [(_stretches, (as_source(dump), folder)) for dump in old.values()]
    found = dict(zip(old, run_tasks(tasks, "Upgrading"), strict=True))
    return [
        replace(dump, facts=dump.facts | {"part": dump.facts["part"] | {"stretches": found[name]}})
        if (name := dump.facts["name"]) in found
        else dump
        for dump in dumps
    ]


def _stretches(source: Source, folder: Location) -> list[Stretch]:
    if not source.part.rows:
        return []
    with workspace(folder, 1, part=[source.name]) as space:
        return find_stretches(space.db, "part", source.part.kind == "counts", source.part.step)


def check_set_aside(target: Location) -> None:
    if target.exists() and not (target.is_file() and target.read(len(HEADER)) == HEADER):
        raise InputError(f"{target} exists and is not a list of bad rows: choose another --set-aside")


def write_set_aside(target: Location, sources: Sequence[Source], folder: Location) -> None:
    """List the bad rows of all the store's files."""
    target.write(b"".join([HEADER, *(_bad_rows(source, folder) for source in sources)]))


def describe_bad_rows(source: Source, folder: Location) -> str:
    """How many of a file's rows are bad, and what is wrong with the first."""
    _, place, reason, _ = next(csv.reader(io.StringIO(_bad_rows(source, folder).decode(), newline="")))
    more = f", and {source.part.set_aside - 1:,} more" * (source.part.set_aside > 1)
    return f"{source.file} {place} is left out ({reason}){more}: --set-aside FILE lists the bad rows"


def _bad_rows(source: Source, folder: Location) -> bytes:
    return (source.part.set_aside and (folder / f"{source.name}.bad").read()) or b""

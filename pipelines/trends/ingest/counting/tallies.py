"""The second stage of ingest: the buckets that new or changed parts touch are counted again.

Those buckets are cut into spans of time, one for each task. A post has one time, so all its copies meet in
one span. A span's result, its tally, is a file of ``topic, bucket, count, listed``, and of the authors'
columns if any dump names authors. A topic is listed if a table of counts names it.
"""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import run_tasks, share_threads
from firstsight.pipelines.trends.ingest.axis import TimeAxis
from firstsight.pipelines.trends.ingest.counting.distinct import LOOK_BACK, count_cells
from firstsight.pipelines.trends.ingest.counting.state import IngestState, LastReadings
from firstsight.pipelines.trends.ingest.sources import Source
from firstsight.pipelines.trends.ingest.workspace import Range, merge_ranges, workspace
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.tables.sql import Database
from firstsight.storage.trends.stored.cells import AUTHOR_COLUMNS, RECENT_COLUMNS
from firstsight.storage.trends.stored.distinct_posts import distinct_posts
from firstsight.storage.trends.stored.steps import DAY

log = logging.getLogger(__name__)

# These three are judgements.
_SPAN_ROWS = 4_000_000  # the work of one task
_ROWS_PER_FILE = 40_000  # what opening a part costs, in rows
_WORDS_COST = 4  # of a post whose words are topics, in rows
_NO_CELLS = "SELECT '' AS topic, 0 AS bucket, 0::DOUBLE AS count, false AS listed LIMIT 0"


@dataclass(frozen=True)
class Span:
    """All that decides a tally: buckets `start` to `stop`, the names of parts, and how they combine.

    `tables` gives the seconds to add to each table's times, and the unit to round them down to.
    `look_back` is how many earlier buckets are read to count authors; 0 if the store has none.
    `earliest` is the second from which a table's rows are used, which may be before the `origin`.
    """

    origin: int
    bin: int
    start: int
    stop: int
    posts: tuple[str, ...]
    tables: Mapping[str, tuple[int, int]]
    overlap: str
    cumulative: bool
    fractional: bool
    look_back: int
    earliest: int

    @cached_property
    def name(self) -> str:
        return fingerprint(vars(self))


def source_ranges(sources: Sequence[Source], axis: TimeAxis) -> dict[str, Range]:
    """The buckets of each dump. The key changes if the dump's times come to be rounded another way."""
    return {
        f"{source.name} {axis.snap(source)}": ((buckets := axis.buckets(source)).start, buckets.stop)
        for source in sources
    }


def cut_spans(
    sources: Sequence[Source], old: IngestState, axis: TimeAxis, overlap: str, cumulative: bool
) -> list[Span]:
    """Spans of about equal work that hold the buckets of every part that is new, gone or clipped anew."""
    ranges = source_ranges(sources, axis)
    before = {(name, (start, stop)) for name, (start, stop) in old.sources.items()}
    changed = [buckets for _, buckets in ranges.items() ^ before]
    if not changed:
        return []
    since, size = min(start for start, _ in changed), max(axis.size, *(stop for _, stop in changed))
    look_back = LOOK_BACK * any(source.part.authored for source in sources)
    changed = [(start, min(stop + look_back, size)) for start, stop in changed]
    readings = old.readings if old.readings and old.readings.before <= since else None
    if cumulative:  # a reading changes the increase to the next one, however much later that is
        changed = [(since, size)]
    starts, stops = np.transpose(list(ranges.values()))
    rows = [source.part.rows * (_WORDS_COST if source.part.kind == "words" else 1) for source in sources]
    rates = (np.array(rows) + _ROWS_PER_FILE) / (stops - starts)
    load = np.bincount(starts + 1, rates, size + 2) - np.bincount(stops + 1, rates, size + 2)
    work = load.cumsum().clip(0).cumsum()  # the rows before each bucket
    fractional = any(source.part.fractional for source in sources)

    spans = []
    for start, stop in _cut(merge_ranges(changed), work):
        found = list(compress(sources, (starts < stop) & (stops > start - look_back)))
        first = start if not cumulative else readings.before if readings else 0
        earlier = compress(sources, (starts < stop) & (stops > first))
        posts = tuple(source.name for source in found if source.part.kind != "counts")
        snaps = {s.name: axis.snap(s) for s in earlier if s.part.kind == "counts"}
        snaps |= {readings.name: (0, 1)} if readings else {}
        rules = overlap, cumulative, fractional, look_back, axis.origin - axis.before * axis.bin
        spans.append(Span(axis.origin, axis.bin, start, stop, posts, snaps, *rules))
    return spans


def _cut(ranges: Sequence[Range], work: NDArray[np.float64]) -> list[Range]:
    """Each span has a fixed cost, so ranges with few rows between them are joined."""
    gaps = [(a, b) for (_, a), (b, _) in pairwise(ranges) if work[b] - work[a] < _ROWS_PER_FILE]
    spans: list[Range] = []
    for start, stop in merge_ranges([*ranges, *gaps]):
        marks = np.linspace(work[start], work[stop], 2 + int((work[stop] - work[start]) // _SPAN_ROWS))
        spans += pairwise(sorted({start, *np.searchsorted(work, marks[1:-1]).tolist(), stop}))
    return spans


def tally(spans: Sequence[Span], folder: Location, totals: NDArray[np.float64], key: str) -> None:
    """Write the spans' tallies, and put their buckets' totals into `totals`. `key` is the store's."""
    threads = share_threads([1] * len(spans))
    tasks = [(_tally, (span, folder, key, n)) for span, n in zip(spans, threads, strict=True)]
    merged = 0
    for span, (buckets, sums, copies) in zip(spans, run_tasks(tasks, "Counting"), strict=True):
        totals[span.start : span.stop] = 0
        totals[buckets] = sums
        merged += copies
    if merged:
        log.info("Merged %s of the posts in the buckets just counted, as copies of others", f"{merged:,}")


def last_readings(last: Span, latest: int, old: LastReadings | None, folder: Location) -> LastReadings | None:
    """Save the running totals before bucket `latest`, where the next update is likely to start.

    `last` is the span that ends the time axis.
    """
    if not (last.cumulative and last.tables):
        return None
    if old and old.name in last.tables and old.before >= latest:
        return old
    readings = LastReadings(fingerprint(last.name, latest), latest)
    list(run_tasks([(_save_readings, (replace(last, stop=latest), readings.name, folder))], "Counting"))
    return readings


def _save_readings(span: Span, name: str, folder: Location) -> None:
    with workspace(folder, 1, tables=list(span.tables)) as space:
        rows = f"FROM (SELECT * {_table_rows(span)}) WHERE count IS NOT NULL"
        space.save(
            f"SELECT max(time) AS time, topic, arg_max(count, time) AS count {rows} GROUP BY topic", name
        )


def _tally(span: Span, folder: Location, key: str, threads: int) -> list[Any]:
    # The totals are written last, so a run that was cut short finds the tallies that it finished.
    if content := (record := folder / f"{span.name}.json").read():
        return list(json.loads(content))
    with workspace(folder, threads, posts=span.posts, tables=list(span.tables)) as space:
        db, cells, totals, copies = space.db, [], [], 0
        if span.posts:
            start, stop, bucket = _bounds(span)
            posts = distinct_posts(db, max(start - span.look_back * span.bin, span.origin), stop, bucket, key)
            cells += _post_cells(db, posts, span)
            db.execute(
                f"""CREATE TEMP TABLE posted AS SELECT bucket, count(*)::DOUBLE AS count FROM ({posts})
                WHERE bucket >= {span.start} GROUP BY ALL"""
            )
            totals.append("FROM posted")
            merged = "count(*) - (SELECT coalesce(sum(count), 0) FROM posted)"
            query = f"SELECT ({merged})::BIGINT FROM posts WHERE time >= {start} AND time < {stop}"
            copies = db.execute(query).fetchall()[0][0]
        if span.tables:
            db.execute(f"CREATE TEMP TABLE counted AS {_table_cells(span)}")
            cells.append("SELECT topic, bucket, count, true AS listed FROM counted")
            totals.append("SELECT bucket, count FROM counted")
        space.save(_combine(cells, span), span.name)
        rows = " UNION ALL ".join(totals) or _NO_CELLS
        query = f"SELECT bucket, {_sum(span)} FROM ({rows}) GROUP BY bucket"
        facts = [*(column.tolist() for column in db.execute(query).fetchnumpy().values()), copies]
    record.write(json.dumps(facts).encode())
    return facts


def _post_cells(db: Database, posts: str, span: Span) -> list[str]:
    if not span.look_back:
        uses = f"SELECT unnest(topics) AS topic, bucket FROM ({posts})"
        counts = "topic, bucket, count(*)::DOUBLE AS count, false AS listed"
        return [f"SELECT {counts} FROM ({uses}) WHERE topic <> '' GROUP BY ALL"]
    batches = db.sql(f"FROM ({posts}) WHERE len(topics) > 0").to_arrow_reader(1 << 17)
    if (cells := count_cells(batches, span.start)) is None:
        return []
    db.register("cells", cells)
    return ["SELECT *, false AS listed FROM cells WHERE topic <> ''"]


def _combine(cells: list[str], span: Span) -> str:
    """SQL for the tally. With a topic's rows together, the stages that follow save more than a sort costs."""
    if span.look_back and cells and not span.tables:
        return cells[0]
    unknown = {
        name: "0::USMALLINT" if name in RECENT_COLUMNS else "'NaN'::FLOAT"
        for name in (AUTHOR_COLUMNS if span.look_back else ())
    }
    if len(cells) == 1 and not unknown:
        return f"FROM ({cells[0]}) ORDER BY topic"
    empty = f"SELECT *{''.join(f', {value} AS {name}' for name, value in unknown.items())} FROM ({_NO_CELLS})"
    authors = "".join(f", coalesce(max({name}), {value}) AS {name}" for name, value in unknown.items())
    return f"""SELECT topic, bucket, sum(count) AS count, bool_or(listed) AS listed{authors}
        FROM ({" UNION ALL BY NAME ".join([empty, *cells])}) GROUP BY ALL ORDER BY topic"""


def _bounds(span: Span) -> tuple[int, int, str]:
    """The span's first second, the one after its last, and SQL for a time's bucket."""
    bucket = f"((time - ({span.origin})) // {span.bin})::INT"
    return span.origin + span.start * span.bin, span.origin + span.stop * span.bin, bucket


def _table_rows(span: Span) -> str:
    """SQL from its FROM on, for ``time, topic, count``. Running totals start before the span."""
    start, stop, _ = _bounds(span)
    nudge, unit = (
        f"{list(values)}[file_index::INT + 1]" for values in zip(*span.tables.values(), strict=True)
    )
    snapped = f"time + {nudge} - (time + {nudge} - ({span.earliest})) % {unit}"
    since = span.earliest if span.cumulative else start
    # The inner bounds let DuckDB skip most of a long file. No stamp moves by more than a day.
    rows = f"""FROM (
            SELECT {snapped} AS time, time AS stamp, topic, count, file_index
            FROM (FROM tables WHERE time BETWEEN {since - DAY} AND {stop + DAY}))
        WHERE time >= {since} AND time < {stop}"""
    if span.overlap == "max" or span.cumulative:
        # Two readings of a running total may be snapped to one time, and must not add up.
        apart = "file_index, stamp" if span.cumulative else "file_index"
        by_file = f"SELECT topic, time, {_sum(span)} AS count {rows} GROUP BY topic, time, {apart}"
        rows = f"FROM (SELECT topic, time, max(count) AS count FROM ({by_file}) GROUP BY ALL)"
    return rows


def _table_cells(span: Span) -> str:
    (start, _, bucket), rows = _bounds(span), _table_rows(span)
    if span.cumulative:
        gain = "greatest(count - lag(count IGNORE NULLS) OVER (PARTITION BY topic ORDER BY time), 0)"
        rows = f"FROM (SELECT topic, time, {gain} AS count {rows}) WHERE time >= {start}"
    return f"SELECT topic, {bucket} AS bucket, coalesce({_sum(span)}, 0) AS count {rows} GROUP BY ALL"


def _sum(span: Span) -> str:
    """Three or more fractions are added as decimals, or the last digit would depend on their order."""
    exact = "CASE WHEN count(*) < 3 THEN sum(count) ELSE sum(count::DECIMAL(38, 18))::DOUBLE END"
    return exact if span.fractional else "sum(count)"

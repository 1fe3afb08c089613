"""Writing a long or wide table of counts as a part."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.tables.bad_rows import BadRows, Check
from firstsight.storage.tables.decimal_marks import DecimalMark, DecimalMarkStats, as_numbers, is_ambiguous
from firstsight.storage.tables.sql import copy_to, identifier, literal
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.text import as_names, name_sql
from firstsight.storage.tables.times import time_sql
from firstsight.storage.trends.dumps.api_answers import IS_EVENT, lost_periods
from firstsight.storage.trends.dumps.layouts import BELOW_ONE, NO_COUNT, CountColumns
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.stored.parts import DumpSummary, save_batches, seconds_sql, sift_parsed
from firstsight.storage.trends.stored.steps import find_step

log = logging.getLogger(__name__)

MAX_COUNT = 2**53  # doubles hold whole numbers exactly up to here

_ABSENT = pa.array(NO_COUNT)
_SUM = r"(?i)^(totals?|grand.total|sum|all)$"
_CELLS_AT_ONCE = 1 << 18  # a few MB for each batch; a judgement


def write_counts(
    table: Table, layout: CountColumns, reading: ReadOptions, bad: BadRows, path: Path
) -> DumpSummary:
    gaps: Sequence[Sequence[int]] = ()
    if IS_EVENT in table.types:
        gaps = lost_periods(table.db, _select(table, layout, reading, f"{identifier(IS_EVENT)} AS event"))
        # They leave the table itself, because repeated hours and bad cells are known by their rows' numbers.
        table.keep_rows(f"NOT {identifier(IS_EVENT)}")
    cells = _CountParser(table, layout, reading)
    cells.save(parsed := table.scratch / "parsed")
    checks = [
        Check("topic = ''", [layout.topic or ""], "is not a topic"),
        Check("isnan(count)", layout.counts, "is not a number"),
        Check("count < 0", layout.counts, "is negative, which a count cannot be"),
        Check(f"count >= {MAX_COUNT}", layout.counts, "is not below the limit of 2^53"),
    ]
    query = whole = "FROM parsed"
    if is_good := sift_parsed(table, parsed, layout.time, bad, checks):
        query = f"FROM parsed WHERE {is_good}"
    if sums := _find_total(table, query, cells.sums):
        log.warning("%s: left out %s, which is the sum of the other topics", table.file, literal(sums))
        query = f"FROM ({query}) WHERE topic <> {literal(sums)}"
    if reading.cumulative and not layout.has_others:  # a reading that comes twice is still one
        query = f"SELECT time, topic, max(count) AS count FROM ({query}) GROUP BY ALL ORDER BY time"
    if query != whole:
        copy_to(table.db, f"SELECT time, topic, count FROM ({query})", path)
    else:
        path.hardlink_to(parsed)
    return replace(_summarise(table, path, layout.names[0] if layout.named_by_file else None), gaps=gaps)


def _select(table: Table, layout: CountColumns, reading: ReadOptions, columns: str) -> str:
    """SQL for each row's ``time, topic`` and these `columns`."""
    topic = table.text(layout.topic) if layout.topic else "NULL"
    time = time_sql(table, layout.time, reading.clock, name_sql(topic) if layout.topic else "0")
    return f"SELECT {seconds_sql(time)} AS time, {topic} AS topic, {columns} FROM rows"


class _CountParser:
    """Turns each of a table's counts into a row of time, topic and count, with NaN for a bad count.

    `sums` collects the topics with a name such as Total, which may be the sum of the others.
    """

    def __init__(self, table: Table, layout: CountColumns, reading: ReadOptions) -> None:
        self._table, self._layout, self._decimal = table, layout, reading.decimal
        self._is_text = any(table.types[name] == "VARCHAR" for name in layout.counts)
        self._names = as_names(pa.array(layout.names, pa.string()))
        self.sums: set[str] = set()
        kind = "VARCHAR" if self._is_text else "DOUBLE"
        cells = [f"try_cast({identifier(name)} AS {kind})" for name in layout.counts]
        self._query = _select(table, layout, reading, ", ".join(cells))

    def save(self, path: Path) -> None:
        """Parse with a decimal point, and again if the whole file shows that it has decimal commas."""
        stats = DecimalMarkStats()
        self._save(path, self._decimal or "point", None if self._decimal else stats)
        if (decimal := stats.decide(None if self._table.has_semicolons else "point")) is None:
            raise self._ambiguity_error()
        if decimal == "comma":
            self._save(path, decimal, None)

    def _save(self, path: Path, decimal: DecimalMark, stats: DecimalMarkStats | None) -> None:
        def parsed() -> Iterator[pa.RecordBatch]:
            for time, topic, written in self._unparsed():
                if stats and self._is_text:
                    stats.add(written)
                yield pa.record_batch({"time": time, "topic": topic, "count": self._counts(written, decimal)})

        save_batches(parsed(), path, ["topic", "count"])

    def _unparsed(self) -> Iterator[tuple[Any, Any, Any]]:
        width = len(self._layout.counts)
        for batch in self._table.batches(max(_CELLS_AT_ONCE // width, 256), self._query):
            time, topic, *columns = batch.columns
            if self._layout.topic:
                coded = topic.fill_null("").dictionary_encode()
                codes, names, written = coded.indices, as_names(coded.dictionary), columns[0]
            else:
                rows, codes = np.divmod(np.arange(len(batch) * width, dtype=np.int32), width)
                time, names = time.take(rows), self._names
                written = pa.concat_arrays(columns).take(codes * len(batch) + rows)
            self.sums.update(names.filter(pc.match_substring_regex(names, _SUM)).to_pylist())
            distinct = names.dictionary_encode()
            yield (
                time,
                pa.DictionaryArray.from_arrays(distinct.indices.take(codes), distinct.dictionary),
                written,
            )

    def _counts(self, written: pa.Array, decimal: DecimalMark) -> Any:
        counts = as_numbers(written, decimal) if self._is_text else written
        if not (unread := counts.is_null(nan_is_null=True)).true_count:
            return counts
        counts = counts.fill_null(np.nan)
        if self._is_text:
            words = pc.ascii_lower(pc.utf8_trim_whitespace(written.fill_null("")))
            counts = pc.if_else(pc.match_substring_regex(words, f"^{BELOW_ONE}$"), 0.5, counts)
            unread = pc.is_in(words, _ABSENT)
        # A pivot leaves cells empty where there were no rows.
        return pc.if_else(unread, None, counts) if self._layout.is_pivot else counts

    def _ambiguity_error(self) -> InputError:
        before = 0
        for _, _, written in self._unparsed():
            if (at := pc.index(is_ambiguous(written), True).as_py()) >= 0:
                break
            before += len(written)
        row, column = divmod(before + at, len(self._layout.counts))
        return InputError(
            f'{self._table.place(row)}: "{written[at]}" in "{self._layout.counts[column]}" may have a '
            "decimal mark or one between thousands: pass --decimal point or --decimal comma"
        )


def _find_total(table: Table, cells: str, suspects: set[str]) -> str | None:
    """The suspect, if any, that is the sum of several other topics at every time, as in a pivot table."""
    for topic in sorted(suspects):
        own = f"topic = {literal(topic)}"
        query = f"""SELECT bool_and(abs(whole - 2 * own) <= 1e-6 * whole) AND max(own) > 0 AND max(others) > 1
            FROM (SELECT coalesce(sum(count), 0) AS whole, coalesce(sum(count) FILTER ({own}), 0) AS own,
                count_if(NOT {own}) AS others FROM ({cells}) GROUP BY time)"""
        if table.db.execute(query).fetchall()[0][0]:
            return topic
    return None


def _summarise(table: Table, path: Path, topic_of_file: str | None) -> DumpSummary:
    db, cells = table.db, f"read_parquet({literal(path)})"

    def stamps(where: str = "true") -> NDArray[np.int64]:
        query = f"SELECT DISTINCT time FROM {cells} WHERE {where} ORDER BY time"
        return np.asarray(db.execute(query).fetchnumpy()["time"], np.int64)

    if not len(times := stamps()):
        return DumpSummary("counts", 0, 0, 0, topic=topic_of_file)
    by_topic = f"SELECT topic, count(*) AS n, bool_or(count <> floor(count)) AS f FROM {cells} GROUP BY topic"
    query = f"SELECT first(topic ORDER BY -n, topic), sum(n)::BIGINT, bool_or(f) FROM ({by_topic})"
    busiest, rows, fractional = db.execute(query).fetchall()[0]
    step = find_step(times, stamps(f"topic = {literal(busiest)}"))
    first, last = int(times[0]), int(times[-1])
    return DumpSummary(
        "counts", rows, first, last, step=step, fractional=bool(fractional), topic=topic_of_file
    )

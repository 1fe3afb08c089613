"""Reading a dump of posts or counts into a part, the Parquet file that ingest keeps in its place."""

from dataclasses import replace

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import publish
from firstsight.storage.tables.bad_rows import BadRows
from firstsight.storage.tables.sql import literal
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.tables.times import unsettled_pass
from firstsight.storage.trends.dumps.api_answers import IS_EVENT
from firstsight.storage.trends.dumps.count_parts import write_counts
from firstsight.storage.trends.dumps.layouts import CountColumns, PostColumns, recognise
from firstsight.storage.trends.dumps.post_parts import write_posts
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.onsets import HEADER_WORDS
from firstsight.storage.trends.stored.parts import DumpSummary
from firstsight.storage.trends.stored.stretches import find_stretches


def write_part(
    file: Location,
    target: Location,
    reading: ReadOptions,
    aside: Location | None,
    threads: int,
    with_text: bool = False,
) -> DumpSummary:
    """Read a dump. Its bad rows are listed in `aside`, perhaps `with_text`, or else refused."""
    # `work` runs again only after unreadable text, which is found before any row is set aside.
    bad = BadRows(file, aside is not None, with_text)

    def work(table: Table) -> DumpSummary:
        is_empty = not (table.long_document or table.rows.limit(1).fetchall())
        if is_empty and (bad.count or (table.dialect and len(table.columns) < 2)):
            raise InputError(f"{file} has no rows that can be read: fetch it again, or leave it out")
        layout, path = recognise(table, reading), table.scratch / "part"
        if layout is None or is_empty or (IS_EVENT in table.types and not table.rows.limit(1).fetchall()):
            return DumpSummary(
                "counts" if isinstance(layout, CountColumns) else "posts", 0, 0, 0
            )  # a quiet period
        if isinstance(layout, PostColumns):
            part = write_posts(table, layout, reading, bad, path)
        else:
            part = write_counts(table, layout, reading, bad, path)
        if not part.rows and bad.count:
            raise InputError(f"{file}: every row is bad. Run without --set-aside to see why")
        stretches = find_stretches(
            table.db, f"read_parquet({literal(path)})", part.kind == "counts", part.step
        )
        publish(path, target)
        return replace(part, stretches=stretches, repeat=unsettled_pass(table))

    part = scan_table(
        file,
        work,
        threads=threads,
        header=not reading.no_header,
        header_words=HEADER_WORDS,
        set_aside=bad.unreadable,
        encoding=reading.encoding,
        is_verified=True,  # by the pass that took its digest
    )
    if aside and bad.count:
        aside.write(bad.content())
    return replace(part, set_aside=bad.count, encoding=reading.encoding)

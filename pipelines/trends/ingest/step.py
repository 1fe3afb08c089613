"""Dumps of posts or counts into the counts store: files become parts, parts tallies, and tallies blocks."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xarray as xr

from firstsight.pipelines.runtime.blocks import write
from firstsight.pipelines.runtime.cluster import check_visible, use_cluster
from firstsight.pipelines.runtime.intake import Intake, Listing, take_in, warn_of
from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.trends.ingest.autumn import SECOND_PASS, settle_passes
from firstsight.pipelines.trends.ingest.axis import TimeAxis, build_axis
from firstsight.pipelines.trends.ingest.choices import Choices, choose_retention, merge_settings
from firstsight.pipelines.trends.ingest.counting.blocks import (
    active_rows,
    block_shape,
    dense_blocks,
    merge_tallies,
    move_blocks,
)
from firstsight.pipelines.trends.ingest.counting.rows import assign_rows, move_pending, write_topics
from firstsight.pipelines.trends.ingest.counting.state import IngestState
from firstsight.pipelines.trends.ingest.counting.tallies import cut_spans, last_readings, source_ranges, tally
from firstsight.pipelines.trends.ingest.dumps import (
    TrendReader,
    check_set_aside,
    describe_bad_rows,
    with_stretches,
    write_set_aside,
)
from firstsight.pipelines.trends.ingest.report import report, report_drop
from firstsight.pipelines.trends.ingest.retention import Retention, set_apart
from firstsight.pipelines.trends.ingest.sources import Source, as_source, format_time, place_sources
from firstsight.pipelines.trends.ingest.workspace import read_parquet, write_parquet
from firstsight.pipelines.trends.settings import TrendIngestSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.trends import AUTHOR_SPANS, COUNTS
from firstsight.storage.store.dropped import DroppedDumps
from firstsight.storage.store.manifest import Dump, Manifest, Problem, mark_new, refuse_loss, sweep_parts
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Plan
from firstsight.storage.trends.stored.cells import AUTHOR_TYPES
from firstsight.storage.trends.stored.hashing import store_key

_MIN_HASHTAG_POSTS = 5  # a judgement: most hashtags are used once or twice, and would only fill the store


def ingest(sources: PathLike | Iterable[PathLike], out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Count posts, or read count tables, into a store.

    Args:
        sources: Files, folders, globs or URLs. Only those that are new to the store, or changed, are read.
        out: The store to write or update. Without it, a temporary one lasts until Python exits.
        options: The fields of `TrendIngestSettings`.

    Returns:
        ``count(topic, time)``, ``covered(time)`` and ``total(time)``, read lazily from the store.
    """
    settings = TrendIngestSettings.parse(options)
    return ingest_files(Listing.of(sources, settings.keep_going), out, settings)


def ingest_files(listing: Listing, out: PathLike | None, settings: TrendIngestSettings) -> xr.Dataset:
    """As `ingest`, for files that have been found already."""
    aside = Location.of(settings.set_aside) if settings.set_aside else None
    watchlist = Location.of(settings.watchlist) if settings.watchlist else None
    listing = listing.without(lambda file: file in (aside, watchlist))
    if aside:
        check_set_aside(aside)
    if out is None:
        out = tempfile.mkdtemp(prefix="firstsight-counts-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    with use_cluster(settings), open_output(out, COUNTS, settings.overwrite) as output:
        check_visible(output)
        choices, old = merge_settings(settings, output), Manifest.of(output, Dump)
        before, earlier = set(output.parts.children()), choose_retention(settings, output)
        try:
            intake, dropped = _take_in(listing, old, output, choices, earlier, settings)
            sources, strays = place_sources(intake.counted, choices.bin)
            if (retention := earlier.advanced(sources, intake.counted, choices.bin)) != earlier:
                if retention.is_shortened and not settings.allow_loss:
                    retention.refuse_loss(intake.dumps, output.store)
                intake = replace(intake, dumps=retention.drop(intake.dumps, output.parts))
                sources, strays = place_sources(intake.counted, choices.bin)
            if not sources:
                files = format_list([str(dump.file) for dump in intake.dumps])
                raise InputError(f"no posts or counts are in {files or 'the sources'}")
            problems = [*intake.problems, *([] if aside else _bad_rows(intake, output.parts)), *strays]
            dumps, dropped = set_apart(intake.dumps, dropped)
            records = Manifest(dumps, mark_new(problems, old.problems)).as_records()
            if retention.since is not None:
                records |= (dropped if retention == earlier else dropped.still_there()).as_records()
            plan, state = _plan(output, settle_passes(sources), choices, retention)
        except InputError:
            sweep_parts(output, before)
            raise
        # `merge_settings` has checked the settings.
        plan = replace(plan, records={**plan.records, **records})
        counts = write(replace(output, overwrite=True), plan, "Writing")
        if aside:
            write_set_aside(aside, [as_source(dump) for dump in intake.counted], output.parts)
        parts = {dump.facts["name"] + end for dump in dumps for end in ("", SECOND_PASS)}
        sweep_parts(output, state.files() | parts)
    kept = {dump.file for dump in dumps if not dump.is_copy}.difference(listing.files)
    report(output.store, counts, [as_source(dump) for dump in intake.new], kept, aside)
    if retention != earlier:
        report_drop(counts)
    warn_of(problems)
    return counts


def _take_in(
    listing: Listing,
    old: Manifest[Dump],
    output: Output,
    choices: Choices,
    retention: Retention,
    settings: TrendIngestSettings,
) -> tuple[Intake, DroppedDumps]:
    """Read the new files, or all of them if the store starts afresh or is to read them in another way.

    Also gives the dumps that were left unread, as earlier runs have dropped their rows.
    """
    reading = choices.read_options(settings.encoding, store_key(output.store))
    sets_aside = bool(settings.set_aside) or settings.keep_going
    reader = TrendReader(output.parts, reading, sets_aside, choices.bin, retention, bool(settings.set_aside))
    # An older store lists its dropped dumps in the manifest.
    dumps, dropped = set_apart(
        old.files, DroppedDumps() if retention.since is None else DroppedDumps.of(output)
    )
    if choices.reads_again:
        listing = listing.with_files_of(old, dropped.stamps if choices.outdates_parts else ())
    if afresh := settings.overwrite or choices.outdates_parts:
        dropped = DroppedDumps()
    old = replace(old, files=[] if afresh and settings.allow_loss else with_stretches(dumps, output.parts))
    intake = take_in(listing, old, reader, settings.keep_going, choices.reads_again, afresh, dropped)
    lost = [dump for dump in intake.lost if dump.facts["part"]["rows"]]
    if parts := [as_source(dump).part for dump in lost]:
        first, last = format_time(min(p.first for p in parts)), format_time(max(p.last for p in parts))
        refuse_loss(output.store, lost, f"{sum(p.rows for p in parts):,} rows dated {first} to {last}")
    return intake, dropped


def _bad_rows(intake: Intake, folder: Location) -> list[Problem]:
    """The rows that this run left out, with no file to list them in."""
    sources = [as_source(dump) for dump in intake.new]
    return [
        Problem(str(s.file), "bad rows", describe_bad_rows(s, folder)) for s in sources if s.part.set_aside
    ]


def _plan(
    output: Output, sources: Sequence[Source], choices: Choices, retention: Retention
) -> tuple[Plan, IngestState]:
    """The store that holds these dumps."""
    chosen, hints = choices.settings, choices.hints
    axis = build_axis(sources, choices.bin, retention.since)
    has_hashtags = any(source.part.kind in ("hashtags", "words") for source in sources)
    min_count = chosen["min_count"] or (_MIN_HASHTAG_POSTS if has_hashtags else 1)
    settings = {**chosen, "bin": format_duration(timedelta(seconds=axis.bin)), "min_count": min_count}
    fractional, folder = any(source.part.fractional for source in sources), output.parts

    authored = any(source.part.authored for source in sources)
    state = IngestState() if choices.changed else IngestState.read(output)
    rules, listed = (axis.bin, fractional, *["authors"] * authored), list(chosen["watchlist"] or [])
    basis = fingerprint(axis.origin, *rules)
    if retention.since is not None and state.origin < axis.origin:
        since, offset = divmod(axis.origin - state.origin, axis.bin)
        is_alike = state.basis == fingerprint(state.origin, *rules) and not offset
        state = (
            replace(_drop_buckets(state, since, listed, folder), basis=basis) if is_alike else IngestState()
        )
    # A part may have rows past the end of an axis that has become shorter, and they must not be counted.
    if state.basis != basis or any(stop > axis.size for _, stop in state.sources.values()):
        name = state.topics or write_topics(pa.array(listed, "string"), fingerprint("topics", listed), folder)
        state = IngestState(basis, topics=name)
    state = _update_counts(state, sources, axis, settings | {"hash_key": store_key(output.store)}, folder)

    state = replace(state, origin=axis.origin)

    topics = read_parquet(folder, state.topics)["topic"].to_numpy()
    total = read_parquet(folder, state.totals)["total"].to_numpy()
    total = total if fractional else total.astype(np.int64)
    is_large = any(cells.peak >= 2**31 for cells in state.blocks.values())
    dtype = np.float64 if fractional else np.int64 if is_large else np.int32
    values = {"topic": topics, "time": axis.times(), "covered": axis.covered(sources), "total": total}
    values |= {"span": np.array(AUTHOR_SPANS)} if authored else {}
    frame = COUNTS.dataset(values, bin_seconds=axis.bin, bin_is_guess=axis.is_guess, hints=dict(hints))
    frame = frame.assign_attrs(retention.attrs)
    grid, blocks = dense_blocks(state.blocks, len(topics), axis.size, folder)
    types = {"count": dtype} | (AUTHOR_TYPES if authored else {})
    return Plan(COUNTS, settings, frame, grid, types, blocks, records=state.as_records()), state


def _drop_buckets(old: IngestState, since: int, listed: Sequence[str], folder: Location) -> IngestState:
    """The state from bucket `since` on, without the topics that have no post there and are not `listed`."""
    names = read_parquet(folder, old.topics)["topic"]
    watched = np.flatnonzero(pc.is_in(names, pa.array(listed, names.type)))
    rows = np.union1d(active_rows(old.blocks, len(names), since, folder), watched)
    write_parquet(folder, totals := fingerprint(old.totals, since), read_parquet(folder, old.totals)[since:])
    return IngestState(
        # Parts that have gone still bear on the first bucket, so it is counted again.
        sources={key: (max(a - since, 0), max(b - since, 1)) for key, (a, b) in old.sources.items()},
        topics=write_topics(names.take(rows), fingerprint(old.topics, rows), folder),
        totals=totals,
        waiting=move_pending(old, since, folder),
        blocks=move_blocks(old.blocks, block_shape(len(names)), block_shape(len(rows)), rows, since, folder),
    )


def _update_counts(
    old: IngestState, sources: Sequence[Source], axis: TimeAxis, settings: Mapping[str, Any], folder: Location
) -> IngestState:
    """Count again the buckets in which `sources` differ from those of the `old` state."""
    spans = cut_spans(sources, old, axis, settings["overlap"], settings["cumulative"])
    if not spans:
        return old
    totals = np.zeros(axis.size)
    if old.totals:
        before = read_parquet(folder, old.totals)["total"].to_numpy()[: axis.size]
        totals[: len(before)] = before
    tally(spans, folder, totals, settings["hash_key"])
    rows = assign_rows(old, spans, folder, settings["min_count"])
    blocks, held = old.blocks, len(read_parquet(folder, old.topics, ["row"]))
    if block_shape(held) != block_shape(rows.size):
        blocks = move_blocks(blocks, block_shape(held), block_shape(rows.size), np.arange(held), 0, folder)
    write_parquet(folder, name := fingerprint(totals), pa.table({"total": totals}))
    blocks = merge_tallies(blocks, spans, rows, folder)
    ranges = source_ranges(sources, axis)
    readings = last_readings(spans[-1], max(start for start, _ in ranges.values()), old.readings, folder)
    return IngestState(old.basis, ranges, rows.topics, name, rows.waiting, blocks, readings)

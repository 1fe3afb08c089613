"""Dumps of posts or counts into the counts store: files become parts, parts tallies, and tallies blocks."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pyarrow as pa
import xarray as xr

from firstsight.pipelines.runtime.blocks import write
from firstsight.pipelines.runtime.cluster import check_visible, use_cluster
from firstsight.pipelines.runtime.settings import format_duration, parse_duration
from firstsight.pipelines.trends.ingest.axis import TimeAxis, build_axis
from firstsight.pipelines.trends.ingest.blocks import block_shape, dense_blocks, merge_tallies
from firstsight.pipelines.trends.ingest.dumps import (
    Source,
    as_source,
    check_set_aside,
    distinct_sources,
    match_compressed,
    read_dumps,
    write_set_aside,
)
from firstsight.pipelines.trends.ingest.report import report
from firstsight.pipelines.trends.ingest.rows import assign_rows, write_topics
from firstsight.pipelines.trends.ingest.state import IngestState
from firstsight.pipelines.trends.ingest.tallies import cut_spans, last_readings, source_ranges, tally
from firstsight.pipelines.trends.ingest.workspace import read_parquet, write_parquet
from firstsight.pipelines.trends.settings import TrendIngestSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas.trends import AUTHOR_SPANS, COUNTS
from firstsight.storage.store.manifest import Dump, as_records, known_dumps, sweep_parts, unread
from firstsight.storage.store.outputs import Output, open_output
from firstsight.storage.store.plans import Plan
from firstsight.storage.tables.times import TimeOptions
from firstsight.storage.trends.cells import AUTHOR_TYPES
from firstsight.storage.trends.hashing import store_key
from firstsight.storage.trends.layouts import ReadOptions
from firstsight.storage.trends.topics import read_watchlist

_MIN_HASHTAG_POSTS = 5  # a judgement: most hashtags are used once or twice, and would only fill the store
# These only settle what a file leaves open, so they may first be given when a later file needs them.
_HINTS = ("date_order", "decimal")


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
    return ingest_files(find_files(sources), out, settings)


def ingest_files(files: list[Location], out: PathLike | None, settings: TrendIngestSettings) -> xr.Dataset:
    """As `ingest`, for files that have been found already."""
    aside = Location.of(settings.set_aside) if settings.set_aside else None
    watchlist = Location.of(settings.watchlist) if settings.watchlist else None
    files = [file for file in files if file not in (aside, watchlist)]
    if aside:
        check_set_aside(aside)
    if out is None:
        out = tempfile.mkdtemp(prefix="firstsight-counts-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    with use_cluster(settings), open_output(out, COUNTS, settings.overwrite) as output:
        check_visible(output)
        chosen, hints = _merge_settings(settings, output)
        key = store_key(output.store)
        reading = _read_options(chosen | {"encoding": settings.encoding, "hash_key": key}, hints)
        known, before = known_dumps(output), set(output.parts.children())
        try:
            new = read_dumps(unread(files, known), output.parts, reading, aside is not None)
            dumps = match_compressed(known | new, new, files)
            plan, state = _plan(output, dumps, chosen, hints)
        except InputError:
            sweep_parts(output, before)
            raise
        # `_merge_settings` has checked the settings. Only a bucket size that was a guess can differ now.
        counts = write(replace(output, overwrite=True), plan, "Writing")
        if aside:
            write_set_aside(aside, distinct_sources(dumps), output.parts)
        sweep_parts(output, {*state.files(), *(dump.facts["name"] for dump in dumps.values())})
    report(output.store, counts, [as_source(*item) for item in new.items()], dumps.keys() - files, aside)
    return counts


def _merge_settings(settings: TrendIngestSettings, output: Output) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings and hints that the user gave, over those of the store, over the defaults."""
    values = settings.recorded()
    del values["set_aside"], values["encoding"]
    if settings.watchlist:
        values["watchlist"] = list(read_watchlist(Location.of(settings.watchlist)))
    hints = {name: value for name in _HINTS if (value := values.pop(name))}
    if output.attrs is None or output.overwrite:
        return values, hints
    given = {name: values[name] for name in settings.model_fields_set if values.get(name) is not None}
    if "topics" not in output.attrs["settings"] and given.get("topics") == "hashtags":
        del given["topics"]  # format version 1 knows no other
    free = {"bin": given.pop("bin", None)} if output.attrs.get("bin_is_guess") else {}
    output.check_settings(chosen := output.attrs["settings"] | given)
    for name, old in output.attrs.get("hints", {}).items():
        if hints.setdefault(name, old) != old:
            raise InputError(
                f"{output.store} was made with --{name.replace('_', '-')} {old}: "
                "pass --overwrite to replace it, or choose another --out"
            )
    return chosen | free, hints


def _read_options(chosen: Mapping[str, Any], hints: Mapping[str, Any]) -> ReadOptions:
    shared = {field.name: chosen[field.name] for field in fields(ReadOptions) if field.name in chosen}
    clock = TimeOptions(chosen["timezone"], hints.get("date_order"))
    return ReadOptions(**shared, clock=clock, decimal=hints.get("decimal"))


def _plan(
    output: Output, dumps: Mapping[Location, Dump], chosen: Mapping[str, Any], hints: Mapping[str, str]
) -> tuple[Plan, IngestState]:
    """The store that holds these dumps."""
    if not (sources := distinct_sources(dumps)):
        raise InputError(
            f"no posts or counts are in {format_list([str(file) for file in dumps]) or 'the sources'}"
        )
    axis = build_axis(sources, parse_duration(chosen["bin"]) if chosen["bin"] else None)
    has_hashtags = any(source.part.kind in ("hashtags", "words") for source in sources)
    min_count = chosen["min_count"] or (_MIN_HASHTAG_POSTS if has_hashtags else 1)
    settings = {**chosen, "bin": format_duration(timedelta(seconds=axis.bin)), "min_count": min_count}
    fractional, folder = any(source.part.fractional for source in sources), output.parts

    authored = any(source.part.authored for source in sources)
    state = IngestState.read(output)
    basis = fingerprint(axis.origin, axis.bin, fractional, *["authors"] * authored)
    if state.basis != basis:
        listed = list(chosen["watchlist"] or [])
        name = state.topics or write_topics(pa.array(listed, "string"), fingerprint("topics", listed), folder)
        state = IngestState(basis, topics=name)
    state = _update_counts(state, sources, axis, settings | {"hash_key": store_key(output.store)}, folder)

    topics = read_parquet(folder, state.topics)["topic"].to_numpy()
    total = read_parquet(folder, state.totals)["total"].to_numpy()
    total = total if fractional else total.astype(np.int64)
    is_large = any(cells.peak >= 2**31 for cells in state.blocks.values())
    dtype = np.float64 if fractional else np.int64 if is_large else np.int32
    values = {"topic": topics, "time": axis.times(), "covered": axis.covered(sources), "total": total}
    values |= {"span": np.array(AUTHOR_SPANS)} if authored else {}
    frame = COUNTS.dataset(values, bin_seconds=axis.bin, bin_is_guess=axis.is_guess, hints=dict(hints))
    grid, blocks = dense_blocks(state.blocks, len(topics), axis.size, folder, dtype)
    records = as_records(dumps) | state.as_records()
    types = {"count": dtype} | (AUTHOR_TYPES if authored else {})
    return Plan(COUNTS, settings, frame, grid, types, blocks, records=records), state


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
    if old.blocks and block_shape(rows.size) != block_shape(len(read_parquet(folder, old.topics))):
        return _update_counts(IngestState(old.basis, topics=rows.topics), sources, axis, settings, folder)
    write_parquet(folder, name := fingerprint(totals), pa.table({"total": totals}))
    blocks = merge_tallies(old.blocks, spans, rows, folder)
    ranges = source_ranges(sources, axis)
    readings = last_readings(spans[-1], max(start for start, _ in ranges.values()), old.readings, folder)
    return IngestState(old.basis, ranges, rows.topics, name, rows.waiting, blocks, readings)

"""Dumps of posts or counts into the counts store: files become parts, parts tallies, and tallies blocks."""

import atexit
import json
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import fields
from datetime import timedelta
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.blocks import write
from firstsight.pipelines.cluster import check_visible, use_cluster
from firstsight.pipelines.settings import format_duration, parse_duration
from firstsight.pipelines.trends.ingest_axis import lay_axis
from firstsight.pipelines.trends.ingest_blocks import count_blocks, count_grid, survey
from firstsight.pipelines.trends.ingest_dumps import (
    as_source,
    check_set_aside,
    distinct_sources,
    read_dumps,
    write_set_aside,
)
from firstsight.pipelines.trends.ingest_report import report
from firstsight.pipelines.trends.ingest_settings import IngestSettings
from firstsight.pipelines.trends.ingest_tallies import cut_spans, tally
from firstsight.storage.dumps import Dump, as_records, known_dumps, sweep_parts, unread
from firstsight.storage.errors import InputError, some
from firstsight.storage.inputs import open_store
from firstsight.storage.layouts import Reading
from firstsight.storage.locations import Location, PathLike, find_files
from firstsight.storage.outputs import Output, open_output
from firstsight.storage.plans import Plan
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.times import Clock
from firstsight.storage.topics import read_watchlist

_MIN_HASHTAG_POSTS = 5
_TALLIES = "tallies.json"
# These only settle what a file leaves open, so they may first be given when a later file needs them.
_HINTS = ("date_order", "decimal")


def ingest(sources: PathLike | Iterable[PathLike], out: PathLike | None = None, **options: Any) -> xr.Dataset:
    """Count posts, or read count tables, into a store.

    Args:
        sources: Files, folders, globs or URLs. Only those that are new to the store, or changed, are read.
        out: The store to write or update. Without it, a temporary one lasts until Python exits.
        options: The fields of `IngestSettings`.

    Returns:
        ``count(topic, time)``, ``covered(time)`` and ``total(time)``, read lazily from the store.
    """
    settings = IngestSettings.parse(options)
    aside = Location.of(settings.set_aside) if settings.set_aside else None
    watchlist = Location.of(settings.watchlist) if settings.watchlist else None
    files = [file for file in find_files(sources) if file not in (aside, watchlist)]
    if aside:
        check_set_aside(aside)
    if out is None:
        out = tempfile.mkdtemp(prefix="firstsight-counts-")
        atexit.register(shutil.rmtree, out, ignore_errors=True)
    with use_cluster(settings), open_output(out, COUNTS, settings.overwrite) as output:
        check_visible(output.lease.file, output.store)
        chosen, hints = _choose(settings, output)
        known, before = known_dumps(output), set(output.parts.children())
        try:
            new = read_dumps(unread(files, known), output.parts, _reading(chosen, hints), aside is not None)
            dumps = known | new
            plan, tallies = _plan(output, dumps, chosen, hints)
        except InputError:
            sweep_parts(output, before)
            raise
        counts = write(output, plan, "Writing")
        if aside:
            write_set_aside(aside, distinct_sources(dumps), output.parts)
        needed = {*tallies, *(dump.facts["name"] for dump in dumps.values())}
        sweep_parts(
            output, {f"{name}.{end}" for name in needed for end in ("parquet", "json", "summary", "bad")}
        )
    report(output.store, counts, [as_source(*item) for item in new.items()], dumps.keys() - files, aside)
    return counts


def _choose(settings: IngestSettings, output: Output) -> tuple[dict[str, Any], dict[str, str]]:
    """The settings and hints that the user gave, over those of the store, over the defaults."""
    values = settings.recorded()
    del values["set_aside"]
    if settings.watchlist:
        values["watchlist"] = list(read_watchlist(Location.of(settings.watchlist)))
    hints = {name: value for name in _HINTS if (value := values.pop(name))}
    if output.attrs is None or output.overwrite:
        return values, hints
    given = {name: values[name] for name in settings.model_fields_set if values.get(name) is not None}
    output.check_settings(chosen := output.attrs["settings"] | given)
    for name, old in output.attrs.get("hints", {}).items():
        if hints.setdefault(name, old) != old:
            raise InputError(
                f"{output.store} was made with --{name.replace('_', '-')} {old}: "
                "pass --overwrite to replace it, or choose another --out"
            )
    return chosen, hints


def _reading(chosen: Mapping[str, Any], hints: Mapping[str, Any]) -> Reading:
    shared = {field.name: chosen[field.name] for field in fields(Reading) if field.name in chosen}
    clock = Clock(chosen["timezone"], hints.get("date_order"))
    return Reading(**shared, clock=clock, decimal=hints.get("decimal"))


def _plan(
    output: Output, dumps: Mapping[Location, Dump], chosen: Mapping[str, Any], hints: Mapping[str, str]
) -> tuple[Plan, list[str]]:
    """The store that holds these dumps, and the names of its tallies."""
    if not (sources := distinct_sources(dumps)):
        raise InputError(f"no posts or counts are in {some([str(file) for file in dumps]) or 'the sources'}")
    axis = lay_axis(sources, parse_duration(chosen["bin"]) if chosen["bin"] else None)
    has_hashtags = any(source.part.kind == "hashtags" for source in sources)
    min_count = chosen["min_count"] or (_MIN_HASHTAG_POSTS if has_hashtags else 1)

    spans = cut_spans(sources, axis, chosen["overlap"], chosen["cumulative"])
    tallies = tally(spans, output.parts, json.loads(output.record(_TALLIES) or "{}"))
    is_update = output.attrs is not None and not output.overwrite
    kept = open_store(output.store, lazy=False)["topic"].values.tolist() if is_update else chosen["watchlist"]
    topics, digests = survey(spans, output.parts, kept or [], min_count)

    fractional = any(source.part.fractional for source in sources)
    total = np.zeros(axis.size, np.float64 if fractional else np.int64)
    for facts in tallies.values():
        total[facts["buckets"]] = facts["totals"]
    is_large = max(facts["peak"] for facts in tallies.values()) >= 2**31
    dtype = np.float64 if fractional else np.int64 if is_large else np.int32
    values = {"topic": np.array(topics, object), "time": axis.times(), "covered": axis.covered(sources)}
    grid = count_grid(len(topics), axis.size)
    plan = Plan(
        COUNTS,
        {**chosen, "bin": format_duration(timedelta(seconds=axis.bin)), "min_count": min_count},
        COUNTS.dataset(values | {"total": total}, bin_seconds=axis.bin, hints=dict(hints)),
        grid,
        {"count": dtype},
        count_blocks(grid, topics, digests, spans, output.parts, dtype),
        records=as_records(dumps) | {_TALLIES: json.dumps(tallies).encode()},
    )
    return plan, list(tallies)

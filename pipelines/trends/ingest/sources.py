"""The dumps that count, each with the times in which it does."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import pairwise
from typing import Any

import numpy as np

from firstsight.pipelines.trends.ingest.strays import MAX_GAP, MAX_GAP_YEARS, MIN_GAP, main_range
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.store.manifest import Dump, Problem
from firstsight.storage.trends.stored.parts import DumpSummary
from firstsight.storage.trends.stored.steps import Step
from firstsight.storage.trends.stored.stretches import Stretch


@dataclass(frozen=True)
class Source:
    """A dump that has been read. Its files in the store's folder of parts start with `name`."""

    file: Location
    name: str
    part: DumpSummary


def as_source(dump: Dump) -> Source:
    return Source(dump.file, dump.facts["name"], as_summary(dump.facts))


def as_summary(facts: Mapping[str, Any]) -> DumpSummary:
    return DumpSummary(**facts["part"] | {"step": Step(**facts["part"]["step"])})


def place_sources(dumps: Sequence[Dump], size: timedelta | None) -> tuple[list[Source], list[Problem]]:
    """The dumps that have rows, without their stray times, in an order that does not depend on arrival.

    `size` is that of a bucket, if it is known. The problems tell of the stray times.
    """
    if not (dumps := [dump for dump in dumps if dump.facts["part"]["rows"]]):
        return [], []
    sources = list(map(as_source, sorted(dumps, key=lambda d: (d.digest, d.facts["part"]["topic"] or ""))))
    stretches = [(first, last, weight) for s in sources for first, last, weight in s.part.stretches]
    min_gap = max(MIN_GAP, 2 * int(size.total_seconds()) if size else 0)
    files = [(source.part.first, source.part.last) for source in sources]
    start, end = main_range(stretches, min_gap, time.time(), files)
    placed, problems = [], []
    for source in sources:
        inside = [stretch for stretch in source.part.stretches if start <= stretch[0] <= end]
        if strays := [stretch for stretch in source.part.stretches if not start <= stretch[0] <= end]:
            problems.append(Problem(str(source.file), "stray times", _describe(source, strays)))
        if inside:
            part = replace(source.part, first=inside[0][0], last=inside[-1][1], stretches=inside)
            placed.append(replace(source, part=part) if strays else source)
    _refuse_long_gaps(placed)
    return placed, problems


def _describe(source: Source, strays: Sequence[Stretch]) -> str:
    first, last = format_time(strays[0][0]), format_time(strays[-1][1])
    when = f"at {first}" if first == last else f"from {first} to {last}"
    posts = sum(weight for _, _, weight in strays)
    what = "rows" if source.part.kind == "counts" else f"{posts:,} post{'s' * (posts != 1)}"
    return (
        f"{source.file} has stray times, far from all the others: {what} {when} UTC. "
        "They are set aside, and will count once the data reaches their time"
    )


def _refuse_long_gaps(sources: Sequence[Source]) -> None:
    """With many rows on both sides of such a gap, neither side can be called stray."""
    stretches = sorted(
        (first, last, source.file) for source in sources for first, last, _ in source.part.stretches
    )
    ends = np.maximum.accumulate([last for _, last, _ in stretches]).tolist()
    for end, ((_, _, before), (start, _, after)) in zip(ends, pairwise(stretches), strict=False):
        if start - end > MAX_GAP:
            raise InputError(
                f"{before} has rows until {format_time(end)}, more than {MAX_GAP_YEARS} years before "
                f"those of {after} from {format_time(start)} on: leave out the ones whose times are wrong"
            )


def format_time(seconds: int) -> str:
    return str(np.datetime64(seconds, "s")).replace("T", " ")

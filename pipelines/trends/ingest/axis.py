"""The time axis of a counts store: the size of its buckets, where they start, and which are covered."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.runtime.settings import format_duration
from firstsight.pipelines.trends.ingest.sources import Source, format_time
from firstsight.pipelines.trends.ingest.strays import main_range
from firstsight.storage.errors import InputError
from firstsight.storage.trends.stored.steps import DAY, FIRM_GAPS, Step, find_nudge, find_step

log = logging.getLogger(__name__)

MAX_BUCKETS = 10_000_000  # a judgement: 38 years of the default bucket

_POSTS_BIN = 120  # seconds, as in the paper
_MONDAY = 4 * DAY  # the first after 1 January 1970


@dataclass(frozen=True)
class TimeAxis:
    """`size` buckets of `bin` seconds, the first of which starts `origin` seconds after 1970.

    Attributes:
        step: The time between rows that the tables of counts have in common.
        is_guess: Whether `bin` comes from so few rows that later ones may show another.
        before: How many buckets before the first have rows, which retention has taken off the axis.
    """

    origin: int
    bin: int
    size: int
    step: Step
    is_guess: bool
    before: int = 0

    def snap(self, source: Source) -> tuple[int, int]:
        """The seconds to add to a dump's times, and the unit to round them down to, to undo their jitter."""
        return _step_of(source, self.step).snap(self.bin)

    def buckets(self, source: Source) -> slice:
        """The buckets from a dump's first row to its last. A row before the axis bears on its first."""
        first, last = (max(self._bucket(source, time), 0) for time in (source.part.first, source.part.last))
        return slice(first, last + 1)

    def times(self) -> NDArray[np.datetime64]:
        return (self.origin + self.bin * np.arange(self.size)).astype("M8[s]").astype("M8[ns]")

    def covered(self, sources: Sequence[Source]) -> NDArray[np.bool_]:
        """A dump covers its buckets, but not those up to a row that is stray in it, nor a period it lost."""
        covered = np.zeros(self.size, bool)
        for source in sources:
            first, last = (self._bucket(source, time) for time in main_range(source.part.stretches))
            first, last = max(first, 0), max(last, -1)
            own = np.ones(last + 1 - first, bool)
            for gap in source.part.gaps:
                before, after = (self._bucket(source, time) - first for time in gap)
                own[max(before + 1, 0) : max(after, 0)] = False
            covered[first : last + 1] |= own
        return covered

    def _bucket(self, source: Source, time: int) -> int:
        nudge, unit = self.snap(source)
        return ((time + nudge) // unit * unit - self.origin) // self.bin


def build_axis(sources: Sequence[Source], size: timedelta | None, since: int | None) -> TimeAxis:
    """As `span_axis`, without the buckets before the second `since`, and within the limit."""
    axis = span_axis(sources, size)
    if since is not None and (before := min((since - axis.origin) // axis.bin, axis.size - 1)) > 0:
        axis = replace(axis, origin=axis.origin + before * axis.bin, size=axis.size - before, before=before)
    if axis.size > MAX_BUCKETS:
        early, late = min(sources, key=lambda s: s.part.first), max(sources, key=lambda s: s.part.last)
        raise InputError(
            f"from {format_time(early.part.first)} in {early.file} to {format_time(late.part.last)} in "
            f"{late.file} are {axis.size:,} buckets of {_duration(axis.bin)}, and the limit is "
            f"{MAX_BUCKETS:,}: choose a larger --bin"
        )
    return axis


def span_axis(sources: Sequence[Source], size: timedelta | None) -> TimeAxis:
    """The axis that holds these dumps, in buckets of `size` or else of the size that suits them."""
    tables = [source for source in sources if source.part.kind == "counts"]
    step = _common_step(tables)
    seconds = _bin(tables, step, size)
    ends = [end for source in sources for end in _ends(source, step, seconds)]
    first, last = min(ends), max(ends)
    origin = first - (first - (_MONDAY if seconds == 7 * DAY else 0)) % seconds
    if DAY % seconds and all(_step_of(source, step).seconds == seconds for source in sources):
        origin = first  # where buckets do not fit a day, as weeks do not, a table keeps its own
    is_regular = all(source.part.step.seconds or _is_snapshot(source) for source in sources)
    is_guess = size is None and is_regular and step.seen < FIRM_GAPS
    return TimeAxis(origin, seconds, (last - origin) // seconds + 1, step, is_guess)


def _is_snapshot(source: Source) -> bool:
    """Whether a table of counts has rows for one time only."""
    return source.part.kind == "counts" and source.part.first == source.part.last


def _step_of(source: Source, common: Step) -> Step:
    """A table's own step, or the common one if it has too few rows to show a step of its own."""
    own = source.part.step
    return common if _is_snapshot(source) or (own.seconds and own.passes_for(common)) else own


def _ends(source: Source, common: Step, seconds: int) -> list[int]:
    nudge, unit = _step_of(source, common).snap(seconds)
    return [(time + nudge) // unit * unit for time in (source.part.first, source.part.last)]


def _bin(tables: Sequence[Source], step: Step, size: timedelta | None) -> int:
    if not tables:
        return int(size.total_seconds()) if size else _POSTS_BIN
    file = max(tables, key=lambda table: (table.part.step.firm, table.part.step.seconds)).file
    if step.seconds > 7 * DAY and (step.seen > 1 or not size):
        raise InputError(f"{file} has a row every {_duration(step.seconds)}: a bucket may be at most a week")
    if size is None:
        if not step.seconds and not (len(tables) == 1 and _is_snapshot(tables[0])):
            log.warning("%s shows no regular step, so buckets are of 2min: --bin sets another size", file)
        return step.seconds or _POSTS_BIN
    seconds = int(size.total_seconds())
    if step.seen > 1 and seconds % step.seconds:
        needed = _duration(step.seconds)
        fault = "is finer than" if seconds < step.seconds else "is not a multiple of"
        raise InputError(
            f"a bucket of {_duration(seconds)} {fault} the step of {file}, which is {needed}: "
            f"pass --bin {needed} or a multiple, with --overwrite if the store has another"
        )
    return seconds


def _common_step(tables: Sequence[Source]) -> Step:
    """The step that the rows would show if they were in one table."""
    steps = [table.part.step for table in tables if table.part.step.seconds]
    if firm := [step for step in steps if step.firm]:
        common = Step(math.lcm(*(step.seconds for step in firm)), sum(step.seen for step in firm), True)
    elif steps:
        usual = max(steps, key=lambda step: (step.seen, step.seconds))
        seconds = math.gcd(usual.seconds, *(step.seconds for step in steps if not step.passes_for(usual)))
        common = Step(seconds, sum(step.seen for step in steps if step.seconds == seconds))
    else:
        snapshots = _stamps([table for table in tables if _is_snapshot(table)])
        return find_step(snapshots, snapshots)
    nudges = [step.nudge for step in steps if step.seconds == common.seconds and step.nudge is not None]
    return replace(common, nudge=max(nudges) if nudges else find_nudge(_stamps(tables), common.seconds))


def _stamps(tables: Sequence[Source]) -> NDArray[np.int64]:
    return np.unique([(table.part.first, table.part.last) for table in tables]).astype(np.int64)


def _duration(seconds: int) -> str:
    return format_duration(timedelta(seconds=seconds))

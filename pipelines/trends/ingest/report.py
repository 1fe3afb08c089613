"""What ingest tells the user when it is done, and which options would suit the posts better."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

import xarray as xr

from firstsight.pipelines.runtime.settings import parse_duration
from firstsight.pipelines.trends.ingest.sources import Source, format_time
from firstsight.storage.errors import format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.trends.stored.parts import DumpSummary
from firstsight.storage.trends.text.topics import fold

log = logging.getLogger(__name__)

# These four are judgements.
_FEW_WITH_HASHTAGS = 0.2
_NEARLY_ALL_EMPTY = 0.8
_MIN_BUCKETS = 100  # fewer say too little about the stream
_POSTS_IN_A_BUCKET = 10  # on average, at the size that is advised
_SIZES = ("5min", "15min", "30min", "1h", "3h", "6h", "1d")


def report(
    store: Location,
    counts: xr.Dataset,
    new: Sequence[Source],
    kept: Collection[Location],
    aside: Location | None,
) -> None:
    """`new` are the files that this run read, and `kept` those in the store that it did not name."""
    parts, settings = [source.part for source in new], counts.attrs["settings"]
    skipped = " or posts in other languages skipped" if settings.get("language") else " skipped"
    figures = [
        (sum(part.rows for part in parts if part.kind != "counts"), "post", ""),
        (sum(part.rows for part in parts if part.kind == "counts"), "count", ""),
        (sum(part.events for part in parts), "other event", skipped),
        (
            sum(part.set_aside for part in parts),
            "bad row",
            f" set aside in {aside}" if aside else " left out",
        ),
    ]
    taken = ", ".join(_plural(number, noun) + fate for number, noun, fate in figures if number)
    start, end = map(format_time, counts["time"].values[[0, -1]].astype("M8[s]").astype(int).tolist())
    log.info(
        "Read %s. %s holds %s and %s of %s, from %s to %s UTC",
        f"{_plural(len(new), 'file')} ({taken})" if new else "no new files",
        store,
        _plural(counts.sizes["topic"], "topic"),
        _plural(counts.sizes["time"], "bucket"),
        settings["bin"],
        start,
        end,
    )
    _advise(parts, counts)
    if bare := [str(s.file) for s in new if s.name and not (s.part.rows or s.part.events)]:
        log.warning("No rows are in %s: no bucket counts as covered by it", format_list(bare, 3))
    if old := [str(source.file) for source in new if not source.name]:
        log.warning(
            "Left out %s: the store has dropped all before %s UTC, and there are no later rows",
            format_list(old, 3),
            _dropped_before(counts),
        )
    if kept:
        names = format_list([str(file) for file in sorted(kept)], 3)
        log.info("It also keeps %s from earlier runs", names)
    if not counts.sizes["topic"]:
        log.warning("No topic has reached --min-count %s, so the store has none yet", settings["min_count"])
    if any(part.kind not in ("hashtags", "words") for part in parts):
        spellings = Counter(map(fold, counts["topic"].values))
        if alike := [topic for topic, number in spellings.items() if number > 1]:
            log.warning("Topics that differ only in case are kept apart: %s", format_list(alike, 3))


def report_drop(counts: xr.Dataset) -> None:
    log.info("To keep %s, dropped what came before %s UTC", counts.attrs["keep"], _dropped_before(counts))


def _dropped_before(counts: xr.Dataset) -> str:
    return str(counts.attrs["dropped_before"]).replace("T", " ")


def _advise(parts: Sequence[DumpSummary], counts: xr.Dataset) -> None:
    """`parts` are the dumps that this run read, and `counts` the whole store."""
    parts = [part for part in parts if part.kind != "counts"]
    if not (posts := sum(part.rows for part in parts)):
        return
    topical, authored = sum(part.topical for part in parts), sum(part.authored for part in parts)
    log.info("%s of the posts had a topic, and %s an author", _share(topical, posts), _share(authored, posts))
    if topical < _FEW_WITH_HASHTAGS * posts and any(part.kind == "hashtags" for part in parts):
        log.warning("Few posts have a hashtag: to count their words, pass --topics words --rebuild")

    total, seconds = counts["total"].values[counts["covered"].values], counts.attrs["bin_seconds"]
    if len(total) >= _MIN_BUCKETS and (empty := (total == 0).sum()) >= _NEARLY_ALL_EMPTY * len(total):
        least = max(2, _POSTS_IN_A_BUCKET / total.mean()) * seconds
        size = next((size for size in _SIZES if parse_duration(size).total_seconds() >= least), _SIZES[-1])
        if parse_duration(size).total_seconds() > seconds:
            share = _share(empty, len(total))
            log.warning("%s of the buckets are empty: for larger ones, pass --bin %s --rebuild", share, size)


def _share(some: int, whole: int) -> str:
    """A percentage that is 0 or 100 only if it is so exactly."""
    return f"{min(max(some / whole, 0.01), 0.99) if 0 < some < whole else some / whole:.0%}"


def _plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

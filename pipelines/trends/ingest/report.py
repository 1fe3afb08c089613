"""What ingest tells the user when it is done."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

import xarray as xr

from firstsight.pipelines.trends.ingest.advice import advise
from firstsight.pipelines.trends.ingest.sources import Source, format_time
from firstsight.storage.errors import format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.trends.text.topics import fold

log = logging.getLogger(__name__)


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
    advise(parts, counts)
    if bare := [str(source.file) for source in new if not (source.part.rows or source.part.events)]:
        log.warning("No rows are in %s: no bucket counts as covered by it", format_list(bare, 3))
    if kept:
        names = format_list([str(file) for file in sorted(kept)], 3)
        log.info("It also keeps %s from earlier runs", names)
    if not counts.sizes["topic"]:
        log.warning("No topic has reached --min-count %s, so the store has none yet", settings["min_count"])
    if any(part.kind not in ("hashtags", "words") for part in parts):
        spellings = Counter(map(fold, counts["topic"].values))
        if alike := [topic for topic, number in spellings.items() if number > 1]:
            log.warning("Topics that differ only in case are kept apart: %s", format_list(alike, 3))


def _plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

"""What ingest says about the posts that it read, and which options would suit them better."""

import logging
from collections.abc import Sequence

import xarray as xr

from firstsight.pipelines.runtime.settings import parse_duration
from firstsight.storage.trends.stored.parts import DumpSummary

log = logging.getLogger(__name__)

# These four are judgements.
_FEW_WITH_HASHTAGS = 0.2
_NEARLY_ALL_EMPTY = 0.8
_MIN_BUCKETS = 100  # fewer say too little about the stream
_POSTS_IN_A_BUCKET = 10  # on average, at the size that is advised
_SIZES = ("5min", "15min", "30min", "1h", "3h", "6h", "1d")


def advise(parts: Sequence[DumpSummary], counts: xr.Dataset) -> None:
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

"""Where stories get their posts: the counts store's parts for topics and hashes, and the dumps for text."""

import logging
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from firstsight.pipelines.runtime.cluster import run_tasks, thread_count
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.ingest.autumn import as_counted
from firstsight.pipelines.trends.ingest.choices import Choices
from firstsight.pipelines.trends.ingest.sources import as_source
from firstsight.pipelines.trends.ingest.workspace import workspace
from firstsight.pipelines.trends.stories.posts import Posts
from firstsight.storage.errors import format_list
from firstsight.storage.store.ledger import PRIVATE
from firstsight.storage.store.manifest import Dump, Manifest
from firstsight.storage.trends.dumps.post_lookup import look_up
from firstsight.storage.trends.stored.distinct_posts import distinct_posts
from firstsight.storage.trends.stored.hashing import read_key

log = logging.getLogger(__name__)

Place = tuple[int, int]
"""The number of a dump, and a row in it."""

Example = tuple[str, str]
"""A post's text and link."""

_POSTS_AT_ONCE = 1_000_000  # a judgement: their words take about 500 MB while they are indexed
_SAMPLE = 500  # posts in a bucket that show which words are common. A judgement


class Archive:
    """The posts behind some counts, up to the step `stop`. A dataset that ingest did not write has none."""

    def __init__(self, counts: Counts) -> None:
        self.clock, self.stop, self._input = counts.clock, counts.stop, counts.input
        self._origin, store = int(counts.clock.origin.astype("M8[s]").astype(np.int64)), counts.input.store
        dumps = as_counted(Manifest.read(store, Dump).files, store) if store else []
        dumps = [dump for dump in dumps if not dump.is_copy and dump.facts["part"]["kind"] != "counts"]
        dumps = sorted(dumps, key=lambda dump: (dump.facts["part"]["first"], dump.digest))
        self._dumps = [dump for dump in dumps if dump.facts["part"]["rows"]]
        times = [[dump.facts["part"][end] for end in ("first", "last")] for dump in self._dumps]
        self._firsts, self._lasts = (
            np.reshape(times, (-1, 2)).T.astype(int) - self._origin
        ) // self.clock.seconds
        self.has_dropped = bool(counts.dropped_before)
        self._is_there: dict[int, bool] = {}
        self._last_read = range(0), set[str](), Posts([], ())

    @property
    def has_posts(self) -> bool:
        return bool(self._dumps)

    @property
    def parts(self) -> dict[str, int]:
        """The name of each part of posts, as first read, with the time of its first post in seconds."""
        return {d.facts.get("cut_from", d.facts["name"]): d.facts["part"]["first"] for d in self._dumps}

    @cached_property
    def _key(self) -> str:
        assert self._input.store
        return read_key(self._input.store)

    @cached_property
    def _totals(self) -> NDArray[Any]:
        return np.asarray(self._input.dataset["total"].values)

    def batches(self, steps: NDArray[Any], least: int) -> Iterator[slice]:
        """Cut rising steps into runs of at least `least` buckets whose posts fit in memory together."""
        if self.has_posts and len(steps):
            total = self._totals[steps[0] : steps[-1] + 1]
            before = np.append(0, total.cumsum())[(steps - steps[0]) // least * least]
            cuts = np.flatnonzero(np.diff(before // _POSTS_AT_ONCE)) + 1
            yield from (slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(steps)]))

    def posts(self, first: int, last: int, wanted: Collection[str]) -> Posts:
        """At least those from bucket `first` to `last` that have any of the `wanted` topics."""
        buckets = range(max(int(first), 0), min(int(last) + 1, self.stop))
        held, topics, posts = self._last_read
        if not (held.start <= buckets.start and buckets.stop <= held.stop and topics.issuperset(wanted)):
            self._last_read = buckets, set(wanted), (posts := self._read(buckets, wanted))
        return posts

    def _read(self, buckets: range, wanted: Collection[str]) -> Posts:
        numbers = np.flatnonzero((self._firsts < buckets.stop) & (self._lasts >= buckets.start)).tolist()
        if not (numbers and self._input.store):
            return Posts([], wanted)
        names, seconds = [self._dumps[number].facts["name"] for number in numbers], self.clock.seconds
        strides = 1 + self._totals[buckets.start : buckets.stop].astype(np.int64) // _SAMPLE
        with workspace(self._input.store / PRIVATE / "parts", thread_count(), posts=names) as space:
            times = self._origin + buckets.start * seconds, self._origin + buckets.stop * seconds
            bucket = f"((time - ({self._origin})) // {seconds})::INT"
            posts = distinct_posts(space.db, *times, bucket, self._key, with_places=True)
            space.db.register("strides", pa.table({"bucket": np.array(buckets, np.int32), "stride": strides}))
            # A hash of the time and the set of topics picks the same posts in any store, from any dumps.
            digest = "hash(time, list_bit_xor([hash(topic) FOR topic IN topics]))"
            query = f"""SELECT bucket, author, text, topics, time, row, {numbers}[file::INT + 1] AS part,
                    CASE WHEN stride > 1 THEN {digest} % stride::UBIGINT = 0 ELSE true END AS is_sampled
                FROM ({posts}) JOIN strides USING (bucket) WHERE len(topics) > 0"""
            return Posts(space.db.sql(query).to_arrow_reader(1 << 17), wanted)

    def can_read(self, numbers: NDArray[Any]) -> NDArray[np.bool_]:
        """Whether each of these dumps is still where it was last seen."""
        for number in set(numbers.tolist()) - self._is_there.keys():
            dump = self._dumps[number]
            try:
                self._is_there[number] = bool(dump.stamp) and dump.file.exists()
            except PermissionError:  # a scan may run where the dumps cannot be read
                self._is_there[number] = False
        return np.isin(numbers, [number for number, is_there in self._is_there.items() if is_there])

    def examples(self, hashes: Mapping[Place, int]) -> dict[Place, Example]:
        """The posts at these places, if their texts still have these hashes. Each dump is read once."""
        wanted: dict[int, dict[int, int]] = {}
        for (number, row), digest in hashes.items():
            wanted.setdefault(number, {})[row] = digest
        attrs, tasks = self._input.dataset.attrs, []
        for number, rows in wanted.items():
            source = as_source(self._dumps[number])
            choices = Choices(attrs["settings"], attrs.get("hints", {}))
            reading = choices.read_options(source.part.encoding, self._key)
            tasks.append((look_up, (source.file, reading, rows)))
        results = dict(zip(wanted, run_tasks(tasks, "Reading examples"), strict=True))
        if missed := [
            str(self._dumps[n].file) for n, posts in results.items() if len(posts) < len(wanted[n])
        ]:
            log.warning(
                "Some example posts are left out, as %s has changed or cannot be read", format_list(missed, 3)
            )
        return {(number, row): post for number, posts in results.items() for row, post in posts.items()}

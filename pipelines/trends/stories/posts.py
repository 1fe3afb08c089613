"""The posts on some topics, as a counts store keeps them: each one's topics, hashes and place in its dump."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]

POST_COLUMNS = pa.schema(
    {
        "bucket": pa.int32(),
        "time": pa.int64(),
        "part": pa.int64(),
        "row": pa.int64(),
        "author": pa.uint64(),
        "text": pa.uint64(),
    }
)
"""`part` numbers the dumps in order of time, and `row` is a post's place in its dump."""


class Profile(NamedTuple):
    """Some posts, and the topics that they use more than posts at large do, as a sparse unit vector."""

    posts: Ints
    topics: Ints
    weights: NDArray[np.float64]


class Posts:
    """The posts that have one of the `wanted` topics, in order of time. An unknown hash is 0, and a row -1.

    Of all other posts it keeps only how many used each topic in each bucket.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch], wanted: Collection[str]) -> None:
        names = sorted(wanted)
        self._codes = {name: code for code, name in enumerate(names)}
        vocabulary, none = pa.array(names, pa.string()), np.empty(0, np.int64)
        tables, lists, cells, counts, buckets = [POST_COLUMNS.empty_table()], [], [none], [none], [none]
        for batch in batches:
            vocabulary, topic = _encode(batch["topics"].flatten().cast(pa.string()), vocabulary)
            post, bucket = np.asarray(pc.list_parent_indices(batch["topics"])), batch["bucket"].to_numpy()
            keys, uses = np.unique(topic << 32 | bucket[post], return_counts=True)
            cells, counts, buckets = [*cells, keys], [*counts, uses], [*buckets, bucket]
            kept = np.unique(post[topic < len(names)])
            tables.append(
                pa.Table.from_batches([batch.select(POST_COLUMNS.names).take(kept)]).cast(POST_COLUMNS)
            )
            lists.append(
                pa.ListArray.from_arrays(np.searchsorted(post, np.arange(len(batch) + 1)), topic).take(kept)
            )

        table = pa.concat_tables(tables)
        order = pc.sort_indices(table, [(name, "ascending") for name in ("time", "part", "row")])
        self.bucket, self.time, self.part, self.row, self.author, self.text = (
            table[name].take(order).fill_null(-1 if name == "row" else 0).to_numpy()
            for name in table.column_names
        )
        topics = pa.chunked_array(lists, pa.list_(pa.int64())).take(order).combine_chunks()
        self._offsets, self._topics = topics.offsets.to_numpy(), topics.values.to_numpy()
        owners = np.repeat(np.arange(len(table)), np.diff(self._offsets))
        self._by_topic = np.sort((self._topics << 32 | owners)[self._topics < len(names)])

        by_cell = np.argsort(keys := np.concatenate(cells))
        self._cells, self._uses_before = keys[by_cell], np.append(0, np.concatenate(counts)[by_cell].cumsum())
        self._all_buckets = np.sort(np.concatenate(buckets))

    def on(self, topics: Iterable[str], first: int, last: int) -> Ints:
        """The posts from bucket `first` to `last` that have any of these topics."""
        ends = np.searchsorted(self.bucket, np.array([first, last + 1], self.bucket.dtype))
        found = [
            self._by_topic[slice(*self._by_topic.searchsorted(self._codes[t] << 32 | ends))] for t in topics
        ]
        return np.unique(np.concatenate(found) & 0xFFFFFFFF)

    def uses(self, posts: Ints) -> tuple[Ints, Ints]:
        """For each topic of each of the posts: the post's position in `posts`, and the topic's number."""
        sizes = self._offsets[posts + 1] - self._offsets[posts]
        position = np.repeat(np.arange(len(posts)), sizes)
        starts = self._offsets[posts] - (sizes.cumsum() - sizes)
        return position, self._topics[starts[position] + np.arange(len(position))]

    def usual_shares(self, topics: Ints, first: int, last: int) -> NDArray[np.float64]:
        """The share of all posts from bucket `first` to `last` that used each topic."""
        ends = np.array([max(first, 0), last + 1])
        before, after = self._uses_before[self._cells.searchsorted(topics << 32 | ends[:, None])]
        return np.asarray((after - before) / max(np.diff(self._all_buckets.searchsorted(ends))[0], 1))

    def profile(self, posts: Ints, first: int, last: int) -> Profile:
        """How the posts differ from all those from bucket `first` to `last`. One use alone says nothing."""
        topics, counts = np.unique(self.uses(posts)[1], return_counts=True)
        topics, counts = topics[counts > 1], counts[counts > 1]
        excess = np.maximum(counts - 1 - len(posts) * self.usual_shares(topics, first, last), 0)
        return Profile(posts, topics, excess / (np.linalg.norm(excess) or 1))


def _encode(names: pa.Array, vocabulary: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """The vocabulary with any new names at its end, and each name's position in it."""
    coded = pa.concat_arrays([vocabulary, names]).dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()[len(vocabulary) :].astype(np.int64)

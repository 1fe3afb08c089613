"""The posts on some topics, as a counts store keeps them: each one's topics, hashes and place in its dump."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Ints = NDArray[np.int64]

_MOST_PROFILED = 2000  # a judgement: more posts would only take longer to say the same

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

    The batches have `POST_COLUMNS`, ``topics`` and ``is_sampled``. The sampled ones stand for posts at
    large, and of them it keeps only how many used each topic in each bucket.
    """

    def __init__(self, batches: Iterable[pa.RecordBatch], wanted: Collection[str]) -> None:
        names = pa.array(sorted(wanted), pa.string())
        self._names = names.to_numpy(zero_copy_only=False)
        self._codes = {name: code for code, name in enumerate(self._names)}
        vocabulary, none = names, np.empty(0, np.int64)
        tables, used, lengths, cells, buckets = [POST_COLUMNS.empty_table()], [none], [none], [none], [none]
        for batch in (_needed(batch, names) for batch in batches):
            vocabulary, topic = _encode(batch["topics"].flatten().cast(pa.string()), vocabulary)
            post, bucket = np.asarray(pc.list_parent_indices(batch["topics"])), batch["bucket"].to_numpy()
            is_sampled = batch["is_sampled"].to_numpy(zero_copy_only=False)
            cells.append((topic << 32 | bucket[post])[is_sampled[post]])
            buckets.append(bucket[is_sampled])
            is_kept = np.zeros(len(batch), bool)
            is_kept[post[topic < len(names)]] = True
            columns = batch.select(POST_COLUMNS.names).filter(is_kept)
            tables.append(pa.Table.from_batches([columns]).cast(POST_COLUMNS))
            used.append(topic[is_kept[post]])
            lengths.append(np.asarray(pc.list_value_length(batch["topics"]))[is_kept])

        table = pa.concat_tables(tables)
        order = pc.sort_indices(table, [(name, "ascending") for name in ("time", "part", "row")])
        self.bucket, self.time, self.part, self.row, self.author, self.text = (
            table[name].take(order).fill_null(-1 if name == "row" else 0).to_numpy()
            for name in table.column_names
        )
        # The topics stay in the order in which their posts came.
        self._topics, sizes, order = np.concatenate(used), np.concatenate(lengths), order.to_numpy()
        self._starts, self._sizes = (sizes.cumsum() - sizes)[order], sizes[order]
        at, owners = np.flatnonzero(self._topics < len(names)), np.repeat(np.argsort(order), sizes)
        self._by_topic = np.sort(self._topics[at] << 32 | owners[at])
        self._sampled_uses, self._sampled = np.sort(np.concatenate(cells)), np.sort(np.concatenate(buckets))

    def on(self, topic: str, first: int, last: int) -> Ints:
        """The posts from bucket `first` to `last` that have this topic."""
        ends = self._codes[topic] << 32 | self.bucket.searchsorted(np.array([first, last + 1], np.int32))
        return np.asarray(self._by_topic[slice(*self._by_topic.searchsorted(ends))] & 0xFFFFFFFF)

    def matches(self, topics: Iterable[str], first: int, last: int) -> tuple[Ints, Ints]:
        """The posts in these buckets that have any of the topics, and how many of them each has."""
        return np.unique(
            np.concatenate([self.on(topic, first, last) for topic in topics]), return_counts=True
        )

    def uses(self, posts: Ints) -> tuple[Ints, Ints]:
        """For each topic of each of the posts: the post's position in `posts`, and the topic's number."""
        sizes = self._sizes[posts]
        position = np.repeat(np.arange(len(posts)), sizes)
        starts = self._starts[posts] - (sizes.cumsum() - sizes)
        return position, self._topics[starts[position] + np.arange(len(position))]

    def wanted_in(self, posts: Ints) -> set[str]:
        """The wanted topics that any of the posts has."""
        topics = self.uses(posts)[1]
        return set(self._names[topics[topics < len(self._names)]])

    def usual_shares(self, topics: Ints, first: int, last: int) -> NDArray[np.float64]:
        """The share of posts at large from bucket `first` to `last` that used each topic."""
        ends = np.array([max(first, 0), last + 1])
        before, after = self._sampled_uses.searchsorted(topics << 32 | ends[:, None])
        start, stop = self._sampled.searchsorted(ends)
        return np.asarray((after - before) / max(stop - start, 1))

    def profile(self, posts: Ints, first: int, last: int) -> Profile:
        """How the posts differ from all those from bucket `first` to `last`. One use alone says nothing."""
        some = posts[:: 1 + len(posts) // _MOST_PROFILED]
        topics, counts = np.unique(self.uses(some)[1], return_counts=True)
        topics, counts = topics[counts > 1], counts[counts > 1]
        excess = np.maximum(counts - 1 - len(some) * self.usual_shares(topics, first, last), 0)
        return Profile(posts, topics, excess / (np.linalg.norm(excess) or 1))


def _needed(batch: pa.RecordBatch, wanted: pa.Array) -> pa.RecordBatch:
    """The posts that are sampled or have a wanted topic. In a busy stream they are few."""
    if batch["is_sampled"].true_count == len(batch):
        return batch
    is_wanted = pc.is_in(batch["topics"].flatten(), wanted)
    is_needed = batch["is_sampled"].to_numpy(zero_copy_only=False).copy()
    is_needed[pc.list_parent_indices(batch["topics"]).filter(is_wanted)] = True
    return batch.filter(is_needed)


def _encode(names: pa.Array, vocabulary: pa.Array) -> tuple[pa.Array, NDArray[Any]]:
    """The vocabulary with any new names at its end, and each name's position in it."""
    coded = pa.concat_arrays([vocabulary, names]).dictionary_encode()
    return coded.dictionary, coded.indices.to_numpy()[len(vocabulary) :].astype(np.int64)

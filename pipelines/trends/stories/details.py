"""What a story's posts say of it: its size so far, its examples and its title."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.trends.stories.archive import Archive, Example, Place
from firstsight.pipelines.trends.stories.examples import as_title, choose_examples, tidy
from firstsight.pipelines.trends.stories.grouping import LIFE
from firstsight.pipelines.trends.stories.posts import Ints, Posts
from firstsight.pipelines.trends.stories.rows import summarise

Key = tuple[int, int]
"""A post's time in seconds and the hash of its text, which identify it in whatever dump."""


def describe(
    alerts: pd.DataFrame, archive: Archive, horizon: int, kept: Mapping[Key, Example] | None
) -> pd.DataFrame:
    """A row for each ``story`` of the alerts, which also have their ``step``.

    `kept` are the examples that were read before, which outlast their dumps. With None, no text is read.
    The extra column ``example_hash`` has the hashes of the examples' texts.
    """
    rows = summarise(alerts)
    rows["example_hash"] = pd.Series([np.empty(0, np.uint64)] * len(rows), dtype=object)
    if not (archive.has_posts and len(rows)):
        return rows
    ordered = alerts.reindex(columns=["story", "topic", "step", "usual"]).sort_values("step")
    groups = ordered.groupby("story").indices
    topics, steps, usuals = (ordered[name].to_numpy() for name in ("topic", "step", "usual"))
    members = [groups[story] for story in rows["id"]]
    firsts, lasts = (np.array([steps[own[end]] for own in members]) for end in (0, -1))
    sizes = {name: rows[name].to_numpy(float, copy=True) for name in ("posts", "authors", "texts", "usual")}
    hashes = np.array([text for _, text in kept or ()], np.uint64)
    chosen: dict[int, dict[Key, Place]] = {}

    for piece in archive.batches(firsts, LIFE * horizon):
        wanted = set(topics[np.concatenate(members[piece])])
        posts = archive.posts(firsts[piece][0] - horizon + 1, lasts[piece].max() + horizon, wanted)
        for at in range(piece.start, piece.stop):
            window = range(max(firsts[at] - horizon + 1, 0), min(lasts[at] + horizon + 1, archive.stop))
            own = members[at][::-1]  # a topic's usual level is the one at its first alert
            usual = dict(zip(topics[own], usuals[own] * len(window) / horizon, strict=True))
            found, held = posts.matches(usual, window[0], window[-1])
            if not len(found):
                continue  # its topic comes from a table of counts
            for name, value in _sizes(posts, found, held.sum(), usual).items():
                sizes[name][at] = value
            if kept is not None:
                usable = (
                    archive.can_read(posts.part[found]) & (posts.row[found] >= 0) & (posts.text[found] != 0)
                )
                for post in np.flatnonzero(~usable & np.isin(posts.text[found], hashes)):
                    usable[post] = _key(posts, found[post]) in kept
                best = choose_examples(posts, found, usable, window, firsts[at])
                chosen[at] = {
                    _key(posts, post): (int(posts.part[post]), int(posts.row[post])) for post in best
                }
    return _with_examples(rows.assign(**sizes), chosen, archive, kept or {})


def _key(posts: Posts, post: int) -> Key:
    return int(posts.time[post]), int(posts.text[post])


def _sizes(posts: Posts, found: Ints, uses: int, usual: Mapping[str, float]) -> dict[str, float]:
    """A post may have several of the topics, so the sum of their `usual` posts shrinks as today's does."""
    levels = np.sort(list(usual.values()))
    return {
        "posts": len(found),
        "authors": _distinct(posts.author[found]),
        "texts": _distinct(posts.text[found]),
        "usual": max(levels[-1], levels.sum() * len(found) / uses),
    }


def _distinct(hashes: NDArray[Any]) -> float:
    """As in the counts store, each unknown one counts, unless all are unknown."""
    known = hashes[hashes != 0]
    return len(np.unique(known)) + len(hashes) - len(known) if len(known) else np.nan


def _with_examples(
    rows: pd.DataFrame,
    chosen: Mapping[int, Mapping[Key, Place]],
    archive: Archive,
    kept: Mapping[Key, Example],
) -> pd.DataFrame:
    new = {key: place for places in chosen.values() for key, place in places.items() if key not in kept}
    read = archive.examples({place: text for (_, text), place in new.items()})
    known = {**kept, **{key: (tidy(read[at][0]), read[at][1]) for key, at in new.items() if at in read}}
    columns = {
        name: rows[name].tolist() for name in rows if name == "title" or str(name).startswith("example_")
    }
    for at, places in chosen.items():
        if keys := [key for key in places if key in known]:
            columns["example_text"][at] = np.array([known[key][0] for key in keys], object)
            columns["example_link"][at] = np.array([known[key][1] for key in keys], object)
            columns["example_time"][at] = np.array([time for time, _ in keys], "M8[s]").astype("M8[ns]")
            columns["example_hash"][at] = np.array([text for _, text in keys], np.uint64)
            columns["title"][at] = as_title(known[keys[0]][0]) or columns["title"][at]
    return rows.assign(**{str(name): pd.Series(values, dtype=object) for name, values in columns.items()})


def kept_examples(rows: pd.DataFrame) -> dict[Key, Example]:
    """The examples in rows that `describe` gave."""
    columns = rows[["example_time", "example_hash", "example_text", "example_link"]].to_numpy()
    return {
        (int(time.astype("M8[s]").astype(np.int64)), int(digest)): (text, link)
        for story in columns
        for time, digest, text, link in zip(*story, strict=True)
    }

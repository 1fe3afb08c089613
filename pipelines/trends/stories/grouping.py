"""Which story each alert belongs to. Alerts are taken in order of time, and none ever changes its story."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from firstsight.pipelines.trends.stories.archive import Archive
from firstsight.pipelines.trends.stories.posts import Ints, Posts, Profile
from firstsight.pipelines.trends.stories.rows import story_id

# These were chosen on the headlines before May 2023, as docs/stories.md describes.
MIN_SHARED = 1 / 3  # of an alert's recent posts, that must be among a story's
MIN_COSINE = 0.3  # or else, between the words of its posts and those of the story's
IDLE = 2  # horizons with no alert, after which a story takes no more

LIFE = 8
"""Horizons from a story's first alert in which others may join it. A judgement, to bound an update's work."""


@dataclass
class _Story:
    """`born` is the bucket of the alert that started it."""

    id: str
    born: int
    topics: set[str] = field(default_factory=set)
    steps: list[int] = field(default_factory=list)

    def is_open(self, step: int, horizon: int) -> bool:
        return abs(step - self.born) <= LIFE * horizon and any(
            abs(step - s) <= IDLE * horizon for s in self.steps
        )


def assign(alerts: pd.DataFrame, known: pd.DataFrame, archive: Archive, horizon: int) -> pd.DataFrame:
    """The `alerts`, which have ``id, topic, step``, with their ``story`` and the step when it was ``born``.

    `known` has all five for the alerts that already belong to a story.
    """
    alerts = alerts.sort_values(["step", "topic"], ignore_index=True)
    ids, topics, steps = alerts["id"].tolist(), alerts["topic"].tolist(), alerts["step"].to_numpy()
    story, born = [story_id(alert) for alert in ids], steps.copy()
    stories: dict[str, _Story] = {}
    if archive.has_posts:
        for name, start, topic, step in known[["story", "born", "topic", "step"]].to_numpy().tolist():
            stories.setdefault(name, _Story(name, start)).topics.add(topic)
            stories[name].steps.append(step)
    for piece in archive.batches(steps, LIFE * horizon):
        first, last = steps[piece][[0, -1]]
        stories = {name: one for name, one in stories.items() if one.born >= first - LIFE * horizon}
        near = [one for one in stories.values() if one.born <= last + LIFE * horizon]
        # With the horizon that follows, the same posts can serve to describe the stories.
        wanted = set(topics[piece]).union(*(one.topics for one in near))
        posts = archive.posts(first - horizon + 1, last + horizon, wanted)
        for step in np.unique(steps[piece]).tolist():
            rows = range(*steps.searchsorted([step, step + 1]))
            near = [one for one in near if one.born >= step - LIFE * horizon]
            candidates = [one for one in near if one.is_open(step, horizon)]
            found = _join(posts, [(ids[row], topics[row]) for row in rows], candidates, step, horizon)
            for row, one in zip(rows, found, strict=True):
                story[row], born[row] = one.id, one.born
                if one.id not in stories:
                    near.append(stories.setdefault(one.id, one))
    return alerts.assign(story=pd.Series(story, dtype=object), born=born)


def _join(
    posts: Posts, alerts: Sequence[tuple[str, str]], stories: list[_Story], step: int, horizon: int
) -> list[_Story]:
    """The story of each of one bucket's alerts, which are given by id and topic.

    The closest pair of an alert and a story is joined first. When no pair is close enough, the alert with the
    most posts starts a story.
    """
    first = step - horizon + 1
    # Half a horizon holds an alert's burst, and less of what its topic was used for before.
    own = [posts.profile(posts.on(topic, (first + step + 1) // 2, step), first, step) for _, topic in alerts]
    mentioned = [posts.wanted_in(profile.posts) for profile in own]  # only such stories are compared
    left = sorted(range(len(alerts)), key=lambda at: -len(own[at].posts))
    stories = sorted(stories, key=lambda story: (story.born, story.id))
    closeness, found = np.zeros((len(alerts), len(stories) + len(alerts))), {}

    def compare(column: int) -> None:
        if near := [at for at in left if not stories[column].topics.isdisjoint(mentioned[at])]:
            any_topic, held = posts.matches(stories[column].topics, first, step)
            core = posts.profile(any_topic[held > 1] if (held > 1).any() else any_topic, first, step)
            closeness[near, column] = [_closeness(own[at], core, any_topic) for at in near]

    for column in range(len(stories)):
        compare(column)
    while left:
        best, column = divmod(int(closeness[left].argmax()), closeness.shape[1])
        if closeness[left[best], column] < 1:
            best, column = 0, len(stories)
            stories.append(_Story(story_id(alerts[left[0]][0]), step))
        found[at := left.pop(best)] = stories[column]
        stories[column].topics.add(alerts[at][1])
        stories[column].steps.append(step)
        compare(column)
    return [found[at] for at in range(len(alerts))]


def _closeness(alert: Profile, core: Profile, any_topic: Ints) -> float:
    """At least 1 if the alert belongs to the story. The cosine joins words like indicted and indictment.

    A story's `core` posts have two of its topics. Those with only one count half, since a common word such
    as "announces" is in the posts of many stories, and would chain them together.
    """
    shared = sum(
        len(np.intersect1d(alert.posts, some, assume_unique=True)) for some in (core.posts, any_topic)
    )
    _, ours, theirs = np.intersect1d(alert.topics, core.topics, assume_unique=True, return_indices=True)
    cosine = float(alert.weights[ours] @ core.weights[theirs])
    # Rounding lets ties stay ties in any order of sums.
    return round(max(shared / max(2 * len(alert.posts), 1) / MIN_SHARED, cosine / MIN_COSINE), 9)

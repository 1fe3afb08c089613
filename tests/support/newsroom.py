"""A made-up stream of sentences with authors, in which some stories break."""

import numpy as np
import pandas as pd

START, BUCKET = pd.Timestamp("2024-03-04"), pd.Timedelta("15min")
BUCKETS, STORIES = 1200, 24


def story_words(number):
    return [f"{kind}{number}" for kind in ("place", "event", "person")]


def story_start(number):
    """Its first bucket. Stories break in pairs, so that time alone cannot tell them apart."""
    return 300 + 70 * (number // 2)


def stream():
    """The posts in order of time, and the onsets."""
    rng, posts = np.random.default_rng(0), []
    common = 1 / np.arange(3, 123)

    def add(step, words):
        filler = [f"word{n}" for n in rng.choice(len(common), 4, p=common / common.sum())]
        time = START + step * BUCKET + pd.Timedelta(seconds=int(rng.integers(900)))
        posts.append((time, f"author{rng.integers(400)}", " ".join([*words, *filler]).capitalize()))

    for step in np.repeat(np.arange(BUCKETS), 4):
        add(step, [rng.choice(story_words(rng.integers(STORIES)))] if rng.random() < 0.1 else [])
    for number in range(STORIES):
        for step in np.repeat(np.arange(12), [1, 2, 3, 4, 6, 8, 10, 8, 6, 4, 2, 1]).tolist():
            *first, last = story_words(number)  # the person is named only later
            add(story_start(number) + step, [w for w in [*first, *[last] * (step > 2)] if rng.random() < 0.8])
    posts = pd.DataFrame(posts, columns=["time", "author", "text"]).sort_values("time", ignore_index=True)
    posts["url"] = [f"https://example.org/{row}" for row in posts.index]
    onsets = [
        (word, START + (story_start(number) + 6) * BUCKET)
        for number in range(STORIES)
        for word in story_words(number)
    ]
    return posts, pd.DataFrame(onsets, columns=["topic", "onset"])

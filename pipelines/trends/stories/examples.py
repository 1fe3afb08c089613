"""Choosing a story's example posts by their topics alone, so that only the chosen ones need be read."""

import html
import re
import textwrap

import numpy as np
from numpy.typing import NDArray

from firstsight.pipelines.trends.stories.posts import Ints, Posts
from firstsight.storage.schemas.stories import MAX_EXAMPLES

# All of these are judgements, from reading the stories of the headlines before May 2023.
_MIN_TYPICALITY = 0.5  # as a share of the most typical post's. Posts below it are often about something else
_VARIETY = 0.7  # how much likeness to an example that is already chosen counts against a post
_SAME_AUTHOR = 0.5  # likewise for having the same author
_CANDIDATES = 100
_TITLE_LENGTH, _TEXT_LENGTH = 140, 600


def choose_examples(
    posts: Posts, members: Ints, usable: NDArray[np.bool_], window: range, alerted: int
) -> Ints:
    """Up to five of the `usable` members: the most typical, then each next by maximal marginal relevance.

    `window` holds the members' buckets. Of equally typical posts, those nearest to `alerted` come first.
    """
    position, topic = posts.uses(members)
    topics, column = np.unique(topic, return_inverse=True)
    # Each author has one vote, however many posts they wrote.
    _, writer, written = np.unique(author := posts.author[members], return_inverse=True, return_counts=True)
    votes = np.where(author == 0, 1, 1 / written[writer])
    shares = np.bincount(column, votes[position]) / votes.sum()
    # The small part of the share is for a story that is all there is in its window.
    centre = np.maximum(shares - posts.usual_shares(topics, window[0], window[-1]), shares / 100)
    sizes = np.bincount(position)
    typicality = np.bincount(position, centre[column]) / np.sqrt(sizes)
    typicality = (typicality / typicality.max()).round(9)

    text = posts.text[members]
    _, copy, copies = np.unique(text, return_inverse=True, return_counts=True)
    order = np.lexsort((abs(posts.bucket[members] - alerted), -copies[copy], -typicality))
    order = order[usable[order]]
    order = order[np.sort(np.unique(text[order], return_index=True)[1])][:_CANDIDATES]
    if not len(order):
        return order
    order = order[typicality[order] >= _MIN_TYPICALITY * typicality[order[0]]]

    candidate, used = posts.uses(members[order])
    used = np.unique(used, return_inverse=True)[1]
    has_word = np.zeros((len(order), used.max() + 1), bool)
    has_word[candidate, used] = True
    chosen, likeness, words = [], np.zeros(len(order)), has_word.sum(axis=1)
    for _ in range(min(MAX_EXAMPLES, len(order))):
        chosen.append(best := int((typicality[order] - likeness).argmax()))
        shared = has_word[:, has_word[best]].sum(axis=1)
        overlap = shared / (words + words[best] - shared)
        is_same_author = (author[order] == author[order[best]]) & (author[order] != 0)
        np.maximum(likeness, _VARIETY * overlap + _SAME_AUTHOR * is_same_author, out=likeness)
        likeness[best] = np.inf
    return np.asarray(members[order[chosen]])


def tidy(text: str) -> str:
    """A post's text on one line, with no control characters, and cut short if it is long.

    >>> tidy("Tom &amp; Jerry\\n\\x1b[31m")
    'Tom & Jerry [31m'
    """
    text = re.sub(r"&#?\w+;", lambda entity: html.unescape(entity[0]), text)
    return _cut(
        " ".join(re.sub("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text).split()), _TEXT_LENGTH
    )


def as_title(text: str) -> str:
    """The start of an example's text, without its links and repost prefix.

    >>> as_title("RT @ann: Fire at the docks https://t.co/x")
    'Fire at the docks'
    """
    return _cut(" ".join(re.sub(r"^(RT @\S+ )+|https?://\S+", " ", text).split()), _TITLE_LENGTH)


def _cut(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    whole_words = textwrap.shorten(text, length - 1, placeholder="")
    return (whole_words if len(whole_words) > length // 2 else text[: length - 1]) + "\N{HORIZONTAL ELLIPSIS}"

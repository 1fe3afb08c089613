"""Stories in words, so that the terminal, the chat and the report read alike.

Each phrase takes the row of a story or of an alert, and is empty where its figures are unknown.
"""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from firstsight.pipelines.reports.exports import printable
from firstsight.pipelines.runtime.settings import format_duration

_MOST_TOPICS = 12  # a judgement of what fits on a line


def as_list(stories: pd.DataFrame, horizon: timedelta) -> str:
    """The stories in their order, a few lines each, with a blank line between them."""
    return "\n\n".join(
        "\n    ".join(map(printable, _lines(story, horizon))) for story in stories.itertuples()
    )


def _lines(story: Any, horizon: timedelta) -> list[str]:
    lines = [
        f"{story.id}  {story.time:%Y-%m-%d %H:%M}  {story.title}",
        first_topics(story) if story.topics != story.title else "",
        size(story),
        "; ".join(filter(None, [forecast(story, horizon), chance(story)])),
    ]
    return list(filter(None, lines))


def first_topics(story: Any) -> str:
    """As in "fire, docks and 20 more"."""
    names = story.topics.split(", ")
    left = len(names) - _MOST_TOPICS
    return f"{', '.join(names[:_MOST_TOPICS])} and {left:,} more" if left > 1 else str(story.topics)


def size(story: Any) -> str:
    """As in "45 posts by 30 authors, 40 distinct texts; usually 3 posts"."""
    if pd.isna(story.posts):
        return ""
    phrase = in_posts(story.posts, story)
    if pd.notna(story.authors):
        phrase += f" by {counted(story.authors, 'author')}"
    if pd.notna(texts := getattr(story, "texts", float("nan"))):
        phrase += f", {counted(texts, 'distinct text')}"
    if pd.notna(story.usual):
        is_rare = story.usual < 1 and not story.posts % 1 > 0
        phrase += f"; usually {'fewer than 1 post' if is_rare else in_posts(story.usual, story)}"
    return phrase


def forecast(story: Any, horizon: timedelta) -> str:
    """As in "60 posts forecast in the 6h after the alert (30 to 110)".

    A story's forecast is that of its leading topic, which is named if there are others.
    """
    if pd.isna(story.forecast):
        return ""
    lead, _, others = getattr(story, "topics", "").partition(", ")
    posts = in_posts(story.forecast, story) + f' on "{lead}"' * (bool(others) and story.alerts > 1)
    return (
        f"{posts} forecast in the {spell_horizon(horizon)} after the alert "
        f"({_amount(story.forecast_low, story)} to {_amount(story.forecast_high, story)})"
    )


def chance(story: Any) -> str:
    """As in "80% chance of a trend". It never claims to be certain."""
    if pd.isna(story.probability):
        return ""
    return f"{min(max(story.probability, 0.01), 0.99):.0%} chance of a trend"


def spell_horizon(horizon: timedelta) -> str:
    """A horizon that was chosen from the data is rarely a whole number of hours.

    >>> [spell_horizon(timedelta(minutes=minutes)) for minutes in (90, 180, 1600)]
    ['90min', '3h', '26h 40min']
    """
    hours, rest = divmod(horizon, timedelta(hours=1))
    return f"{hours}h {format_duration(rest)}" if hours > 1 and rest else format_duration(horizon)


def in_posts(number: float, story: Any) -> str:
    """One of a story's figures, as in "45 posts"."""
    return f"{(amount := _amount(number, story))} {'post' if amount == '1' else 'posts'}"


def _amount(number: float, story: Any) -> str:
    """Whole, unless the story's counts are themselves fractions, such as shares, which would round to 0."""
    if story.posts % 1 > 0 and number < 10:
        return np.format_float_positional(number, 2, fractional=False, trim="-")
    return f"{number:,.0f}"


def counted(number: float, noun: str) -> str:
    """The rounded number with its noun.

    >>> counted(1.2, "post"), counted(1200, "post"), counted(2, "story"), counted(3, "class")
    ('1 post', '1,200 posts', '2 stories', '3 classes')
    """
    plural = f"{noun[:-1]}ies" if noun.endswith("y") else noun + ("es" if noun.endswith("s") else "s")
    return f"{number:,.0f} {noun if round(number) == 1 else plural}"

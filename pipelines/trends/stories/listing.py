"""Stories as a few lines of text each, for a terminal."""

from datetime import timedelta
from typing import Any

import pandas as pd

from firstsight.pipelines.reports.exports import printable
from firstsight.pipelines.runtime.settings import format_duration


def as_list(stories: pd.DataFrame, horizon: timedelta) -> str:
    """The stories in their order, with a blank line between them."""
    return "\n\n".join(
        "\n    ".join(map(printable, _lines(story, horizon))) for story in stories.itertuples()
    )


def _lines(story: Any, horizon: timedelta) -> list[str]:
    lines = [f"{story.id}  {story.time:%Y-%m-%d %H:%M}  {story.title}"]
    if story.topics != story.title:
        lines.append(story.topics)
    if pd.notna(story.posts):
        who = f" by {_count(story.authors, 'author')}" if pd.notna(story.authors) else ""
        what = f", {_count(story.texts, 'distinct text')}" if pd.notna(story.texts) else ""
        usual = "fewer than 1" if story.usual < 1 else f"{story.usual:,.0f}"
        lines.append(
            f"{_count(story.posts, 'post')}{who}{what}" + f"; usually {usual}" * pd.notna(story.usual)
        )
    outlook = []
    if pd.notna(story.forecast):
        outlook.append(
            f"{_count(story.forecast, 'post')} forecast in the {format_duration(horizon)} after the alert "
            f"({story.forecast_low:,.0f} to {story.forecast_high:,.0f})"
        )
    if pd.notna(story.probability):
        outlook.append(f"{min(max(story.probability, 0.01), 0.99):.0%} chance of a trend")
    return [*lines, "; ".join(outlook)] if outlook else lines


def _count(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (round(number) != 1)}"

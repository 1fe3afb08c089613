"""The text of a chat message. Whatever comes from posts or file names passes through `inert`."""

import re
from datetime import timedelta
from typing import Any
from urllib.parse import quote

from firstsight.pipelines.trends.stories.listing import chance, counted, forecast, size

# Discord takes 2,000 characters, and the escaping of Markdown adds some. The parts' limits are judgements.
_MAX_LENGTH, _MAX_TEXT, _MAX_TOPICS, _MAX_LINK = 1400, 240, 160, 300
_MAX_EXAMPLES = 3  # a judgement of what is read in a chat; the report has them all

_CONTROLS = re.compile(r"[\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")
# Mentions are written <!channel> in Slack, @everyone or <@1> in Discord, and <at>name</at> in Teams.
_LOOK_ALIKES = str.maketrans({"@": "@\N{ZERO WIDTH SPACE}", "<": "\u2039", ">": "\u203a"})


def inert(text: str, length: int = _MAX_TEXT) -> str:
    """Text on one line that can neither mention anyone nor hide a link behind other words.

    >>> inert("<!channel>\\n[Sign in](https://a.test)")
    '\u2039!channel\u203a [Sign in] (https://a.test)'
    """
    line = _CONTROLS.sub(" ", text).strip().translate(_LOOK_ALIKES).replace("](", "] (")
    return line if len(line) <= length else line[: length - 1] + "…"


def story_message(story: Any, horizon: timedelta, posts_before: float | None = None) -> str:
    """What an editor needs to judge a row of `stories`. With `posts_before`, it says that the story grew."""
    if posts_before is None:
        opening, outlook = "Rising", "; ".join(filter(None, [forecast(story, horizon), chance(story)]))
    else:
        opening, outlook = (
            "Far past its forecast",
            f"Up from {counted(posts_before, 'post')} when first posted",
        )
    topics = f"Topics: {inert(story.topics, _MAX_TOPICS)}" if story.topics != story.title else ""
    lines = list(filter(None, [f"{opening}: {inert(story.title)}", topics, size(story), outlook]))
    closing = f"First alert {story.time:%Y-%m-%d %H:%M} UTC. Story {story.id}"
    for text, link in list(zip(story.example_text, story.example_link, strict=True))[:_MAX_EXAMPLES]:
        example = f"• {inert(text)} {_address(link)}".rstrip()
        if len("\n".join([*lines, example, closing])) <= _MAX_LENGTH:
            lines.append(example)
    return "\n".join([*lines, closing])


def _address(link: str) -> str:
    """A web address with the characters of mentions percent-encoded, or nothing if the link is not one."""
    address = quote(link, safe=":/?=&#%+")
    return address if re.match("https?://", address) and len(address) <= _MAX_LINK else ""

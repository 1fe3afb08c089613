"""The group ``stories`` of a scores store."""

from firstsight.storage.schemas import Kind, Variable

MAX_EXAMPLES = 5  # a judgement of what can be read in a few seconds

_ROW, _EXAMPLE = ("story",), ("story", "example")

STORIES = Kind(
    "stories",
    "trends scan",
    {
        "id": Variable(_ROW, "stays the same as the story grows, and when late posts move its alerts"),
        "time": Variable(_ROW, "the time of its first alert, in UTC"),
        "last_alert": Variable(_ROW, "the time of its latest alert, in UTC"),
        "title": Variable(_ROW, "the start of its most typical post; its topics if it has no examples"),
        "topics": Variable(_ROW, "the topics of its alerts, with commas between, the leading one first"),
        "alerts": Variable(_ROW, "how many alerts it has"),
        "posts": Variable(
            _ROW, "posts on any of its topics, from a horizon before its first alert to one after its latest"
        ),
        "authors": Variable(_ROW, "the distinct authors of those posts; NaN if unknown"),
        "texts": Variable(_ROW, "their distinct texts; NaN if unknown"),
        "usual": Variable(_ROW, "an estimate of the posts that its topics usually have in as long a time"),
        "lead_alert": Variable(_ROW, "the id of its alert with the largest forecast"),
        "forecast": Variable(_ROW, "that alert's median forecast of posts in the horizon after it"),
        "forecast_low": Variable(_ROW, "one such alert in ten is followed by fewer"),
        "forecast_high": Variable(_ROW, "one such alert in ten is followed by more"),
        "probability": Variable(_ROW, "the highest chance of a trend that any of its alerts has"),
        "score": Variable(_ROW, "the highest score of its alerts"),
        "example_text": Variable(_EXAMPLE, "a post's text, the most typical first; empty if there is none"),
        "example_time": Variable(_EXAMPLE, "its time, in UTC"),
        "example_link": Variable(_EXAMPLE, "its web address; empty if the dump gives none"),
    },
)

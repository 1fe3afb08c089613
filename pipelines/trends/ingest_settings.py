"""The options of `trends ingest`."""

import zoneinfo
from datetime import timedelta
from typing import Literal

import webencodings
from pydantic import Field, field_validator

from firstsight.pipelines.settings import Duration, Settings


class IngestSettings(Settings):
    """How dumps become counts. A store remembers them, so that adding files to it needs none."""

    bin: Duration | None = Field(
        None, description="Size of a bucket. Default: a count table's own step, and 2min for posts."
    )
    min_count: int | None = Field(
        None, ge=1, description="Posts that a topic needs to get a row. Default: 5 for hashtags, else 1."
    )
    time_column: str | None = Field(None, description="The column of times, if its name is unusual.")
    topic_column: str | None = Field(
        None, description="The column of topics. For posts, it takes the place of hashtags."
    )
    count_column: str | None = Field(None, description="The column of counts, if its name is unusual.")
    text_column: str | None = Field(None, description="The column of posts' text, if its name is unusual.")
    id_column: str | None = Field(None, description="The column of posts' ids, if its name is unusual.")
    watchlist: str | None = Field(
        None, description="A file of words and phrases, one a line, to count in place of hashtags."
    )
    wide: bool = Field(False, description="Every column but the time is a topic, whatever its name.")
    cumulative: bool = Field(False, description="Counts are running totals: take their increases.")
    overlap: Literal["add", "max"] = Field(
        "add", description="How count rows for one topic and time in several files combine."
    )
    timezone: str = Field("UTC", description="The zone of times that have none, such as Europe/Berlin.")
    date_order: Literal["dmy", "mdy", "ymd"] | None = Field(
        None, description="How to read dates such as 01/02/2024. Default: as each file settles it."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark in counts. Default: as each file settles it."
    )
    encoding: str = Field(
        "utf-8", description="Of the text that this run reads, such as windows-1252. A byte-order mark wins."
    )
    set_aside: str | None = Field(None, description="Carry on past bad rows, and list them in this CSV file.")

    @field_validator("bin")
    @classmethod
    def _at_most_a_week(cls, size: timedelta | None) -> timedelta | None:
        if size and size > timedelta(weeks=1):
            raise ValueError("a bucket may be from a second to a week")
        return size

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        if (found := webencodings.lookup(name)) is None:
            raise ValueError(
                "give a name that the web uses, such as windows-1252, latin1, utf-16 or shift_jis"
            )
        return str(found.name)

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        if name.upper() == "UTC":
            return "UTC"
        # Names such as EST stand for a fixed offset, which is rarely what people mean by them.
        if "/" not in name or name not in zoneinfo.available_timezones():
            raise ValueError("give a zone by region and city, such as Europe/Berlin or America/New_York")
        return name

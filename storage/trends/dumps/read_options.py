"""The options that decide how a dump of posts or counts is read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from firstsight.storage.tables.times import TimeOptions


@dataclass(frozen=True)
class ReadOptions:
    """The options that decide how a dump is read."""

    time_column: str | None = None
    topic_column: str | None = None
    count_column: str | None = None
    text_column: str | None = None
    id_column: str | None = None
    author_column: str | None = None
    topics: Literal["hashtags", "words"] = "hashtags"
    language: tuple[str, ...] | None = None
    hash_key: str = field(default="", repr=False)
    wide: bool = False
    cumulative: bool = False
    watchlist: tuple[str, ...] | None = None
    clock: TimeOptions = field(default_factory=TimeOptions)
    decimal: Literal["point", "comma"] | None = None
    encoding: str = "utf-8"
    no_header: bool = False
    ignore_columns: Sequence[str] = ()
    records: str | None = None

    def named_columns(self) -> list[str]:
        """The columns that the user has given a role."""
        roles = self.time_column, self.topic_column, self.text_column, self.id_column, self.author_column
        return [name for name in (*roles, self.count_column) if name]

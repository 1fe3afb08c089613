"""The options of `show`."""

from pydantic import Field

from firstsight.pipelines.runtime.settings import Moment, Names, Settings


class ShortList(Settings):
    """Which rows to list."""

    top: int | None = Field(
        None, ge=1, description="List this many: the largest forecasts, the busiest or the most novel."
    )
    mute: Names = Field((), description="Topics to leave out of the list.")
    mute_file: str | None = Field(None, description="A file of such topics, one a line.")


class ShowSettings(ShortList):
    """Which rows of a store to list."""

    since: Moment | None = Field(
        None, description="List from this UTC time on, or only the end of the data, as in 1h."
    )

"""The options of the series steps."""

from typing import Literal

from pydantic import Field

from firstsight.pipelines.settings import Settings


class DistancesSettings(Settings):
    """How series are read."""

    first_column: Literal["label", "value"] | None = Field(
        None, description="What starts each row of a table with no header. Default: as the file settles it."
    )

"""The options of `images search` and `run`."""

from typing import Any, Literal

from pydantic import Field

from firstsight.pipelines.images.ingest_settings import IngestSettings
from firstsight.pipelines.images.settings import DiscoverSettings, FitSettings, PredictSettings
from firstsight.pipelines.settings import Names, Settings


class SearchSettings(Settings):
    """How many images a search gives."""

    top: int = Field(20, ge=1, le=100_000, description="How many images to list.")


class LabellingSettings(DiscoverSettings, PredictSettings):
    """What a flow does with new images."""

    discover: bool = Field(True, description="Look for groups that the model's classes do not explain.")


class RunSettings(LabellingSettings, FitSettings, IngestSettings):
    """The options of the whole flow. One that has a `new_` twin describes only the training images."""

    new_labels: str | None = Field(None, description="As --labels, for the new images.")
    new_folders: Literal["top", "parent", "none"] | None = Field(
        None, description="As --folders, for the new images."
    )
    new_ids: str | None = Field(None, description="As --ids, for the new images.")
    new_split: Names = Field((), description="As --split, for the new images.")
    new_label_column: str | None = Field(None, description="As --label-column, for the new images.")

    def for_new_images(self) -> dict[str, Any]:
        """The options of `ingest` for the new images."""
        twins = {name.removeprefix("new_"): value for name, value in self if name.startswith("new_")}
        return self.given(IngestSettings) | twins

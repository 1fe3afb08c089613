"""The options of the deployments."""

from datetime import timedelta
from typing import Any

from pydantic import Field

from firstsight.pipelines.images.settings import ImageFitSettings, ImageIngestSettings, LabellingSettings
from firstsight.pipelines.runtime.settings import Duration, IngestSettings, Settings
from firstsight.pipelines.trends.delivery_settings import DeliverySettings, WebhookSettings
from firstsight.pipelines.trends.settings import (
    ReportSettings,
    ScanSettings,
    StorySettings,
    TrendFitSettings,
    TrendIngestSettings,
)

RECENT = {"recent": "1d"}
"""What an update's report lists unless told otherwise, so that its cost does not grow with history."""


class ScheduledSettings(IngestSettings):
    """Nobody watches a scheduled run, so one bad file must not hold back the others."""

    keep_going: bool = Field(True, description=IngestSettings.model_fields["keep_going"].description)

    def given(self, step: type[Settings]) -> dict[str, Any]:
        return super().given(step) | (
            {"keep_going": self.keep_going} if issubclass(step, IngestSettings) else {}
        )


class RefitSettings(ScheduledSettings, WebhookSettings, TrendFitSettings, TrendIngestSettings):
    """How a trend model is fitted, and what it must reach on held-out trends."""

    min_trends: int = Field(5, ge=1, description="Held-out trends that a model must be judged on.")
    min_caught: float = Field(
        0.3, ge=0, le=1, description="Share of the held-out trends that a model must alert on."
    )


class UpdateSettings(
    ScheduledSettings, DeliverySettings, ReportSettings, StorySettings, ScanSettings, TrendIngestSettings
):
    """How new dumps become alerts."""

    report: bool = Field(True, description="Write report.html.")


class ImageTrainSettings(ImageFitSettings, ImageIngestSettings):
    """How labelled dumps become an image model."""


class ImagePredictSettings(ScheduledSettings, LabellingSettings, ImageIngestSettings):
    """How new dumps become labels."""

    stale_after: Duration = Field(
        timedelta(hours=1), description="Input is stale once no new image has come for this long."
    )
    report: bool = Field(True, description="Write report.html.")

"""The options of `trends shapes`, `report` and `run`."""

from typing import Any

from pydantic import Field

from firstsight.pipelines.settings import Duration, Settings
from firstsight.pipelines.show_settings import ShortList
from firstsight.pipelines.trends.ingest_settings import IngestSettings
from firstsight.pipelines.trends.settings import FitSettings, Moment, ScanSettings
from firstsight.storage.errors import InputError


class ShapesSettings(Settings):
    """How past trends are clustered."""

    clusters: int | None = Field(None, ge=1, description="How many shapes. Default: the clearest of 2 to 6.")


class ReportSettings(ShortList, ShapesSettings):
    """What a report shows."""

    recent: Duration | None = Field(None, description="List only the alerts of so long before the end (1d).")


class RunSettings(ReportSettings, FitSettings, IngestSettings):
    """The options of every step of a run."""

    fit_until: Moment | None = Field(None, description="Fit only on buckets before this time, but scan all.")
    backtest: bool = Field(
        True, description="After fitting, judge forecasts on held-out data for the report."
    )

    def for_fitting(self) -> dict[str, Any]:
        return self.given(FitSettings) | ({"until": self.fit_until} if self.fit_until else {})

    def check_sources(self, onsets: object, model: object) -> None:
        """A model that is given is not fitted, so nothing that concerns fitting may come with it."""
        fitting = self.given(FitSettings).keys() - ScanSettings.model_fields.keys()
        changed = [name for name in fitting if getattr(self, name) != FitSettings.model_fields[name].default]
        if model and (
            stray := ["onsets"] * bool(onsets) + ["fit_until"] * bool(self.fit_until) + sorted(changed)
        ):
            raise InputError(
                f"--{stray[0].replace('_', '-')} is for fitting a model: leave out it or --model"
            )

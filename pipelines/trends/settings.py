"""The options of `trends fit`, `scan` and `backtest`."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from firstsight.pipelines.settings import Duration, Settings, format_duration, parse_duration


def parse_moment(value: Any) -> datetime | timedelta:
    """A time in naive UTC, or how long before the end of the data."""
    with suppress(ValueError):
        return parse_duration(value)
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
    except ValueError:
        raise ValueError("give a time such as 2024-05-01T12:00, or a duration such as 7d") from None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _spell_moment(value: Any) -> str:
    moment = parse_moment(value)
    return format_duration(moment) if isinstance(moment, timedelta) else moment.isoformat()


Moment = Annotated[str, BeforeValidator(_spell_moment)]
Positive = Annotated[float, Field(gt=0)]


class ScanSettings(Settings):
    """How counts are scored."""

    since: Moment | None = Field(None, description="Start here: a UTC time, or how long before the end (7d).")
    until: Moment | None = Field(None, description="Leave out buckets from here on; given as --since is.")


class ScanOutputSettings(ScanSettings):
    """How counts are scored, and what becomes of the scores that the output holds."""

    keep_past: bool = Field(
        False, description="With a new model: keep the output's scores, and apply it from the last bucket on."
    )


class FitSettings(ScanSettings):
    """How a model is learned from counts. A setting that is left out is chosen from the data."""

    method: Literal["auto", "paper"] = Field("auto", description="Tune on the data, or follow the paper.")
    false_alarms: Positive | None = Field(
        None, description="False alerts to allow per topic and day. Default: suits how often topics trend."
    )
    alerts_per_day: Positive | None = Field(None, description="Or a budget of all alerts, over all topics.")
    horizon: Duration | None = Field(None, description="How long before an onset an alert counts as right.")

    onset_rate: Positive | None = Field(
        None, description="With no onsets file: a topic trends on reaching this many posts a bucket."
    )
    onset_rank: int | None = Field(None, ge=1, description="Or on entering this many busiest topics.")
    onset_multiple: float | None = Field(
        None, gt=1, description="Or on reaching this multiple of its baseline. Default: 5, less if none does."
    )

    window: int | None = Field(None, ge=1, description="Buckets that are compared (the paper's T: 115).")
    history: int | None = Field(None, ge=1, description="Buckets in a reference (the paper's h: 210).")
    gamma: Positive | None = Field(None, description="How fast a vote fades with distance (γ: 10).")
    persistence: int | None = Field(None, ge=1, description="Buckets running above the threshold (D: 1).")
    references: int | None = Field(None, ge=2, description="The most references in the library.")
    baseline: int | None = Field(None, ge=2, description="Buckets that a topic's usual level is taken over.")
    warm_up: int | None = Field(None, ge=1, description="Covered buckets needed before the first score.")
    theta: Positive | None = Field(None, description="Paper: alert above this vote ratio (θ), uncalibrated.")
    smoothing: int | None = Field(None, ge=1, description="Paper: buckets that changes are summed over (80).")
    alpha: Positive | None = Field(None, le=4, description="Paper: the power of each change in rate (1.2).")
    beta: Positive | None = Field(None, le=4, description="Paper: the power of count over baseline (1).")
    seed: int = Field(0, ge=0, description="Seed for samples and folds.")

    def named(self, *names: str) -> list[str]:
        """Those of these options that are set, as the command line spells them."""
        return ["--" + name.replace("_", "-") for name in names if getattr(self, name) is not None]

    @property
    def outcomes(self) -> list[str]:
        return self.named("onset_rate", "onset_rank", "onset_multiple")

    @model_validator(mode="after")
    def _agree(self) -> Self:
        for rivals in (self.named("false_alarms", "alerts_per_day", "theta"), self.outcomes):
            if len(rivals) > 1:
                raise ValueError(f"{' and '.join(rivals)} set the same thing: give one of them")
        if self.method != "paper" and (stray := self.named("theta", "smoothing", "alpha", "beta")):
            raise ValueError(f"{stray[0]} is a setting of the paper's method: add --method paper")
        if self.window and self.history and self.history < self.window:
            raise ValueError(f"--history {self.history} is shorter than --window {self.window}: raise it")
        return self


class BacktestSettings(FitSettings):
    """How forecasts are judged."""

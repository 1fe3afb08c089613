"""The options of the trends steps."""

import re
import zoneinfo
from datetime import timedelta
from typing import Annotated, Any, Literal, Self

import webencodings
from pydantic import Field, field_validator, model_validator

from firstsight.pipelines.runtime.settings import Duration, IngestSettings, Moment, Names, Settings
from firstsight.pipelines.show_settings import ShortList
from firstsight.pipelines.trends.delivery_settings import DeliverySettings
from firstsight.storage.errors import InputError


class TrendIngestSettings(IngestSettings):
    """How dumps become counts. A store remembers them, so that adding files to it needs none."""

    bin: Duration | None = Field(
        None, description="Size of a bucket. Default: a count table's own step, and 2min for posts."
    )
    topics: Literal["hashtags", "words"] = Field(
        "hashtags", description="What to count in posts: their hashtags, or all their words, in any script."
    )
    language: Names | None = Field(
        None,
        description="Leave out the posts that are marked with another language than these, such as en,de.",
    )
    min_count: int | None = Field(
        None,
        ge=1,
        description="Posts that a topic needs for a row. Default: 5 for hashtags and words, else 1.",
    )
    keep: Duration | None = Field(
        None, description="Keep only this much of the latest data, such as 30d. Default: keep it all."
    )
    time_column: str | None = Field(None, description="The column of times, if its name is unusual.")
    topic_column: str | None = Field(
        None, description="The column of topics. For posts, it takes the place of hashtags."
    )
    count_column: str | None = Field(None, description="The column of counts, if its name is unusual.")
    text_column: str | None = Field(None, description="The column of posts' text, if its name is unusual.")
    id_column: str | None = Field(None, description="The column of posts' ids, if its name is unusual.")
    author_column: str | None = Field(None, description="The column of authors, if its name is unusual.")
    no_header: bool = Field(False, description="Text has no header row: name its columns by number, from 1.")
    ignore_columns: Names = Field((), description="Columns to leave out.")
    records: str | None = Field(
        None, description="Where a JSON document has its rows, as in data.items. Default: where it has times."
    )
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
    time_format: str | None = Field(
        None, description="A strptime pattern for times of an unusual form, such as '%d.%m.%Y %Hh%M'."
    )
    decimal: Literal["point", "comma"] | None = Field(
        None, description="The decimal mark in counts. Default: as each file settles it."
    )
    encoding: str = Field(
        "utf-8", description="The encoding of text files, such as windows-1252. A byte-order mark wins."
    )
    set_aside: str | None = Field(None, description="Carry on past bad rows, and list them in this CSV file.")

    @field_validator("bin")
    @classmethod
    def _at_most_a_week(cls, size: timedelta | None) -> timedelta | None:
        if size and size > timedelta(weeks=1):
            raise ValueError("a bucket may be from a second to a week")
        return size

    @field_validator("keep")
    @classmethod
    def _at_least_a_day(cls, period: timedelta | None) -> timedelta | None:
        if period and period < timedelta(days=1):
            raise ValueError("keep at least a day, as in 30d or 12w (m means minutes, and not months)")
        return period

    @field_validator("language")
    @classmethod
    def _language_codes(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        codes = {re.split("[-_]", name.lower())[0] for name in names or ()}
        if not all(re.fullmatch("[a-z]{2,3}", code) for code in codes):
            raise ValueError("give codes of two or three letters, such as en,de")
        return tuple(sorted(codes)) or None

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


DETECTORS = ("auto", "paper", "no vote", "boosting", "ratio", "volume", "z-score", "author ratio", "authors")
"""What a backtest compares."""

Positive = Annotated[float, Field(gt=0)]


class ScanSettings(Settings):
    """How counts are scored."""

    since: Moment | None = Field(
        None, description="Start at this UTC time, or this long before the end, as in 7d."
    )
    until: Moment | None = Field(None, description="Stop at this UTC time, or this long before the end.")


class StorySettings(Settings):
    """What stories hold. A scores store remembers it."""

    examples: bool = Field(True, description="Keep example posts with the scores, and take titles from them.")


class ScanOutputSettings(StorySettings, ScanSettings):
    """How counts are scored, and what becomes of the scores that the output holds."""

    keep_past: bool = Field(
        False, description="With a new model: keep the output's scores, and apply it from the last bucket on."
    )


class TrendFitSettings(ScanSettings):
    """How a model is learned from counts. A setting that is left out is chosen from the data."""

    method: Literal["auto", "paper"] = Field("auto", description="Tune on the data, or follow the paper.")
    false_alarms: Positive | None = Field(
        None, description="False alerts to allow per topic and day. Default: suits how often topics trend."
    )
    alerts_per_day: Positive | None = Field(None, description="Alerts to allow a day, over all topics.")
    stories_per_day: Positive | None = Field(None, description="Stories to allow a day, over all topics.")
    horizon: Duration | None = Field(None, description="How long before an onset an alert counts as right.")

    onset_rate: Positive | None = Field(
        None, description="With no onsets file: a topic trends on reaching this many posts a bucket."
    )
    onset_rank: int | None = Field(
        None, ge=1, description="With no onsets file: it trends on entering this many busiest topics."
    )
    onset_multiple: float | None = Field(
        None,
        gt=1,
        description="With no onsets file: it trends at this multiple of its usual level. Default: 5.",
    )

    verdicts: str | None = Field(
        None, description="A table of alerts marked right or wrong, from `trends mark`."
    )
    window: int | None = Field(None, ge=1, description="The most recent buckets that are compared (T).")
    history: int | None = Field(None, ge=1, description="Buckets in a past trend's curve (the paper's h).")
    gamma: Positive | None = Field(None, description="How fast a vote fades with distance (γ).")
    vote_weight: float | None = Field(
        None, ge=0, le=2, description="How much the vote counts; 0 turns it off."
    )
    persistence: int | None = Field(
        None, ge=1, description="Buckets in a row that must pass the threshold (D)."
    )
    references: int | None = Field(
        None,
        ge=2,
        description="The most references in the library, each worth 100 windows unless the method is paper. "
        "Default: 2,500; paper 1,000.",
    )
    baseline: int | None = Field(None, ge=2, description="Buckets that a topic's usual level is taken over.")
    warm_up: int | None = Field(None, ge=1, description="Covered buckets needed before the first score.")
    theta: Positive | None = Field(None, description="Paper: alert above this vote ratio (θ), uncalibrated.")
    smoothing: int | None = Field(None, ge=1, description="Paper: buckets that changes are summed over.")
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
        budgets = self.named("false_alarms", "alerts_per_day", "stories_per_day", "theta")
        for rivals in (budgets, self.outcomes):
            if len(rivals) > 1:
                raise ValueError(f"{' and '.join(rivals)} set the same thing: give one of them")
        if self.method != "paper" and (stray := self.named("theta", "smoothing", "alpha", "beta")):
            raise ValueError(f"{stray[0]} is a setting of the paper's method: add --method paper")
        if self.method == "paper" and self.vote_weight is not None:
            raise ValueError("--vote-weight is no setting of --method paper: leave one of them out")
        if self.window and self.history and self.history < self.window:
            raise ValueError(f"--history {self.history} is shorter than --window {self.window}: raise it")
        return self


class BacktestSettings(TrendFitSettings):
    """How forecasts are judged."""

    detectors: Names | None = Field(
        None, description=f"Compare the model with only some of: {', '.join(DETECTORS)}. Default: all."
    )

    @field_validator("detectors")
    @classmethod
    def _known_detectors(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and not {*names} <= {*DETECTORS}:
            raise ValueError(f"give some of {', '.join(DETECTORS)}")
        return names


class ShapesSettings(Settings):
    """How past trends are clustered."""

    clusters: int | None = Field(None, ge=1, description="How many shapes. Default: the clearest of 2 to 6.")


class ReportSettings(ShortList, ShapesSettings):
    """What a report shows."""

    recent: Duration | None = Field(
        None, description="List only the stories at the end of the data, as in 1d."
    )


class TrendRunSettings(
    DeliverySettings, ReportSettings, StorySettings, BacktestSettings, TrendIngestSettings
):
    """The options of every step of a run."""

    fit_until: Moment | None = Field(None, description="Fit only on buckets before this time, but scan all.")
    backtest: bool = Field(
        True, description="After fitting, judge forecasts on held-out data for the report."
    )

    def for_fitting(self) -> dict[str, Any]:
        return self.given(TrendFitSettings) | ({"until": self.fit_until} if self.fit_until else {})

    def check_sources(self, onsets: object, model: object) -> None:
        """A model that is given is not fitted, so nothing that concerns fitting may come with it."""
        fitting = self.given(TrendFitSettings).keys() - ScanSettings.model_fields.keys()
        changed = [
            name for name in fitting if getattr(self, name) != TrendFitSettings.model_fields[name].default
        ]
        if model and (
            stray := ["onsets"] * bool(onsets) + ["fit_until"] * bool(self.fit_until) + sorted(changed)
        ):
            option = "--" + stray[0].replace("_", "-")
            raise InputError(f"{option} is for fitting a model, and --model gives one: leave one of them out")

"""Whether an update is to be trusted: its rate of alerts, and the age of its input."""

from dataclasses import dataclass
from datetime import timedelta

import pandas as pd
import xarray as xr

from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.show import show
from firstsight.pipelines.trends.accuracy import spell_rate
from firstsight.storage.store.inputs import open_any

_DAY = pd.Timedelta(days=1)
# Input is stale after the longer of these. A judgement: a dump or two may be late without harm.
_STALE_AFTER, _STALE_BUCKETS = pd.Timedelta(minutes=30), 3


@dataclass(frozen=True)
class Health:
    """The rate of alerts over the last day of data (or bucket, if longer), beside the rates to expect."""

    alerts_per_day: float
    asked_alerts_per_day: float | None
    false_alerts_per_day: float
    freshness: Freshness

    def __str__(self) -> str:
        asked = f" Asked for: {self.asked_alerts_per_day:.3g} a day." if self.asked_alerts_per_day else ""
        return (
            f"Alert rate: {self.alerts_per_day:,.0f} a day.{asked} On held-out data the model raised "
            f"{spell_rate(self.false_alerts_per_day)}, besides the true ones."
        )


def check_health(counts: str, out: str, stale_after: timedelta | None = None) -> Health:
    folder = RunFolder(out)
    scores_path = folder.store("scores")
    scores, model = open_any(scores_path), open_any(folder.store("model")).attrs
    bucket = pd.Timedelta(seconds=scores.attrs["bin_seconds"])
    first, last = scores.indexes["time"][[0, -1]]
    end = last + bucket
    start = max(first, end - max(_DAY, bucket))
    recent = open_any(counts).sel(time=slice(start, last))
    covered = int(recent["covered"].sum()) if "covered" in recent else recent.sizes["time"]
    per_day = len(show(scores_path, since=start)) / (max(covered, 1) * bucket / _DAY)
    return Health(
        per_day,
        model["settings"]["alerts_per_day"],
        model["validation"]["false_alerts_per_day"] or 0,
        input_freshness(scores, stale_after),
    )


def input_freshness(scores: xr.Dataset, stale_after: timedelta | None) -> Freshness:
    bucket = pd.Timedelta(seconds=scores.attrs["bin_seconds"])
    stale_after = stale_after or max(_STALE_AFTER, _STALE_BUCKETS * bucket)
    return Freshness.of(scores.indexes["time"][-1] + bucket, stale_after)

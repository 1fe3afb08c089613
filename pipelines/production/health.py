"""Whether an update is to be trusted: its rate of alerts, and the age of its input."""

from dataclasses import dataclass
from datetime import timedelta

import pandas as pd

from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.show import show
from firstsight.storage.store.inputs import open_any

_DAY = pd.Timedelta(days=1)
# Input is stale after the longer of these. A judgement: a dump or two may be late without harm.
_STALE_AFTER, _STALE_BUCKETS = pd.Timedelta(minutes=30), 3


@dataclass(frozen=True)
class Health:
    """The rate of alerts over the last day of data (or bucket, if longer), beside the rate asked for."""

    alerts_per_day: float
    alerts_per_topic_day: float
    asked_alerts_per_day: float | None
    asked_false_alarms: float | None
    freshness: Freshness

    def __str__(self) -> str:
        asked = "no rate, since the threshold was given"
        if self.asked_alerts_per_day:
            asked = f"{self.asked_alerts_per_day:.3g} a day"
        elif self.asked_false_alarms is not None:
            asked = f"{self.asked_false_alarms:.3g} false ones per topic and day, with true ones on top"
        return (
            f"Alert rate: {self.alerts_per_day:,.0f} a day, or {self.alerts_per_topic_day:.3g} per topic and "
            f"day. Asked for: {asked}."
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
        per_day / max(scores.sizes["topic"], 1),
        model["settings"]["alerts_per_day"],
        model["validation"]["false_alarms_asked"],
        Freshness.of(end, stale_after or max(_STALE_AFTER, _STALE_BUCKETS * bucket)),
    )

"""How old a run's input is."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import pandas as pd

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.storage.files.locations import Location
from firstsight.storage.store.generations import ROOT


@dataclass(frozen=True)
class Freshness:
    input_end: str
    input_age_seconds: float
    stale: bool

    @classmethod
    def of(cls, end: pd.Timestamp, stale_after: timedelta) -> Self:
        """For input that ends at a time in naive UTC."""
        age = pd.Timestamp.now("UTC").tz_localize(None) - end
        return cls(end.isoformat(timespec="seconds"), age.total_seconds(), age > stale_after)

    @classmethod
    def of_store(cls, store: str, stale_after: timedelta) -> Self:
        """For input with no times of its own, such as images: it ends when its store last changed."""
        root = Location.of(store) / ROOT
        return cls.of(pd.Timestamp(root.fs.modified(root.url)).tz_convert(None), stale_after)

    def __str__(self) -> str:
        return (
            f"{'The input is STALE: it' if self.stale else 'The input'} ends at {self.input_end} UTC, "
            f"{spell_seconds(max(self.input_age_seconds, 0))} ago."
        )

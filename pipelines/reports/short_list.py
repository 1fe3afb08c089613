"""Cutting rows down to those that a reader asked for."""

import pandas as pd

from firstsight.pipelines.show_settings import ShortList
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import read_lines
from firstsight.storage.trends.text.topics import fold_typed


def short_list(rows: pd.DataFrame, settings: ShortList, rank: str | None) -> pd.DataFrame:
    """The rows without muted topics, and only the top ones by the column `rank` if that is asked for."""
    muted = list(settings.mute)
    if settings.mute_file:
        muted += read_lines(
            Location.of(settings.mute_file), "--mute-file names a file with a topic on each line"
        )
    if muted:
        if "topic" not in rows:
            raise InputError("--mute leaves out topics, and this store has none: leave the option out")
        rows = rows[~rows["topic"].map(fold_typed).isin(set(map(fold_typed, muted)))]
    if settings.top:
        rows = (rows.sort_values(rank, ascending=False, kind="stable") if rank else rows).head(settings.top)
    return rows.reset_index(drop=True)

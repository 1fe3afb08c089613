"""The log of alerts sent. It only grows, whatever late rows or a new model do to the scores.

It is a folder with a Parquet file for each day of alerts, so that an update touches only the latest.
"""

import io
import json
from collections.abc import Callable
from typing import Any

import pandas as pd
import pyarrow as pa
import xarray as xr

from firstsight.pipelines.reports.short_list import short_list
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.show import show
from firstsight.pipelines.show_settings import ShortList
from firstsight.pipelines.trends.run_steps import SENT_LOG
from firstsight.pipelines.trends.stories.pages import keep_story_ids
from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.inputs import open_any
from firstsight.storage.store.lease import Lease
from firstsight.storage.store.ledger import Ledger, first_change

_PROGRESS = "_progress.json"  # readers of a Parquet folder skip such a name
_FILE = "%Y-%m-%d.parquet"

STILL_NEWS = pd.Timedelta(days=1)
"""How old an alert may be, and still be sent once it comes to light. A judgement."""


def send_new_alerts(out: str, send: Callable[[pd.DataFrame], None], settings: ShortList) -> pd.DataFrame:
    """Hand `send` the folder's alerts that it has not had, then log them, and return them.

    Sending comes first so that a crash between the two loses nothing: the same ids are sent once more.
    """
    folder = RunFolder(out)
    log = folder.file(SENT_LOG)
    lease = Lease(folder.file(f".{SENT_LOG}.lease"), log)
    try:
        # The ledger is read first: alerts that change from here on are looked at again next time.
        ledger = Ledger.read(Location(store := folder.store("scores")))
        scores = open_any(store)
        progress, since = _advance(json.loads((log / _PROGRESS).read() or "{}"), folder, scores, ledger)
        same_burst = pd.Timedelta(seconds=scores.attrs["bin_seconds"]) * max(scores.attrs["cooldown"] - 1, 0)
        new = _unlogged(show(store, since=since), log, same_burst)
        wanted = short_list(new, settings.model_copy(update={"top": None}), None)
        if len(wanted):
            keep_story_ids(store)
            send(wanted)
        # Muted alerts are logged too, or lifting a mute would send its whole past.
        muted = ~new["id"].isin(wanted["id"])
        lease.confirm()
        _append(log, new.assign(model=progress["model"], muted=muted, logged=pd.Timestamp.now("UTC")))
        (log / _PROGRESS).write_if_changed(json.dumps(progress).encode())
        return wanted
    finally:
        lease.release()


def _advance(
    old: dict[str, Any], folder: RunFolder, scores: xr.Dataset, ledger: Ledger
) -> tuple[dict[str, Any], pd.Timestamp]:
    """The log's next record of progress, and the earliest time at which the scores may hold a new alert."""
    model, times = scores.attrs["settings"]["model"], scores.indexes["time"]
    end = times[-1] + pd.Timedelta(seconds=scores.attrs["bin_seconds"])
    if not old:  # the history that the first model learned from is never sent
        start = min(pd.Timestamp(open_any(folder.store("model")).attrs["period"][1]), end)
    else:  # a new model starts at the last bucket of the old one, which may still have been filling
        start = pd.Timestamp(old["applies_from" if old["model"] == model else "last_bucket"])
    # Where stray times had stretched the axis, the log has run ahead of the stream.
    if has_shrunk := bool(old) and pd.Timestamp(old["last_bucket"]) > times[-1]:
        start = start if start <= times[-1] else _resume_at(folder.file(SENT_LOG), end)
    page = first_change(old["pages"], ledger.shown) if old and not (ledger.publishing or has_shrunk) else 0
    step = len(times) if page is None else page * ledger.chunks["time"]
    progress = {"applies_from": start.isoformat(), "last_bucket": times[-1].isoformat()}
    since = max(start, times[step] if step < len(times) else end)
    return progress | {"model": model, "pages": ledger.shown}, since


def _resume_at(log: Location, end: pd.Timestamp) -> pd.Timestamp:
    """Where a log that had fallen silent takes up again: after its last alert, and not in the far past."""
    start = end - STILL_NEWS
    logged = [rows["time"] for rows in _read_from(log, start)]
    return max([start, *(time for times in logged for time in times if time < end)])


def _unlogged(rows: pd.DataFrame, log: Location, same_burst: pd.Timedelta) -> pd.DataFrame:
    """The rows with no logged alert on their topic within `same_burst`: late posts can move an alert."""
    if not len(rows):
        return rows
    if not (days := _read_from(log, rows["time"].min() - same_burst)):
        return rows
    times, types = ["topic", "time"], {"topic": object}
    logged = pd.concat(days)[times].astype(types).assign(known=True).sort_values("time")
    nearest = pd.merge_asof(
        rows[times].astype(types), logged, on="time", by="topic", direction="nearest", tolerance=same_burst
    )
    return rows[nearest["known"].isna().to_numpy()]


def _append(log: Location, rows: pd.DataFrame) -> None:
    for name, day in rows.groupby(rows["time"].dt.strftime(_FILE)):
        file = log / str(name)
        content = pd.concat([_read(file), day] if file.exists() else [day]).to_parquet(index=False)
        file.write(content)
        _widen_first_day(log, from_parquet(content).schema)


def _widen_first_day(log: Location, schema: pa.Schema) -> None:
    """Readers take a folder's columns from its first file, which an earlier release may have written."""
    first = _days(log)[0]
    table = from_parquet(first.read() or b"")
    if added := [column for column in schema if column.name not in table.column_names]:
        for column in added:
            table = table.append_column(column, pa.nulls(len(table), column.type))
        first.write(to_parquet(table))


def _days(log: Location) -> list[Location]:
    return [log / name for name in log.children() if name[0].isdigit()]


def _read_from(log: Location, start: pd.Timestamp) -> list[pd.DataFrame]:
    """The log's tables, from the day of `start` on."""
    first = start.strftime(_FILE)
    return list(thread_map(_read, [day for day in _days(log) if day.name >= first]))


def _read(file: Location) -> pd.DataFrame:
    return pd.read_parquet(io.BytesIO(file.read() or b""))

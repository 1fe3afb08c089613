"""The log of alerts sent. It only grows, whatever late rows or a new model do to the scores."""

import io
from collections.abc import Callable

import pandas as pd

from firstsight.pipelines.run_folder import RunFolder
from firstsight.pipelines.show import short_list, show
from firstsight.pipelines.show_settings import ShortList
from firstsight.storage.inputs import open_any
from firstsight.storage.lease import Lease
from firstsight.storage.locations import Location

LOG = "alerts_sent.parquet"


def send_new_alerts(out: str, send: Callable[[pd.DataFrame], None], settings: ShortList) -> pd.DataFrame:
    """Hand `send` the folder's alerts that are news, then log them, and return them.

    Sending comes first so that a crash between the two loses nothing: the same ids are sent once more.
    """
    file = Location.of(out) / LOG
    lease = Lease(Location.of(out) / f".{LOG}.lease", file)
    try:
        content = file.read()
        log = pd.read_parquet(io.BytesIO(content)) if content else pd.DataFrame()
        progress, new = _news(RunFolder(out), log)
        wanted = short_list(new, settings.model_copy(update={"top": None}), None)
        if len(wanted):
            send(wanted)
        if len(new) or progress != log.attrs:
            # Muted alerts are logged too, or lifting a mute would send its whole past.
            new = new.assign(
                model=progress["model"], muted=~new["id"].isin(wanted["id"]), logged=pd.Timestamp.now("UTC")
            )
            log = pd.concat([rows for rows in (log, new) if len(rows)] or [new], ignore_index=True)
            log.attrs = dict(progress.items())
            lease.confirm()
            file.write(log.to_parquet(index=False))
        return wanted
    finally:
        lease.release()


def _news(folder: RunFolder, log: pd.DataFrame) -> tuple[dict[str, str], pd.DataFrame]:
    """How far the log will have come, which its file keeps as attributes; and the alerts that it lacks."""
    scores = open_any(folder.store("scores"))
    model, last = scores.attrs["settings"]["model"], pd.Timestamp(scores["time"].values[-1])
    bucket = pd.Timedelta(seconds=scores.attrs["bin_seconds"])
    if not log.attrs:  # the history that the first model learned from is not news
        start = min(pd.Timestamp(open_any(folder.store("model")).attrs["period"][1]), last + bucket)
    else:  # a new model starts at the last bucket of the old one, which may still have been filling
        start = pd.Timestamp(log.attrs["applies_from" if log.attrs["model"] == model else "last_bucket"])
    rows = show(folder.store("scores"))
    rows = rows[rows["time"] >= start]
    if len(log) and len(rows):
        # An alert that moved by a few buckets has a new id, but it is the same burst.
        times = ["topic", "time"]
        nearest = pd.merge_asof(
            rows[times].astype({"topic": object}),
            log[times].astype({"topic": object}).assign(known=True).sort_values("time"),
            on="time",
            by="topic",
            direction="nearest",
            tolerance=bucket * max(scores.attrs["cooldown"] - 1, 0),
        )
        rows = rows[nearest["known"].isna().to_numpy()]
    return {"model": model, "applies_from": start.isoformat(), "last_bucket": last.isoformat()}, rows

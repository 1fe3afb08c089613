"""The cost of an update as history grows: a dump every ten minutes, and new hashtags every day.

Each day's dumps are taken in together, but for one. That is the update which is measured, in a
fresh process that has scanned a little, so that starting up does not hide the work. The same number of
hashtags is new each day, and silent afterwards. The last row is the first update after a refit.
"""

import argparse
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from timing import in_process, machine, seconds, table

from firstsight.pipelines.production.health import check_health
from firstsight.pipelines.production.models import refit, use_model
from firstsight.pipelines.production.sent import send_new_alerts
from firstsight.pipelines.production.settings import RECENT, RefitSettings, UpdateSettings
from firstsight.pipelines.trends.ingest.step import ingest
from firstsight.pipelines.trends.run_steps import report_run
from firstsight.pipelines.trends.scan.step import scan

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.history import START, between, make_history

FIT_DAYS, ONE_DAY = 2, pd.Timedelta(days=1)


def update(dumps, out):
    """The seconds that each step of the deployment takes, and the CPU seconds of all."""
    start = time.process_time()
    counts = f"{out}/counts.zarr"
    steps = [
        lambda: ingest(dumps, counts),
        lambda: scan(counts, use_model(out, None), f"{out}/scores.zarr", overwrite=True, keep_past=True),
        lambda: (send_new_alerts(out, lambda rows: None, UpdateSettings()), check_health(counts, out)),
        lambda: report_run(counts, out, **RECENT),
    ]
    return [*map(seconds, steps), time.process_time() - start]


def days_dumps(lasting, day, posts, tags):
    """A table of posts for each ten minutes."""
    random, start = np.random.default_rng(day), START + day * ONE_DAY
    rows = lasting[lasting["time"].between(start, start + ONE_DAY, inclusive="left")]
    weights = 1 / np.arange(1, tags + 1)
    passing = {
        "time": start + pd.to_timedelta(random.integers(86_400, size=posts), "s"),
        "topic": [f"day{day}tag{tag}" for tag in random.choice(tags, posts, p=weights / weights.sum())],
    }
    rows = pd.concat([rows.loc[rows.index.repeat(rows["count"])], pd.DataFrame(passing)], ignore_index=True)
    dump = pd.DataFrame(
        {"id": day * 10**9 + rows.index, "time": rows["time"], "text": "see #" + rows["topic"]}
    )
    return list(dump.groupby(dump["time"].dt.floor("10min").dt.strftime("%Y%m%d-%H%M")))


def month(root, days, posts, tags, every):
    lasting, onsets = (rows[rows["topic"].str.isalnum()] for rows in make_history(days, usual=1.0))
    (dumps := root / "dumps").mkdir()
    (root / "onsets.parquet").write_bytes(between(onsets, 0, FIT_DAYS, "onset"))
    counts = f"{(out := str(root / 'out'))}/counts.zarr"

    def fit(**options):
        settings = RefitSettings(min_caught=0, until=START + FIT_DAYS * ONE_DAY, **options)
        assert not refit(counts, str(root / "onsets.parquet"), out, settings).objection

    def deliver(tables):
        for name, dump in tables:
            dump.to_parquet(dumps / f"{name}.parquet", index=False)

    def measure(label):
        code = "import sys, month, warm; print(month.update(*sys.argv[1:]))"
        times, peak = in_process(code, dumps, out, PYTHONPATH=os.pathsep.join(sys.path))
        sizes = len(list(dumps.iterdir())), xr.open_zarr(counts).sizes["topic"]
        return label, *(f"{n:,}" for n in sizes), *(f"{n:.1f}" for n in json.loads(times)), f"{peak:.0f}"

    for day in range(1, days + 1):
        tables = days_dumps(lasting, day - 1, posts, tags)
        deliver(tables[:-2])
        if day == FIT_DAYS:
            ingest(dumps, counts)
            fit()
        if measured := day in (FIT_DAYS, days) or (day > FIT_DAYS and day % every == 0):
            update(dumps, out)
        deliver(tables[-2:-1])
        if measured:
            yield measure(day)
        deliver(tables[-1:])
    fit(false_alarms=0.05)
    yield measure(f"{days}, new model")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--posts", type=int, default=100_000, help="a day, on that day's new hashtags")
    parser.add_argument("--tags", type=int, default=3_500, help="new hashtags a day")
    parser.add_argument("--every", type=int, default=7, help="days between measured updates")
    args = parser.parse_args()
    print(machine())
    header = [
        "Day",
        "Dumps",
        "Topics",
        "Ingest (s)",
        "Scan (s)",
        "Alerts (s)",
        "Report (s)",
        "CPU (s)",
        "Peak (MB)",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        table("An update of ten minutes", header, month(Path(scratch), **vars(args)))

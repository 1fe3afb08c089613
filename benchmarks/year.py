"""A year of updates with `--keep 30d`, on a stream that has new hashtags every day.

Each day's hashtags are silent afterwards. Beside them run some lasting ones, of which a few trend each day.
Old dumps stay in the folder. So that a year takes minutes, the dumps of several days are taken in together,
by an update that also drops old data. Every four weeks, the last bucket comes in an update of its own.
"""

import argparse
import logging
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import warm  # noqa: F401
from timing import PEAK, machine, seconds, table

from firstsight import trends
from firstsight.pipelines.production.health import check_health
from firstsight.pipelines.production.sent import send_new_alerts
from firstsight.pipelines.production.settings import UpdateSettings
from firstsight.pipelines.trends.run_steps import SENT_LOG

START, DAY, BUCKET = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1), pd.Timedelta("15min")
LASTING, LASTING_POSTS, POSTS_PER_TAG, AUTHORS = 100, 2000, 8, 100_000
TRENDS, TREND_POSTS = 2, 150  # a day, and in each
MEASURE_EVERY = 28  # days


def days_posts(day, tags):
    """A day's posts in order of time, and its onsets."""
    random = np.random.default_rng(day)
    trending = [f"lasting{(TRENDS * day + number) % LASTING}" for number in range(TRENDS)]
    onsets = random.integers(4 * 3600, 22 * 3600, TRENDS)
    topics = [
        *(f"day{day:03}tag{tag}" for tag in random.integers(tags, size=tags * POSTS_PER_TAG)),
        *(f"lasting{tag}" for tag in random.integers(LASTING, size=LASTING_POSTS)),
    ]
    times = random.integers(86_400, size=len(topics))
    rising = onsets[:, None] + 1800 - random.exponential(2700, (TRENDS, TREND_POSTS)).clip(max=4 * 3600)
    times, topics = np.append(times, rising.astype(int)), [*topics, *np.repeat(trending, TREND_POSTS)]
    posts = {
        "id": day * 10**9 + np.arange(len(times)),
        "time": START + day * DAY + pd.to_timedelta(times, "s"),
        "author": random.integers(AUTHORS, size=len(times)),
        "text": [f"post {number} on #{topic}" for number, topic in enumerate(topics)],
    }
    starts = START + day * DAY + pd.to_timedelta(onsets, "s")
    return pd.DataFrame(posts).sort_values("time"), pd.DataFrame({"topic": trending, "onset": starts})


def sizes(*folders):
    """Their megabytes, and their number of files."""
    found = [path.stat().st_size for folder in folders for path in folder.rglob("*") if path.is_file()]
    return f"{sum(found) / 1e6:.1f}", f"{len(found):,}"


def year(root, days, tags, every, keep):
    (dumps := root / "dumps").mkdir()
    counts, model, scores = (root / f"out/{name}.zarr" for name in ("counts", "model", "scores"))
    onsets, sent = [], []

    def ingest():
        return trends.ingest(dumps, counts, bin=BUCKET, keep=keep)

    def update():
        ingest()
        trends.scan(counts, model, scores, overwrite=True, keep_past=True)
        send_new_alerts(str(root / "out"), lambda rows: sent.extend(rows["id"]), UpdateSettings())
        check_health(str(counts), str(root / "out"))

    for day in range(1, days + 1):
        posts, trending = days_posts(day - 1, tags)
        onsets.append(trending)
        is_measured = day % MEASURE_EVERY == 0
        is_held = is_measured & (posts["time"] >= START + day * DAY - BUCKET)
        posts[~is_held].to_parquet(dumps / f"{day:03}.parquet", index=False)
        if day == MEASURE_EVERY:
            trends.fit(ingest(), pd.concat(onsets), model)
        if is_measured:
            Path("/proc/self/clear_refs").write_text("5")  # resets the peak
            large = seconds(update)
            posts[is_held].to_parquet(dumps / f"{day:03}-end.parquet", index=False)
            small, peak = seconds(update), eval(PEAK)
            assert len(set(sent)) == len(sent), "an alert was sent twice"
            state = f"{ingest().sizes['topic']:,}", f"{small:.1f}", f"{large:.1f}", f"{peak:.0f}"
            yield day, *state, *sizes(counts, scores), len(sent), sizes(root / "out" / SENT_LOG)[1]
        elif day > MEASURE_EVERY and day % every == 0:
            update()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--tags", type=int, default=1000, help="new hashtags a day")
    parser.add_argument("--every", type=int, default=14, help="days between updates")
    parser.add_argument("--keep", default="30d")
    options = parser.parse_args()
    logging.getLogger("firstsight").setLevel(logging.ERROR)
    header = [
        "Day",
        "Topics",
        "Update (s)",
        "Update that drops (s)",
        "Peak MB",
        "Stores' MB",
        "Stores' files",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        rows = year(Path(scratch), **vars(options))
        table(f"A year of updates, on {machine()}", [*header, "Alerts sent", "Log's files"], rows)

"""Default settings on real counts, judged from the scores alone."""

import zlib

import numpy as np
import pandas as pd

from firstsight import trends


def held_out(counts):
    names = counts["topic"].values
    return np.array([zlib.crc32(name.removeprefix("quiet_").encode()) % 2 for name in names], bool)


def test_held_out_twitter_trends_are_caught_early_and_quiet_topics_left_alone(data, tmp_path):
    folder = data / "trends" / "twitter_trends"
    counts = trends.ingest([folder / "counts.parquet"], tmp_path / "counts.zarr").load()
    model = trends.fit(counts.isel(topic=~held_out(counts)), folder / "onsets.csv")
    scores = trends.scan(counts.isel(topic=held_out(counts)), model)["score"].fillna(-np.inf)
    trended = np.isin(scores["topic"].values.tolist(), pd.read_csv(folder / "onsets.csv")["topic"].tolist())
    peaks = np.sort(scores.values[~trended].max(axis=1))
    above = scores.values[trended] > peaks[-1 - int(0.04 * len(peaks))]
    minutes_left = 2 * np.arange(153, -1, -1)  # every series ends at its onset
    assert above.any(axis=1).mean() >= 0.92
    assert (above * minutes_left).max(axis=1).mean() >= 42

    quiet = trends.ingest([folder / "quiet_counts.parquet"], tmp_path / "quiet.zarr")
    alert = trends.scan(quiet, model)["alert"].values[held_out(quiet)]
    assert alert.mean() * 720 <= model.attrs["validation"]["false_alarms_asked"]


def test_the_false_alarm_rate_holds_on_a_later_month_of_tickers(data, tmp_path):
    folder = data / "trends" / "ticker_tweets"
    counts = trends.ingest([folder / "counts.csv.gz"], tmp_path / "counts.zarr")
    model = trends.fit(counts, folder / "onsets.csv", until="21d", false_alarms=0.25)
    alerts = trends.scan(counts, model, since="21d")["alert"].values.sum()
    # 52 false alerts are asked for, and 7 events fall in these three weeks.
    assert 30 <= alerts <= 90

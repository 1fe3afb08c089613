"""Generated counts with known trends."""

import numpy as np
import pandas as pd
import xarray as xr

START, BIN = pd.Timestamp("2024-01-01"), pd.Timedelta("10min")
DAY = 144


def as_counts(values, bin=BIN, topics=None, **variables):
    values = np.asarray(values)
    coords = {
        "topic": np.array(topics or [f"tag{row}" for row in range(len(values))], object),
        "time": pd.date_range(START, periods=values.shape[1], freq=bin),
    }
    others = {name: ("time", value) for name, value in variables.items()}
    return xr.Dataset({"count": (("topic", "time"), values), **others}, coords)


def world(seed, topics=60, steps=700, trends=30):
    """Topics of uneven volume that flare up now and then. A trend builds for 12 buckets before its onset."""
    random, time = np.random.default_rng(seed), np.arange(steps)
    level = np.exp(random.uniform(-1, 3.5, (topics, 1)))
    rate = np.repeat(level, steps, axis=1)
    for row in random.integers(0, topics, topics * steps // 250):
        age = time - random.integers(steps)
        rate[row] += (level[row] + 1) * random.exponential(1.2) * np.exp(-abs(age) / 3)
    rows, onsets = random.permutation(topics)[:trends], random.integers(steps // 10, steps - 10, trends)
    for row, onset in zip(rows, onsets, strict=True):
        rate[row] += (level[row] + 2) * 30 * np.exp(-abs(time - onset) / 4)
    table = pd.DataFrame({"topic": [f"tag{row}" for row in rows], "onset": START + onsets * BIN})
    return as_counts(random.poisson(rate)), table


def burst(steps, at, level=5.0, height=30):
    """The rate of one topic with a trend."""
    return level + (level + 2) * height * np.exp(-abs(np.arange(steps) - at) / 4)


def leads(alerts, onsets):
    """For each alert, the buckets from its end to its topic's onset; NaN if the topic has none."""
    onset = alerts["topic"].map(onsets.set_index("topic")["onset"])
    return ((onset - alerts["time"]) / BIN - 1).to_numpy(float)

"""Generated counts with trends in them. The benchmarks use them too."""

import numpy as np
import pandas as pd

START, BUCKET, DAY = pd.Timestamp("2024-05-01"), pd.Timedelta("2min"), 720
AWKWARD = "```\n![x](y) <b>{{ 1+1 }}"


def make_history(days=3, topics=60, trends_a_day=10, usual=3.0):
    """A table of time, topic, count, and one of topic, onset. The last trend is on the topic `AWKWARD`."""
    random, steps = np.random.default_rng(0), np.arange(days * DAY)
    onsets = np.linspace(300, len(steps) - 30, days * trends_a_day).astype(int)
    trending = 2 * np.arange(len(onsets)) % topics
    names = np.array([f"topic{number}" for number in range(topics)], object)
    names[trending[-1]] = AWKWARD
    rates = np.full((topics, len(steps)), usual)
    for topic, onset in zip(trending, onsets, strict=True):
        rates[topic] += 200 * np.exp(np.where(steps < onset, (steps - onset) / 15, (onset - steps) / 6))
    counts = random.poisson(rates).T
    step, topic = np.nonzero(counts)
    times = pd.date_range(START, periods=len(steps), freq=BUCKET)
    return (
        pd.DataFrame({"time": times[step], "topic": names[topic], "count": counts[step, topic]}),
        pd.DataFrame({"topic": names[trending], "onset": times[onsets]}),
    )


def between(table, first, stop, column="time"):
    """The rows from one day up to another, as a Parquet file's bytes."""
    days = (table[column] - START) / (DAY * BUCKET)
    return table[(days >= first) & (days < stop)].to_parquet(index=False)

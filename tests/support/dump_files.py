"""Small dumps for the tests of ingest, and a plain view of the result."""

import json

import numpy as np
import pandas as pd

START = pd.Timestamp("2024-03-13")


def at(minutes):
    return START + pd.Timedelta(minutes=minutes)


def save(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def save_json(path, entries):
    return save(path, "".join(json.dumps(entry) + "\n" for entry in entries))


def save_posts(path, posts):
    """Posts are (minutes, text) or (minutes, text, id)."""
    rows = ((at(minutes).isoformat() + "Z", *rest) for minutes, *rest in posts)
    return save_json(path, [dict(zip(("time", "text", "id"), row, strict=False)) for row in rows])


def save_counts(path, rows):
    """Rows are (minutes, topic, count)."""
    return save(path, "time,topic,count\n" + "".join(f"{at(m)},{topic},{n}\n" for m, topic, n in rows))


def series(counts):
    return dict(zip(counts["topic"].values.tolist(), counts["count"].values.tolist(), strict=True))


def cells(counts):
    """The counts that are not 0, by topic and minutes from `START`."""
    values, topics = counts["count"].values, counts["topic"].values
    minutes = (counts["time"].values - START.to_datetime64()) // np.timedelta64(1, "m")
    return {(topics[row], int(minutes[step])): values[row, step] for row, step in np.argwhere(values)}

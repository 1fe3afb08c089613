"""One very long name must not make every name as long, as NumPy's fixed-width text would."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from firstsight import images, series, trends

ROWS, LENGTH = 1000, 40_000
NAMES = ["x" * LENGTH, *map(str, range(ROWS - 1))]
LABELS = [NAMES[0], *["a", "b"] * (ROWS // 2)][:ROWS]
VALUES = np.random.default_rng(0).random((ROWS, 3))


def topics(folder):
    pd.DataFrame({"time": "2024-01-01", "topic": NAMES, "count": 1}).to_parquet(folder / "c.parquet")
    return trends.ingest(folder / "c.parquet", folder / "out")["topic"]


def image_ids(folder):
    features = images.ingest(VALUES, folder / "out", ids=NAMES, labels=LABELS)
    assert features["label"].values[0] == NAMES[0]
    return features["image"]


def classes(_):
    return series.classify(VALUES, VALUES[:2], labels=LABELS, gamma=1.0)["class"]


@pytest.mark.parametrize("names", [topics, image_ids, classes])
def test_a_long_name_takes_room_only_once(tmp_path, names):
    tracemalloc.start()
    try:
        found, peak = names(tmp_path).values.tolist(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert NAMES[0] in found
    assert peak < 4 * LENGTH * ROWS / 2

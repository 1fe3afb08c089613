"""Write a tiny store of each kind, from generated data, as v<format version>.zip beside this file.

Run it once for each new format version. The earlier archives stay as they are.
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from firstsight import images, series, trends
from firstsight.storage.schemas import FORMAT_VERSION


def make(folder):
    random, steps = np.random.default_rng(0), np.arange(100)
    times = pd.date_range("2024-01-01", periods=100, freq="2min")
    rates = 2 + np.outer(np.arange(24) % 2, 60 * np.exp((steps - 99) / 8))
    counts = pd.DataFrame(random.poisson(rates).T, times.rename("time")).add_prefix("topic")
    counts.to_csv(folder / "counts.csv")
    onsets = pd.DataFrame({"topic": counts.columns[1::2], "onset": times[-1]})
    stored = trends.ingest(folder / "counts.csv", folder / "counts.zarr")
    model = trends.fit(stored, onsets, folder / "trend-model.zarr", history=16)
    trends.scan(stored, model, folder / "scores.zarr")
    trends.shapes(model, folder / "shapes.zarr")
    trends.backtest(stored, onsets, folder, history=16)

    names, words = np.array(list("abcde")), random.normal(size=(5, 3))
    rows = np.arange(60) % 5
    np.savez(folder / "images.npz", features=words[rows] + random.normal(0, 0.2, (60, 3)), labels=names[rows])
    pd.DataFrame(words, names).to_csv(folder / "words.txt", sep=" ", header=False)
    features = images.ingest(folder / "images.npz", folder / "features.zarr")
    model = images.fit(features, folder / "words.txt", folder / "image-model.zarr", unseen="e")
    images.predict(features, model, folder / "predictions.zarr")
    images.discover(features, model, folder / "clusters.zarr")

    curves = counts.to_numpy().T[:6, 80:]
    series.distances(curves[:, :10], curves, folder / "distances.zarr")
    series.classify(curves, curves, folder / "series-labels.zarr", labels=np.arange(6) % 2)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="firstsight-") as name:
        make(Path(name))
        shutil.make_archive(str(Path(__file__).with_name(f"v{FORMAT_VERSION}")), "zip", name)

"""The UCR figures in docs/series.md.

uv run --with aeon python benchmarks/ucr.py accuracy FOLDER
uv run --with aeon python benchmarks/ucr.py speed FOLDER [--sets GunPoint,Coffee]

FOLDER holds NAME_TRAIN and NAME_TEST files, and published.csv with name, euclidean_error and dtw_error.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import machine, on_one_core, race, table

from firstsight import ShiftVotingClassifier
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.series import LabelHints, scan_series


def load(folder, name):
    """The training series and labels, then the test ones."""
    for part in ("TRAIN", "TEST"):
        pieces = scan_series(Location.of(next(folder.rglob(f"{name}_{part}.*"))), LabelHints("label"), list)
        yield np.concatenate([piece.values for piece in pieces])
        yield np.concatenate([piece.labels for piece in pieces]).astype(float).astype(int)


def minirocket():
    from aeon.classification.convolution_based import MiniRocketClassifier

    return MiniRocketClassifier(random_state=0)


def dtw():
    from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier

    return KNeighborsTimeSeriesClassifier(distance="dtw", distance_params={"window": 0.1})


MODELS = {
    "Nearest": partial(ShiftVotingClassifier, rule="nearest"),
    "Plain vote": partial(ShiftVotingClassifier, views="raw"),
    "Defaults": ShiftVotingClassifier,
    "MiniRocket": minirocket,
}


def classify(model, train, labels, test):
    return model().fit(train, labels).predict(test)


def accuracy(folder, published):
    euclidean = partial(ShiftVotingClassifier, max_shift=0, rule="nearest")
    errors, matches = {}, 0
    for name, paper in published.iterrows():
        *data, truth = load(folder, name)
        plain, *ours = (np.mean(classify(model, *data) != truth) for model in (euclidean, *MODELS.values()))
        matches += abs(plain - paper["euclidean_error"]) < 5.1e-5
        errors[name] = [paper["euclidean_error"], paper["dtw_error"], *ours]
    errors["Mean"] = np.mean(list(errors.values()), axis=0)
    rows = ([name, *(f"{error:.3f}" for error in row)] for name, row in errors.items())
    table("Test error", ["Set", "Euclidean, published", "DTW, published", *MODELS], rows)
    print(f"\nWith no shifts, {matches} of {len(published)} nearest-neighbour errors are as published")


def speed(folder, published):
    models = {"Defaults": ShiftVotingClassifier} | MODELS | {"1-NN DTW": dtw}
    times = []
    for name in published.index:
        *data, _ = load(folder, name)
        # The best of two rounds leaves out compiling.
        times.append(
            race(*(partial(classify, model, *data) for model in models.values()), budget=0, rounds=2)
        )
    times = np.array(times)
    ratios, totals = times / times[:, :1], times.sum(axis=0)
    rows = (
        (name, f"{total:.2f}", f"{total / totals[0]:.1f}×", f"{each.min():.1f} to {each.max():.1f}×")
        for name, total, each in zip(models, totals, ratios.T, strict=True)
    )
    print(machine())
    table(
        "Fit and predict, one core", ["Classifier", "Seconds", "Times the defaults'", "On single sets"], rows
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", choices=["accuracy", "speed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sets", help="only these, with commas between")
    arguments = parser.parse_args()
    on_one_core()
    published = pd.read_csv(arguments.folder / "published.csv", index_col="name")
    chosen = published.loc[arguments.sets.split(",")] if arguments.sets else published
    {"accuracy": accuracy, "speed": speed}[arguments.run](arguments.folder, chosen)


if __name__ == "__main__":
    main()

"""The UCR figures in docs/series.md.

python benchmarks/ucr.py accuracy FOLDER
uv run --with aeon python benchmarks/ucr.py speed FOLDER [--sets GunPoint,Coffee]

FOLDER holds NAME_TRAIN and NAME_TEST files, and published.csv with name, euclidean_error and dtw_error.
"""

import argparse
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


def accuracy(folder, published):
    errors, rows = [], []
    for name, paper in published.iterrows():
        train, labels, test, truth = load(folder, name)
        models = [
            ShiftVotingClassifier(**options).fit(train, labels)
            for options in ({"max_shift": 0, "rule": "nearest"}, {"rule": "nearest"}, {})
        ]
        plain, nearest, voting = (1 - model.score(test, truth) for model in models)
        errors.append([paper["euclidean_error"], plain, paper["dtw_error"], nearest, voting])
        rows.append([name, *(f"{error:.4f}" for error in errors[-1]), models[-1].max_shift_])
    rows.append(["Mean", *(f"{error:.4f}" for error in np.mean(errors, axis=0)), ""])
    header = ["Set", "Euclidean, published", "Nearest, no shifts", "DTW, published", "Nearest", "Defaults"]
    table("Test error", [*header, "`max_shift_`"], rows)
    print(
        f"\n{sum(row[1] == row[2] for row in rows[:-1])} of {len(errors)} Euclidean errors are as published"
    )


def speed(folder, published):
    from aeon.classification.distance_based import KNeighborsTimeSeriesClassifier

    def rows():
        total = np.zeros(2)
        for name in published.index:
            train, labels, test, _ = load(folder, name)
            peer = KNeighborsTimeSeriesClassifier(distance="dtw", distance_params={"window": 0.1})
            peer.fit(train, labels).predict(test[:2])  # compiles
            ShiftVotingClassifier().fit(train, labels).predict(test)
            times = race(
                lambda: ShiftVotingClassifier().fit(train, labels).predict(test),  # noqa: B023
                lambda: peer.fit(train, labels).predict(test),  # noqa: B023
                rounds=2,
            )
            total += times
            yield row(name, *times)
        yield row("All", *total)

    def row(name, ours, theirs):
        return name, f"{1000 * ours:,.1f}", f"{1000 * theirs:,.0f}", f"{theirs / ours:.1f}×"

    print(machine())
    table("Fit and predict, one core", ["Set", "Defaults, ms", "aeon 1-NN DTW, ms", "Speed-up"], rows())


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

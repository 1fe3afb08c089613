"""Generated stand-ins for the files and arrays that the manual tells its reader to bring."""

import gzip
import shutil

import numpy as np
import pandas as pd
from picture_folders import paint

from firstsight.pipelines.images import demo


class Letters:
    """A stand-in for a sentence encoder: a random unit vector for each text."""

    @staticmethod
    def encode(texts, **_):
        vectors = np.array([np.random.default_rng(list(text.encode())).normal(size=8) for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def trends(folder, trend_run):
    """`dumps/`, `new-dumps/` and `onsets.csv`."""
    table = trend_run.table.stack().rename("count").reset_index()
    later = table[table["time"] < table["time"].min() + pd.Timedelta("2h")]
    for name, rows in {
        "dumps": table,
        "new-dumps": later.assign(time=later["time"] + pd.Timedelta("2D")),
    }.items():
        (folder / name).mkdir()
        rows.to_parquet(folder / name / "counts.parquet")
    pd.read_parquet(trend_run.onsets).to_csv(folder / "onsets.csv", index=False)


def features(folder):
    """`train/`, `new/`, `labels.csv` and word vectors. Gives the arrays for the estimators."""
    demo.generate(folder)
    shutil.copy(folder / "words.txt", folder / "glove.txt")
    (folder / "glove.txt.gz").write_bytes(gzip.compress((folder / "words.txt").read_bytes()))
    train = pd.read_parquet(folder / "train")
    train[["id", "label"]].to_csv(folder / "labels.csv", index=False)
    X = np.stack(train["features"])
    return {"X": X[100:], "y": train["label"].to_numpy()[100:], "X_new": X[:100]}


def pictures(folder):
    """`train/` with a folder for each class, and `new/`, in which one colour is of no class."""
    colours = {"dog": (200, 40, 40), "horse": (40, 200, 40), "ship": (40, 40, 200), "bird": (200, 200, 40)}
    for number in range(30):
        for name, colour in colours.items():
            paint(folder / f"train/{name}/{name}{number}.png", colour, noise=20)
        for name, colour in (colours | {"other": (20, 220, 220)}).items():
            paint(folder / f"new/new-{name}{number}.png", colour, noise=20)


def series(folder):
    """Labelled series as UCR, UEA and NumPy files. Gives the same as arrays."""
    y = np.arange(40) % 2
    X = np.random.default_rng(0).normal(size=(40, 150)) + y[:, None] * np.sin(np.arange(150) / 9)
    for name, part in {"train": slice(30), "test": slice(30, None)}.items():
        np.savetxt(folder / f"GunPoint_{name.upper()}.tsv", np.c_[y, X][part], delimiter="\t")
        rows = [f"{','.join(map(str, row))}:{label}\n" for row, label in zip(X[part], y[part], strict=True)]
        (folder / f"{name}.ts").write_text("@classLabel true 0 1\n@data\n" + "".join(rows))
    arrays = {"queries": X[30:, :100], "references": X[:30], "labels": y[:30], "streams": X[30:]}
    for name in ("queries", "references"):
        np.save(folder / f"{name}.npy", arrays[name])
    return arrays | {"X": X[:30], "y": y[:30], "X_new": X[30:], "y_new": y[30:]}

"""Generated stand-ins for the files and arrays that the manual tells its reader to bring."""

import gzip
import shutil

import numpy as np
import pandas as pd

from firstsight import images
from firstsight.pipelines.images import demo

from support.picture_folders import paint


class Letters:
    """A stand-in for a sentence encoder: a random unit vector for each text."""

    tag = "letters"

    @staticmethod
    def encode(texts, **_):
        vectors = np.array([np.random.default_rng(list(text.encode())).normal(size=8) for text in texts])
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def trends(folder, trend_run):
    """`dumps/`, `new-dumps/` and `onsets.csv`: the two days of `trend_run`, slowed down to twenty."""
    start = trend_run.table.index[0]
    table, onsets = pd.read_parquet(trend_run.dump), pd.read_parquet(trend_run.onsets)
    table["time"], onsets["onset"] = (
        start + 10 * (times - start) for times in (table["time"], onsets["onset"])
    )
    later = table[table["time"] < start + pd.Timedelta("1D")].copy()
    later["time"] += pd.Timedelta("20D")
    for name, rows in {"dumps": table, "new-dumps": later}.items():
        (folder / name).mkdir()
        rows.to_parquet(folder / name / "counts.parquet")
    onsets.to_csv(folder / "onsets.csv", index=False)


def features(folder):
    """`train/`, `new/` with four more classes, labels, examples and word vectors. Gives arrays too."""
    demo.generate(folder)
    shutil.copy(folder / "words.txt", folder / "glove.txt")
    (folder / "glove.txt.gz").write_bytes(gzip.compress((folder / "words.txt").read_bytes()))
    train = pd.read_parquet(folder / "train")
    train[train["label"] == "whale"].head(5).to_parquet(folder / "few.parquet")
    images.ingest(folder / "few.parquet", folder / "few.zarr")
    train = train[~train["label"].isin(["whale", "airplane"])]
    shutil.rmtree(folder / "train")
    (folder / "train").mkdir()
    train.to_parquet(folder / "train/all.parquet", index=False)
    train[["id", "label"]].to_csv(folder / "labels.csv", index=False)
    train[["id"]].head(3).assign(label="dog").to_csv(folder / "corrections.csv", index=False)
    X = np.stack(train["features"])
    return {"X": X[100:], "y": train["label"].to_numpy()[100:], "X_new": X[:100]}


def pictures(folder):
    """`train/` with a folder for each class, and two weeks of pictures, each with a colour of no class."""
    (folder / "verdicts.csv").write_text("group,label\n1,otter\n")
    colours = {"dog": (200, 40, 40), "horse": (40, 200, 40), "ship": (40, 40, 200), "bird": (200, 200, 40)}
    for number in range(30):
        for name, colour in colours.items():
            paint(folder / f"train/{name}/{name}{number}.png", colour, noise=20)
        for name, colour in (colours | {"other": (20, 220, 220)}).items():
            paint(folder / f"week-1/first-{name}{number}.png", colour, noise=20)
        for name, colour in (colours | {"other": (20, 220, 220), "later": (220, 20, 220)}).items():
            paint(folder / f"week-2/second-{name}{number}.png", colour, noise=20)
    paint(folder / "week-2/IMG_0412.jpg", (20, 220, 220), noise=20)
    shutil.copytree(folder / "week-1", folder / "new")  # as the released tutorial calls it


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

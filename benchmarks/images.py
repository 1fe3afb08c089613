"""The figures in docs/images.md.

python benchmarks/images.py accuracy DATA [PART...]
python benchmarks/images.py scale [--rows 2000000] [--folder DIR]

DATA holds images/cifar10 and images/cifar100, each with train.npz and test.npz, and words/.
"""

import argparse
import collections
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from firstsight import images
from firstsight.pipelines.images.encoders.loading import encoders_installed

PAPER = {
    "two layers, Gaussian gate": {},
    "two layers, LoOP gate": {"gate": "loop"},
    "one layer, Gaussian gate": {"layers": 1},
    "two layers, Gaussian gate, Bayesian": {"decision": "bayes"},
    "two layers, LoOP gate, Bayesian": {"gate": "loop", "decision": "bayes"},
}
FIGURES = ("zero_shot_accuracy", "seen_accuracy", "unseen_accuracy", "harmonic_mean", "curve_area", "auroc")
TITLES = ("Zero-shot", "Seen", "Unseen", "H", "Area", "AUROC", "Calibration error")
DIMS, CLASSES, SHARD = 384, 100, 25_000
PAIR = ("cat", "truck")
PARTS = ("paper", "pairs", "hundred", "unknown", "distractors", "discovery", "vectors")


class Accuracy:
    """Each part fits on the training files, and measures on the test files. Figures are in percent."""

    def __init__(self, data):
        self.data, self.sets = data, {}
        for name in ("cifar10", "cifar100"):
            self.sets[name] = [
                images.ingest(data / "images" / name / f"{part}.npz").compute() for part in ("train", "test")
            ]
        self.cifar10_names, self.cifar100_names = (
            sorted(set(labels(train))) for train, _ in self.sets.values()
        )
        self.splits = [self.drawn(seed, 20) for seed in range(10)]

    def drawn(self, seed, count):
        return np.random.default_rng(seed).choice(self.cifar100_names, count, replace=False).tolist()

    def fit(self, name, words, unseen=(), without=(), **options):
        train = self.sets[name][0]
        words = self.data / "words" / f"{words}.txt.gz" if isinstance(words, str) else words
        return images.fit(train.isel(image=~np.isin(labels(train), without)), words, unseen=unseen, **options)

    def rows(self, title, name, models, refined=False):
        """A row of FIGURES, and the calibration error over all the models' labels."""
        test, found = self.sets[name][1], {}
        for refine in (False, True)[: 1 + refined]:
            results = [images.predict(test, model, refine=refine).compute() for model in models]
            judged = list(map(images.evaluate, results))
            means = [np.mean([result[figure] for result in judged]) for figure in FIGURES]
            row(f"{title}{', refined' * refine}", *means, calibration_error(results))
            found[refine] = np.array([result["harmonic_mean"] for result in judged])
        return found

    def paper(self):
        header("Task", *TITLES)
        for title, options in PAPER.items():
            model = self.fit("cifar10", "huang_50d", PAIR, method="paper", **options)
            self.rows(f"Cat and truck, Huang, paper: {title}", "cifar10", [model])
        for title, words in (("Huang", "huang_50d"), ("MiniLM", "minilm_384d")):
            self.rows(f"Cat and truck, {title}", "cifar10", [self.fit("cifar10", words, PAIR)], True)

    def pairs(self):
        pairs = list(itertools.combinations(self.cifar10_names, 2))
        models = [self.fit("cifar10", "minilm_384d", pair) for pair in pairs]
        self.refinement("CIFAR-10, 45 pairs, MiniLM", "cifar10", models, pairs)

    def hundred(self):
        models = [self.fit("cifar100", "minilm_384d", unseen) for unseen in self.splits]
        self.refinement("CIFAR-100, 20 unseen, MiniLM", "cifar100", models, self.splits)

    def vectors(self):
        header("Task", *TITLES)
        for title, words in (("mpnet", "mpnet_768d"), ("GloVe", "glove_50d")):
            models = [self.fit("cifar100", words, unseen) for unseen in self.splits]
            self.rows(f"CIFAR-100, 20 unseen, {title}", "cifar100", models, True)

    def refinement(self, title, name, models, splits):
        """With and without, on the test file and on batches whose unseen classes are thinned."""
        header("Task", *TITLES)
        found, test = self.rows(title, name, models, True), self.sets[name][1]
        header("Unseen classes in the batch", "H", "Refined", "Worst change")
        row("Even", found[False].mean(), found[True].mean(), (found[True] - found[False]).min())
        every = 5 if len(models) > 10 else 1
        self.thinned(test, models[::every], splits[::every])

    def thinned(self, test, models, splits):
        truth, count = labels(test), len(splits[0])
        chance = np.random.default_rng(0).random(test.sizes["image"])
        thinnings = {
            "From all down to a tenth": np.geomspace(1, 0.1, count),
            "A tenth of each": np.full(count, 0.1),
            "Half of them absent": np.arange(count) % 2,
        }
        for kind, shares in thinnings.items():
            found = []
            for model, unseen in zip(models, splits, strict=True):
                kept = dict(zip(unseen, shares, strict=True))
                batch = test.isel(image=chance < [kept.get(label, 1) for label in truth])
                results = (images.predict(batch, model, refine=refine).compute() for refine in (False, True))
                found.append([float(images.evaluate(result)["harmonic_mean"]) for result in results])
            row(kind, *np.mean(found, axis=0), np.diff(found).min())

    def unknown(self):
        """Some classes are neither fitted nor named."""
        header("Task", "--keep-named", "Named class: right", "unknown", "Unnamed class: flagged", "unknown")
        others = [name for name in self.cifar10_names if name not in PAIR]
        tasks = {
            "Cat and truck named, one more withheld": ("cifar10", [(PAIR, [name]) for name in others]),
            "CIFAR-100, 10 named, 10 not": (
                "cifar100",
                [(names[:10], names[10:]) for names in self.splits[:5]],
            ),
        }
        for (title, (name, splits)), keep in itertools.product(tasks.items(), (0.98, 0.8)):
            found = []
            for unseen, without in splits:
                model = self.fit(name, "minilm_384d", unseen, without, keep_named=keep)
                result = images.evaluate(images.predict(self.sets[name][1], model).compute())
                means = (
                    result[["role", "accuracy", "flagged", "unknown"]].to_dataframe().groupby("role").mean()
                )
                found.append([*means.loc["unseen"].iloc[[0, 2]], *means.loc["other"].iloc[1:]])
            row(f"{title} | {keep}", *np.mean(found, axis=0))

        model = self.fit("cifar10", None, without=PAIR, text_encoder="none")
        result = images.evaluate(images.predict(self.sets["cifar10"][1], model).compute())
        flagged = result["flagged"].to_series().groupby(result["role"].values.tolist()).mean()
        print(
            f"\nWith no names: {flagged['other']:.1%} of cats and trucks flagged, "
            f"and {flagged['seen']:.1%} of the rest; AUROC {float(result['auroc']):.1%}"
        )

    def distractors(self):
        """Ten draws of 40 nouns. The sentence encoders' rows need the optional encoders."""
        header("Vectors", "Zero-shot", "Worst draw")
        nouns = [
            noun
            for noun in (self.data / "words" / "nouns.txt").read_text().split()
            if noun not in self.cifar10_names
        ]
        draws = [np.random.default_rng(seed).choice(nouns, 40, replace=False).tolist() for seed in range(10)]
        sources = {"GloVe": ("glove_50d", {})}
        for encoder in ("all-MiniLM-L6-v2", "all-mpnet-base-v2") if encoders_installed() else ():
            sources[encoder] = None, {"text_encoder": f"sentence-transformers/{encoder}"}
        for title, (words, options) in sources.items():
            models = (self.fit("cifar10", words, [*PAIR, *draw], **options) for draw in draws)
            results = (images.predict(self.sets["cifar10"][1], model).compute() for model in models)
            found = [float(images.evaluate(result)["zero_shot_accuracy"]) for result in results]
            row(title, np.mean(found), min(found))

    def discovery(self):
        """CIFAR-100 with five classes withheld and no names, ten times. These figures are counts."""
        test, found = self.sets["cifar100"][1], collections.defaultdict(list)
        truth = pd.Series(labels(test), test["image"].values)
        rank = truth.groupby(truth).cumcount().to_numpy()

        def leaders(clusters):
            members = truth[clusters["image"].values].groupby(clusters["image_cluster"].values)
            return [group.mode()[0] for _, group in members][:10]

        for seed in range(10):
            new = self.drawn(seed, 5)
            model = self.fit("cifar100", None, without=new, text_encoder="none")
            is_old, random = ~truth.isin(new).to_numpy(), np.random.default_rng(seed)
            shares = dict(zip(self.cifar100_names, random.random(100) ** 3, strict=True))
            batches = {
                "5% new: five classes of 40": np.ones(len(truth), bool),
                "1% new: one class of 40": is_old | (truth == new[0]).to_numpy(),
                "1% new: five classes of 8": is_old | (rank < 8),
                "Nothing new": is_old,
                "Nothing new, and uneven classes": is_old & (random.random(len(truth)) < truth.map(shares)),
            }
            for title, rows in batches.items():
                clusters = images.discover(test.isel(image=np.asarray(rows)), model)
                first = leaders(clusters)
                found[title].append(
                    [len(set(first) & set(new)), len([n for n in first if n not in new]), bool(first)]
                )
                if rows.all() and first:
                    named = images.extend(model, clusters=clusters, name=[f"1={first[0]}"])
                    again = first[0] in leaders(images.discover(test, named))
                    found["again"].append(again)
        again = found.pop("again")
        header("Batch", "New classes that lead a group", "Groups led by a seen class", "Batches with a group")
        for title, counts in found.items():
            means = np.mean(counts, axis=0)
            print(f"| {title} | {means[0]:.1f} | {means[1]:.1f} | {means[2] * 10:.0f} of 10 |")
        print(f"\nOnce named, the first group's class led a group in {sum(again)} of {len(again)} batches")


def labels(store):
    return np.array(store["label"].values.tolist())


def calibration_error(predictions):
    """The mean gap between confidence and accuracy, over ten bins of confidence weighted by their images."""
    confidence = np.concatenate([found["confidence"].values for found in predictions])
    right = np.concatenate([found["label"].values == found["true_label"].values for found in predictions])
    bins = np.minimum(confidence * 10, 9).astype(int)
    return np.abs(np.bincount(bins, confidence - right)).sum() / len(right)


def header(*titles):
    print(f"\n| {' | '.join(titles)} |\n{'|---' * len(titles)}|")


def row(title, *shares):
    print(f"| {title} | {' | '.join(f'{100 * share:.1f}' for share in shares)} |", flush=True)


def scale(rows: int, folder: Path) -> None:
    """Time the commands on generated float16 shards, each in a process of its own, start-up included."""
    random = np.random.default_rng(0)
    names = np.array([f"class{number}" for number in range(CLASSES)])
    vectors = random.normal(size=(CLASSES, DIMS))
    means = (vectors @ random.normal(size=(DIMS, DIMS)) / DIMS**0.5).astype(np.float32)
    lines = (f"{name} {' '.join(map(str, vector))}\n" for name, vector in zip(names, vectors, strict=True))
    (folder / "words.txt").write_text("".join(lines))
    (folder / "dumps").mkdir()
    for start in range(0, rows, SHARD):
        classes = random.integers(CLASSES, size=min(SHARD, rows - start))
        features = (means[classes] + 3 * random.standard_normal((len(classes), DIMS), np.float32)).astype(
            "f2"
        )
        ids = [f"photos/{number:09}.jpg" for number in range(start, start + len(classes))]
        np.savez(folder / "dumps" / f"{start:09}.npz", features=features, labels=names[classes], ids=ids)

    for arguments in (
        "ingest dumps --out features.zarr",
        f"fit features.zarr --words words.txt --unseen {','.join(names[:20])} --out model.zarr",
        "predict features.zarr --model model.zarr --out predictions.zarr",
        "evaluate predictions.zarr",
        "predict features.zarr --model model.zarr --out refined.zarr --refine",
        "discover features.zarr --model model.zarr --out clusters.zarr",
    ):
        command = [Path(sys.executable).with_name("firstsight"), "images", *arguments.split()]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - started
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        if status:
            sys.exit(f"{arguments} failed")
        step = "refine" if "--refine" in command else command[2]
        print(f"{step:<9}{seconds:7.1f} s {rows / seconds:10,.0f} rows/s {peak / 1e9:6.2f} GB at most")
    assert np.isfinite(xr.open_zarr(folder / "predictions.zarr")["novelty"].values).sum() == rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    runs = parser.add_subparsers(dest="run", required=True)
    figures = runs.add_parser("accuracy")
    figures.add_argument("data", type=Path)
    figures.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    sizes = runs.add_parser("scale")
    sizes.add_argument("--rows", type=int, default=2_000_000)
    sizes.add_argument("--folder", type=Path, help="where to work; it needs about 4 kB a row")
    arguments = parser.parse_args()
    if arguments.run == "accuracy":
        if unknown := set(arguments.parts) - set(PARTS):
            parser.error(f"no such part: {', '.join(unknown)}")
        accuracy = Accuracy(arguments.data)
        for part in arguments.parts or PARTS:
            getattr(accuracy, part)()
    else:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            scale(arguments.rows, Path(folder))


if __name__ == "__main__":
    main()

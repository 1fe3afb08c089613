"""The figures in docs/images.md.

python benchmarks/images.py accuracy DATA
python benchmarks/images.py scale [--rows 2000000] [--folder DIR]

DATA holds images/cifar10 and images/cifar100, each with train.npz and test.npz, and words/.
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr

from firstsight import images

PAPER = {
    "two layers, Gaussian gate": {},
    "two layers, LoOP gate": {"gate": "loop"},
    "one layer, Gaussian gate": {"layers": 1},
    "two layers, Gaussian gate, Bayesian": {"decision": "bayes"},
    "two layers, LoOP gate, Bayesian": {"gate": "loop", "decision": "bayes"},
}
FIGURES = ("zero_shot_accuracy", "seen_accuracy", "unseen_accuracy", "harmonic_mean", "curve_area", "auroc")
DIMS, CLASSES, SHARD = 384, 100, 25_000


def accuracy(data: Path) -> None:
    """Fit on the training files, and measure once on the test files."""
    sets = {
        name: [images.ingest(data / "images" / name / f"{part}.npz") for part in ("train", "test")]
        for name in ("cifar10", "cifar100")
    }

    def report(title, name, words, splits, **options):
        train, test = sets[name]
        rows = []
        for unseen in splits:
            model = images.fit(train, data / "words" / f"{words}.txt.gz", unseen=unseen, **options)
            result = images.evaluate(images.predict(test, model).compute())
            at_70 = np.interp(0.7, result["curve_seen"], result["curve_unseen"], right=np.nan)
            rows.append([*(float(result[figure]) for figure in FIGURES), at_70])
        cells = ["-" if np.isnan(mean) else f"{100 * mean:.1f}" for mean in np.mean(rows, axis=0)]
        print(f"| {title} | {' | '.join(cells)} |", flush=True)

    print("| Task | Zero-shot | Seen | Unseen | H | Area | AUROC | Unseen at 70% seen |\n" + "|---" * 8 + "|")
    pair = [("cat", "truck")]
    for title, options in PAPER.items():
        report(
            f"Cat and truck, Huang, paper: {title}", "cifar10", "huang_50d", pair, method="paper", **options
        )
    report("Cat and truck, Huang, auto", "cifar10", "huang_50d", pair)
    report("Cat and truck, MiniLM, auto", "cifar10", "minilm_384d", pair)
    ten, hundred = (sorted(set(train["label"].values)) for train, _ in sets.values())
    report("CIFAR-10, 45 pairs, MiniLM, auto", "cifar10", "minilm_384d", itertools.combinations(ten, 2))
    splits = [np.random.default_rng(seed).choice(hundred, 20, replace=False).tolist() for seed in range(10)]
    for title, words in (("MiniLM", "minilm_384d"), ("mpnet", "mpnet_768d"), ("GloVe", "glove_50d")):
        report(f"CIFAR-100, 20 unseen, 10 splits, {title}, auto", "cifar100", words, splits)

    train, test = sets["cifar10"]
    seen = train.isel(image=~np.isin(train["label"].values.tolist(), pair[0]))
    result = images.evaluate(images.predict(test, images.fit(seen)).compute())
    flagged = result["flagged"].to_series().groupby(result["role"].values.tolist()).mean()
    print(
        f"\nWith no names: {flagged['other']:.1%} of cats and trucks flagged, "
        f"and {flagged['seen']:.1%} of the rest; AUROC {float(result['auroc']):.1%}"
    )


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
    ):
        command = [Path(sys.executable).with_name("firstsight"), "images", *arguments.split()]
        started = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        seconds, peak = (
            time.perf_counter() - started,
            usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024),
        )
        if status:
            sys.exit(f"{arguments} failed")
        print(f"{command[2]:<9}{seconds:7.1f} s {rows / seconds:10,.0f} rows/s {peak / 1e9:6.2f} GB at most")
    assert np.isfinite(xr.open_zarr(folder / "predictions.zarr")["novelty"].values).sum() == rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    runs = parser.add_subparsers(dest="run", required=True)
    runs.add_parser("accuracy").add_argument("data", type=Path)
    sizes = runs.add_parser("scale")
    sizes.add_argument("--rows", type=int, default=2_000_000)
    sizes.add_argument("--folder", type=Path, help="where to work; it needs about 4 kB a row")
    arguments = parser.parse_args()
    if arguments.run == "accuracy":
        accuracy(arguments.data)
    else:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            scale(arguments.rows, Path(folder))


if __name__ == "__main__":
    main()

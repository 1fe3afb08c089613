"""Time every feature through every interface, on a tiny input, a usual one and ten times that.

A function or an estimator is timed in a process that has already called it once. A command or a flow is timed
from the start of its process to the end, with no Prefect server. Kernels are compiled beforehand.
Memory is the peak of the largest process. interface_inputs.py says what the inputs are.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import timing

SCALES = {"tiny": 0, "usual": 1, "10x": 10}
HELPS = ["--help", "trends fit --help"]


@dataclass(frozen=True)
class Feature:
    """Python code or a command line for each interface. A function writes `out`, which later ones read.

    A feature that changes a store or a folder gets a fresh copy of `changes` as its `out`. One that is not
    timed only makes the input of others.
    """

    job: str
    out: str = "out"
    needs: tuple[str, ...] = ()
    function: str = ""
    estimator: str = ""
    command: str = ""
    flow: str = ""
    changes: str = ""
    is_timed: bool = True


def step(name, out, needs, *paths, case="", estimator="", flow="", **options):
    """A step whose function and command take the same arguments. `case` tells it from others of its name."""
    job, action = name.split()
    arguments = [*map(repr, paths), *(f"{key}={value!r}" for key, value in options.items())]
    flags = [*paths, *(f"--{key} {value}" for key, value in options.items())]
    function = f"fs.{job}.{action}({', '.join(arguments + ['out=out'] * bool(out))})"
    command = " ".join([name, *flags, *["--out {out}"] * bool(out)])
    return {f"{name} {case}".strip(): Feature(job, out or "out", needs, function, estimator, command, flow)}


def preparation(name, job, out, needs, function):
    return {name: Feature(job, out, needs, function, is_timed=False)}


def kernel(name, arguments):
    return {name: Feature("series", function=f"fs.{name}(array('queries'), {arguments})")}


COUNTED, FITTED, SCANNED = ("trends ingest",), ("trends fit",), ("trends scan",)
LEARNED, PREDICTED = ("images fit",), ("images predict",)
NAMES = {"words": "words.txt", "unseen": "class0,class1"}
LABELLED = "array('references'), array('known', 'labels')"
FEATURES = {
    **step("trends ingest", "counts.zarr", (), "posts.csv"),
    **step("trends fit", "model.zarr", COUNTED, "counts.zarr", onsets="onsets.csv"),
    **step("trends scan", "scores.zarr", FITTED, "counts.zarr", model="model.zarr"),
    **step("trends backtest", "backtest", COUNTED, "counts.zarr", onsets="onsets.csv"),
    **step("trends shapes", "shapes.zarr", FITTED, "model.zarr"),
    **step("trends report", "trends.html", SCANNED, "scores.zarr", counts="counts.zarr", model="model.zarr"),
    "show": Feature(
        "trends", "out", SCANNED, "fs.show('scores.zarr', top=20)", command="show scores.zarr --top 20"
    ),
    "trends run": Feature(
        "trends", flow="trends run posts.csv --onsets onsets.csv --no-backtest --out {out}"
    ),
    **step("trends ingest", "words.zarr", (), "talk.csv", case="of words with authors", topics="words"),
    **preparation(
        "model of words",
        "trends",
        "words-model.zarr",
        ("trends ingest of words with authors",),
        "fs.trends.fit('words.zarr', 'onsets.csv', out)",
    ),
    **step(
        "trends scan",
        "stories.zarr",
        ("model of words",),
        "words.zarr",
        case="with stories",
        model="words-model.zarr",
    ),
    "trends run with stories": Feature(
        "trends", flow="trends run talk.csv --topics words --onsets onsets.csv --no-backtest --out {out}"
    ),
    **preparation(
        "a story",
        "trends",
        "story.txt",
        ("trends scan with stories",),
        "Path(out).write_text(fs.trends.stories('stories.zarr')['id'].iloc[-1])",
    ),
    "trends mark": Feature(
        "trends",
        needs=("a story",),
        function="fs.trends.mark('stories.zarr', Path('story.txt').read_text(), wrong=True)",
        command="trends mark stories.zarr {story} --wrong",
    ),
    "trends ingest, dropping half by keep": Feature(
        "trends",
        "kept.zarr",
        COUNTED,
        "fs.trends.ingest('posts.csv', out, keep='1d')",
        command="trends ingest posts.csv --keep 1d --out {out}",
        changes="counts.zarr",
    ),
    "trends run with keep and a given model": Feature(
        "trends", needs=FITTED, flow="trends run posts.csv --model model.zarr --keep 1d --out {out}"
    ),
    **step("images ingest", "train.zarr", (), "train.npz"),
    **step(
        "images fit",
        "classes.zarr",
        ("images ingest",),
        "train.zarr",
        **NAMES,
        estimator="fs.ZeroShotClassifier('words.txt', ['class0', 'class1'])"
        ".fit(array('train', 'features'), array('train', 'labels')).predict(array('new', 'features'))",
    ),
    **preparation("new images", "images", "new.zarr", (), "fs.images.ingest('new.npz', out)"),
    **step("images predict", "predictions.zarr", (*LEARNED, "new images"), "new.zarr", model="classes.zarr"),
    **step("images discover", "groups.zarr", (*LEARNED, "new images"), "new.zarr", model="classes.zarr"),
    **step("images extend", "more.zarr", LEARNED, "classes.zarr", unseen="spare"),
    **step("images evaluate", "", PREDICTED, "predictions.zarr"),
    **step("images search", "", PREDICTED, "predictions.zarr", "class0"),
    **step("images search", "", PREDICTED, "predictions.zarr", case="like an image", like="new.npz:0"),
    "images export": Feature(
        "images",
        "results.parquet",
        PREDICTED,
        "fs.images.export('predictions.zarr', out)",
        command="images export predictions.zarr --out {out}.parquet",
    ),
    **preparation(
        "run folder",
        "images",
        "run",
        (),
        "fs.images.run('train.npz', 'new.npz', 'words.txt', out, unseen='class0,class1')",
    ),
    "images label": Feature(
        "images",
        "reviewed",
        ("run folder",),
        "fs.images.label(out, 'reviews.csv')",
        command="images label {out} reviews.csv",
        changes="run",
    ),
    **step("images report", "images.html", PREDICTED, "predictions.zarr"),
    "images run": Feature(
        "images", flow="images run train.npz new.npz --words words.txt --unseen class0,class1 --out {out}"
    ),
    "outlier probability": Feature(
        "images",
        estimator="fs.LocalOutlierProbability().fit(array('train', 'features')[:5000, :50])"
        ".outlier_probability(array('new', 'features')[:, :50])",
    ),
    **step(
        "series classify",
        "labels.zarr",
        (),
        "known.npz",
        "unknown.npz",
        estimator=f"fs.ShiftVotingClassifier().fit({LABELLED}).predict(array('unknown', 'x'))",
        flow="fs.series.run('known.npz', 'unknown.npz', '{out}')",
    ),
    **step("series distances", "distances.zarr", (), "queries.npy", "references.npy"),
    **kernel("shifted_distances", "array('references')"),
    **kernel("shifted_votes", LABELLED),
    **kernel("scan_votes", f"{LABELLED}, window=90"),
    **kernel("nearest_neighbors", "array('references')[:, :100], k=5"),
}

CALLS = f"""
import os, shutil, sys, time, numpy as np, firstsight as fs
from pathlib import Path
def array(name, key=None):
    return np.load(name + '.npz')[key] if key else np.load(name + '.npy')
code, name, changes, *folders = sys.argv[1:]
for at, folder in enumerate(folders):
    os.chdir(folder)
    out = name if at or folders[1:2] != [folder] else 'first-' + name
    if changes:
        shutil.copytree(changes, out)
    wall, cpu = time.perf_counter(), time.process_time()
    exec(code)
    print(time.perf_counter() - wall, time.process_time() - cpu, {timing.PEAK})
"""


def in_python(code, out, folders, changes="", warms_up=True):
    """Seconds, CPU seconds and MB for each folder. Inputs grow, so the peak so far is each one's own."""
    folders = [*list(folders)[:warms_up], *folders]
    lines = subprocess.check_output([sys.executable, "-c", CALLS, code, out, changes, *folders], text=True)
    return [tuple(map(float, line.split())) for line in lines.splitlines()[warms_up:]]


def as_process(line, folder, changes=""):
    """The same figures. This process is small, so the peak that a child inherits from it does no harm."""
    out, story = tempfile.mkdtemp(dir=folder) + "/out", folder / "story.txt"
    if changes:
        shutil.copytree(folder / changes, out)
    line = line.format(out=out, story=story.read_text() if story.exists() else "")
    words = (
        ["-c", f"import firstsight as fs; {line}"]
        if "(" in line
        else ["-m", "firstsight", *shlex.split(line)]
    )
    start = time.perf_counter()
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=log, stderr=log)
        _, process.returncode, usage = os.wait4(process.pid, 0)
    assert not process.returncode, (folder / "log").read_text()
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def with_needs(names):
    return {found for name in names for found in {name} | with_needs(FEATURES[name].needs)}


def measure(names, folders):
    """Each feature, interface and figures by size."""
    made, needed = set(), with_needs(names)
    for name, feature in FEATURES.items():
        if name not in needed:
            continue
        if feature.job not in made:
            made.add(feature.job)
            for size, folder in folders.items():
                script = Path(__file__).resolve().with_name("interface_inputs.py")
                subprocess.run(
                    [sys.executable, script, feature.job, str(SCALES[size])], cwd=folder, check=True
                )
        if feature.function:
            figures = in_python(
                feature.function, feature.out, folders.values(), feature.changes, name in names
            )
        if name not in names:
            continue
        if feature.function:
            yield name, "function", figures
        if feature.estimator:
            yield name, "estimator", in_python(feature.estimator, "out", folders.values())
        if feature.command:
            yield (
                name,
                "command",
                [as_process(feature.command, folder, feature.changes) for folder in folders.values()],
            )
        if feature.flow:
            if "database" not in made:  # Prefect sets it up on first use
                made.add("database")
                as_process(feature.flow, next(iter(folders.values())))
            yield name, "flow", [as_process(feature.flow, folder) for folder in folders.values()]


def main():
    listed = [name for name, feature in FEATURES.items() if feature.is_timed]
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Features: {'; '.join(listed)}.")
    parser.add_argument("features", nargs="*", metavar="WORD", help="only the features with such a word")
    parser.add_argument("--sizes", nargs="+", choices=SCALES, default=SCALES)
    parser.add_argument("--cpu", action="store_true", help="give CPU seconds, as on a busy machine")
    options = parser.parse_args()
    names = [name for name in listed if any(word in name for word in options.features or [""])]
    if not names:
        parser.error("no feature has such a word")
    with tempfile.TemporaryDirectory() as root:
        os.environ |= {"PREFECT_HOME": f"{root}/prefect", "PREFECT_API_URL": ""}
        folders = {size: Path(root, size) for size in SCALES if size in options.sizes}
        for folder in folders.values():
            folder.mkdir()

        def row(name, interface, figures):
            seconds, peaks = [entry[options.cpu] for entry in figures], [entry[2] for entry in figures]
            return name, interface, *(f"{n:.3g}" for n in seconds), *(f"{n:.0f}" for n in peaks)

        units = ["CPU s" if options.cpu else "s", "MB"]
        header = ["Feature", "Interface", *(f"{size}, {unit}" for unit in units for size in folders)]
        timing.table("Features by interface", header, (row(*found) for found in measure(names, folders)))
        if options.features:
            return
        starts = [min(as_process(line, Path(root))[options.cpu] for _ in range(5)) for line in HELPS]
        print(
            "\n" + "; ".join(f"`firstsight {line}`: {n:.2f} s" for line, n in zip(HELPS, starts, strict=True))
        )


if __name__ == "__main__":
    main()

"""Time `trends scan` and `trends backtest` beside another release, each from the start of its process.

    uv run python benchmarks/release.py PEER DATA/streams/headlines

The scan is of the headlines' words. Each release scans its own store, with a model that it has fitted by
default on February and March. The peer cannot count words, so it is given this release's counts as a table.
The backtest is of the generated posts of interfaces.py at ten times the usual size, with the same detectors.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import interface_inputs
import numpy as np
import pandas as pd
import timing
import xarray as xr

OURS = [sys.executable, "-m", "firstsight"]
FITTING = ["--since", "2023-01-29", "--until", "2023-04-01", "--horizon", "6h"]
DETECTORS = "auto,paper,ratio,volume,z-score"


def trends(program, step, *arguments, out):
    """Runs a step from nothing."""
    shutil.rmtree(out, ignore_errors=True)
    command = [*program, "trends", step, *map(str, arguments), "--out", out]
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert not result.returncode, result.stderr


def as_table(store):
    """The counts that are not 0."""
    count, tables = xr.open_zarr(store)["count"], []
    for first in range(0, count.sizes["topic"], height := count.chunks[0][0]):
        values = (band := count[first : first + height]).values
        row, step = np.nonzero(values)
        cells = {"time": band["time"].values[step], "topic": band["topic"].values[row]}
        tables.append(pd.DataFrame(cells | {"count": values[row, step]}))
    return pd.concat(tables).sort_values("time")


def scans(peer, headlines):
    words = ["--topics", "words", "--bin", "15min"]
    trends(OURS, "ingest", headlines / "posts.parquet", *words, out="ours.zarr")
    as_table("ours.zarr").to_parquet("words.parquet", index=False)
    trends(peer, "ingest", "words.parquet", "--bin", "15min", out="peer.zarr")
    for program, name in ((OURS, "ours"), (peer, "peer")):
        counts, model = f"{name}.zarr", f"{name}-model.zarr"
        trends(program, "fit", counts, "--onsets", headlines / "onsets.csv", *FITTING, out=model)
        trends(program, "scan", counts, "--model", model, "--since", "3d", out="warm.zarr")
        yield partial(trends, program, "scan", counts, "--model", model, out="scores.zarr")


def backtests(peer, scale):
    for size in (0, scale):  # the first compiles the kernels
        interface_inputs.trends(size)
        calls = []
        for program, name, more in ((OURS, "ours", ["--detectors", DETECTORS]), (peer, "peer", [])):
            trends(program, "ingest", "posts.csv", out=f"{name}-tags.zarr")
            arguments = f"{name}-tags.zarr", "--onsets", "onsets.csv", *more
            calls.append(partial(trends, program, "backtest", *arguments, out="backtest"))
            if not size:
                calls[-1]()
    return calls


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peer", type=Path, help="the `firstsight` executable of the other release")
    parser.add_argument("headlines", type=Path, help="the folder with posts.parquet and onsets.csv")
    parser.add_argument("--only", choices=["scan", "backtest"])
    parser.add_argument("--scale", type=float, default=10, help="of the backtest's input")
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    peer, headlines = [options.peer.absolute()], options.headlines.absolute()
    jobs = {"scan": partial(scans, peer, headlines), "backtest": partial(backtests, peer, options.scale)}

    def rows():
        for name in [options.only] if options.only else jobs:
            new, old = timing.race(*jobs[name](), budget=0, rounds=options.rounds)
            yield f"`trends {name}`", f"{new:.1f}", f"{old:.1f}", f"{old / new:.2f}x"

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        timing.table(timing.machine(), ["Command", "Seconds", "Peer's seconds", "Speed-up"], rows())


if __name__ == "__main__":
    main()

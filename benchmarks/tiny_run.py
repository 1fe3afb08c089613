"""Time `trends run` on a tiny input, from the start of its process to the end, beside another release.

The two take turns, with no Prefect server configured. A first run, which compiles the kernels and makes the
database of the peer's temporary server, is not counted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import interface_inputs
import timing

ARGUMENTS = ["trends", "run", "posts.csv", "--onsets", "onsets.csv", "--out"]


def run(program, home, flags):
    command = [*program, *ARGUMENTS, tempfile.mkdtemp(dir="."), *flags]
    env = os.environ | {"PREFECT_HOME": os.path.abspath(home), "PREFECT_API_URL": ""}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert not result.returncode, result.stderr


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", type=Path, help="the `firstsight` executable of the other release")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    ours = partial(run, [sys.executable, "-m", "firstsight"], "ours")
    peer = partial(run, [options.peer.absolute()], "peer")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        interface_inputs.trends(scale=0)
        for flags in ([], ["--no-backtest"]):
            ours(flags), peer(flags)
            new, old = timing.race(
                partial(ours, flags), partial(peer, flags), budget=0, rounds=options.rounds
            )
            command = " ".join(["trends run", *flags])
            rows.append([f"`{command}`", f"{new:.1f}", f"{old:.1f}", f"{old / new:.2f}x"])
    timing.table("A tiny run", ["Command", "Seconds", "Peer's seconds", "Speed-up"], rows)


if __name__ == "__main__":
    main()

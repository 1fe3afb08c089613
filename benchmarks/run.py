"""Reproduce the figures in docs/benchmarks.md: uv run --group bench python benchmarks/run.py"""

import argparse
from pathlib import Path

import timing


def main():
    timing.on_one_core()
    import peers
    import scale
    import shapes

    parts = {
        "distances": shapes.distances,
        "scans": shapes.scans,
        "live": shapes.live,
        "routes": shapes.grid,
        "libraries": peers.distances,
        "neighbors": lambda: peers.neighbors(options.data),
        "windows": lambda: peers.windows(options.data),
        "outliers": peers.outliers,
        "pipeline": scale.pipeline,
        "pairs": scale.all_pairs,
        "start": scale.start_up,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"some of {', '.join(parts)}; by default all"
    )
    parser.add_argument(
        "--data", type=Path, help="the folder with images/, words/ and streams/, for real rows"
    )
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(timing.machine())
    for name in options.parts or parts:
        parts[name]()


if __name__ == "__main__":
    main()

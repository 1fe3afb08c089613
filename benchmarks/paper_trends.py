"""The experiments of Chen, Nikolov and Shah (2013), for docs/paper-trends.md.

python benchmarks/paper_trends.py synthetic bounds [--trials 5] [--out DIR]
python benchmarks/paper_trends.py twitter --data FOLDER [--sweep] [--out DIR]

FOLDER holds counts.parquet and onsets.csv. Tables are printed, and charts go to DIR.
"""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from drawing import draw, save
from timing import table

from firstsight import series, shifted_distances, trends

SOURCES, MAX_SHIFT, GAMMA, BETA, TESTS = 200, 100, 1 / 8, 8, 1000
WINDOWS, BETAS, BETA_WINDOW = (10, 20, 40, 70, 100, 150, 200), (0.5, 1, 2, 4, 8), 100
RULES = ("Voting", "Nearest neighbour", "Oracle")


class Trial:
    """Time starts `max_shift` steps into each series, so that references slide either way unpadded."""

    def __init__(self, model, references, tests, seed):
        self.model = model
        train, test = (model.sample(n, 2 * seed + at).compute() for at, n in enumerate((references, tests)))
        self.references, self.labels = train["value"].values, train["label"].values
        self.queries, self.truth = test["value"].values[:, model.max_shift :], test["label"].values

    def errors(self, window, references=None):
        """Of each of the `RULES`, with that many first references."""
        shift, queries, labels = self.model.max_shift, self.queries[:, :window], self.labels[:references]
        distances = shifted_distances(queries, self.references[:references, : window + 2 * shift])
        weights = np.exp(-GAMMA * (distances - distances.min(axis=1, keepdims=True)))
        oracle = replace(self.model, sources=self.model.sources[:, shift:]).oracle(queries)
        said = np.where(weights @ labels >= 0, 1, -1), labels[distances.argmin(axis=1)], oracle
        return [np.mean(label != self.truth) for label in said]


def size(beta, sources=SOURCES):
    return math.ceil(beta * sources * math.log(sources))


def synthetic(arguments):
    by_window, by_beta = [], []
    for seed in range(arguments.trials):
        model = series.LatentSources.random(SOURCES, max(WINDOWS) + 2 * MAX_SHIFT, MAX_SHIFT, seed=seed)
        trial = Trial(model, size(BETA), TESTS, seed)
        by_window.append([trial.errors(window) for window in WINDOWS])
        by_beta.append([trial.errors(BETA_WINDOW, size(beta)) for beta in BETAS])
    for name, across, steps, errors in (("window", "T", WINDOWS, by_window), ("beta", "β", BETAS, by_beta)):
        means = np.mean(errors, axis=0)
        rows = ([step, *(f"{error:.3f}" for error in row)] for step, row in zip(steps, means, strict=True))
        table(f"Error against {across}, {arguments.trials} trials", [across, *RULES], rows)
        curves = {rule: (steps, means[:, at]) for at, rule in enumerate(RULES)}
        draw(arguments.out, f"error-by-{name}", curves, across, "Error")


def bounds(arguments):
    """Few rough sources, since only a gap of hundreds brings a bound under 1."""
    sources, shift, rows = 10, 2, []
    trial = Trial(
        series.LatentSources.random(sources, 104, shift, 1.0, 1.0, 2.5), size(4, sources), 20_000, 0
    )
    for count in (size(1.5, sources), size(4, sources)):
        for window in (10, 30, 50, 60, 70, 80, 100):
            gap = series.gap(trial.references[:count], trial.labels[:count], window, shift)
            known = {"references": count, "sources": sources, "max_shift": shift, "noise": 1.0}
            limits = series.voting_bound(gap, gamma=GAMMA, **known), series.nearest_bound(gap, **known)
            errors = trial.errors(window, count)[:2]
            holds = all(error <= limit for error, limit in zip(errors, limits, strict=True))
            rows.append(
                [count, window, f"{gap:.0f}", f"{max(limits):.2g}", *(f"{e:.4f}" for e in errors), holds]
            )
    table("Errors and their bound", ["n", "T", "Gap", "Bound", *RULES[:2], "Holds"], rows)


def twitter(arguments):
    onsets = arguments.data / "onsets.csv"
    with tempfile.TemporaryDirectory() as folder:
        counts = trends.ingest([arguments.data / "counts.parquet"], Path(folder) / "counts.zarr").load()
    # The backtest picks from the paper's sweep, and its threshold stands for θ.
    first, rows = trends.backtest(counts, onsets, method="paper"), []
    for title, paper, name, spell in (
        ("Trends with an alert by their onset", "75% (79% of 95%)", "tpr", "{:.1%}".format),
        ("Trends with a late alert", "20%", "late", "{:.1%}".format),
        ("False positive rate", "4%", "fpr", "{:.1%}".format),
        ("Share of alerts that are early", "79%", "share_early", "{:.1%}".format),
    ):
        ours = first[name].sel(detector=["paper", "auto"], bound="value").values
        rows.append([title, paper, *map(spell, ours)])
    hours = first["lead"].sel(detector=["paper", "auto"]) / 3600
    rows.append(
        [
            "Mean lead when early",
            "1.43 h",
            *(f"{h:.2f} h" for h in hours.where(hours >= 0).mean("event").values),
        ]
    )
    table("Twitter", ["Figure", "Paper", "Ours, `paper`", "Ours, `auto`"], rows)

    envelope = first["envelope_tpr"].sel(detector="paper").values
    chosen = first["curve_tpr"].sel(detector="paper").values
    curves = {
        "Best γ in hindsight": (first["rate"].values, envelope),
        "Default": (first["rate"].values, chosen),
    }
    draw(arguments.out, "roc-envelope", curves, "False alerts per topic and day", "Trends flagged in time")
    points = list(zip(first["rate"].values, chosen, envelope, strict=True))[::4]
    rows = ([f"{rate:.2g}", f"{own:.1%}", f"{best:.1%}"] for rate, own, best in points)
    table("ROC envelope", ["False alerts per topic-day", "Chosen by validation", "Best γ in hindsight"], rows)
    leads = {name: (hours.sel(detector=name).dropna("event").values, []) for name in ("paper", "auto")}
    draw(arguments.out, "early-and-late", leads, "Hours before the onset", "Trends", type="histogram", y=None)
    save(trends.plot_backtest(first), arguments.out, "detectors")
    shapes = trends.shapes(trends.fit(counts, onsets, method="paper"))
    save(trends.plot_shapes(shapes), arguments.out, "shapes")
    print(f"\nTrends in each shape: {shapes['members'].values.tolist()}")


def main():
    runs = {run.__name__: run for run in (synthetic, bounds, twitter)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", choices=runs)
    parser.add_argument("--trials", type=int, default=5, help="sets of sources to average over")
    parser.add_argument("--data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/paper-trends"))
    arguments = parser.parse_args()
    if "twitter" in arguments.runs and not arguments.data:
        parser.error("twitter needs --data")
    for name in arguments.runs:
        runs[name](arguments)


if __name__ == "__main__":
    main()

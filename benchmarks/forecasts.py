"""Forecast accuracy on real data, from the scores of the public functions, beside simple rules.

    python benchmarks/forecasts.py DATA [SET ...]

The rules and the figures are computed here with pandas and NumPy, apart from firstsight's own backtest.
Each rule gets its best time scale, baseline and warm-up on the very topics that it is judged on.
"""

import argparse
import itertools
import resource
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import chi2

from firstsight import trends
from firstsight.storage.trends.onsets import read_onsets

FPR = 0.04
SPLITS = 10
TICKER_RATE = 0.25  # false alerts per topic and day
BEFORE, AFTER = 36, 12  # buckets around a ticker's event in which an alert counts


def ingest(source: Path, folder: Path) -> xr.Dataset:
    return trends.ingest([source], folder / f"{source.parent.name}-{source.name}.zarr")


def timed_fit(counts: xr.Dataset, onsets: pd.DataFrame | None, **options: Any) -> tuple[xr.Dataset, float]:
    start = time.perf_counter()
    return trends.fit(counts, onsets, **options), time.perf_counter() - start


def is_held_out(counts: xr.Dataset) -> np.ndarray:
    """Half of the topics, by a hash of the name. A thinned copy goes with its original."""
    return np.array(
        [zlib.crc32(name.removeprefix("quiet_").encode()) % 2 for name in counts["topic"].values], bool
    )


def among(onsets: pd.DataFrame, counts: xr.Dataset) -> pd.DataFrame:
    return onsets[onsets["topic"].isin(counts["topic"].values.tolist())]


def rules(counts: xr.Dataset, baselines: tuple[int, ...]) -> Iterator[tuple[str, np.ndarray]]:
    """Each setting of each rule, as (topic, time) scores."""
    table = pd.DataFrame(counts["count"].values.T.astype(float))
    for scale in (1, 2, 4, 8, 16, 24, 32, 48, 64):
        recent = table.rolling(scale, min_periods=1)
        found = [("volume", recent.sum())]
        for baseline in baselines:
            past = table.shift(scale).rolling(baseline, min_periods=1)
            found.append(("ratio", (recent.mean() + 1) / (past.mean() + 1)))
            found.append(("z-score", (recent.mean() - past.mean()) / (past.std(ddof=0) + 1)))
        for (name, scores), warm_up in itertools.product(found, (0, 16, 64)):
            yield name, np.where(np.arange(len(table)) >= warm_up, scores.to_numpy().T, np.nan)


def interval(count: int, exposure: float) -> str:
    low, high = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * count, 2 * count + 2])) / 2 / exposure
    return f"{count / exposure:.3f} ({low:.3f} to {high:.3f}; {count} alerts)"


def short_series(data: Path, folder: Path, name: str) -> None:
    counts, onsets = (
        ingest(data / name / "counts.parquet", folder).load(),
        read_onsets(data / name / "onsets.csv"),
    )
    path = data / name / "quiet_counts.parquet"
    thinned = ingest(path, folder).load() if path.exists() else None
    for title, held_out in (("held-out half", True), ("half used in designing the method", False)):
        print(f"-- judged on the {title}, fitted on the other")
        train, test = (counts.isel(topic=is_held_out(counts) == side) for side in (not held_out, held_out))
        judge_half(train, test, onsets, thinned and thinned.isel(topic=is_held_out(thinned) == held_out))
    print(f"-- the mean over {SPLITS} random halves, each judged with a fit on the rest")
    halves = (np.random.default_rng(seed).random(counts.sizes["topic"]) < 0.5 for seed in range(SPLITS))
    tables = [compare(counts.isel(topic=~half), counts.isel(topic=half), onsets) for half in halves]
    print((sum(tables) / SPLITS).round(3).to_string())
    print(f"fit on all topics took {timed_fit(counts, onsets)[1]:.1f} s")


def compare(train: xr.Dataset, test: xr.Dataset, onsets: pd.DataFrame, paper: bool = False) -> pd.DataFrame:
    """Each detector's figures on the test topics."""
    bucket = pd.Timedelta(seconds=test.attrs["bin_seconds"])
    onset = onsets.set_index("topic")["onset"].reindex(test["topic"].values.tolist()).to_numpy()
    quiet = np.isnat(onset)
    lead = (onset[~quiet, None] - test["time"].values - bucket.to_numpy()) / np.timedelta64(1, "m")

    def caught(alert: np.ndarray) -> list[float]:
        first = np.where(alert[~quiet], lead, -np.inf).max(axis=1)
        return [
            (first >= 0).mean(),
            (first > 0).mean(),
            np.maximum(first, 0).mean(),
            alert[quiet].any(axis=1).mean(),
        ]

    def at_fpr(scores: np.ndarray) -> list[float]:
        peaks = np.sort(np.nan_to_num(scores[quiet], nan=-np.inf).max(axis=1))
        return caught(scores > peaks[-1 - int(FPR * len(peaks))])

    rows, scores = {}, trends.scan(test, trends.fit(train, among(onsets, train))).load()
    rows["firstsight"] = at_fpr(scores["score"].values)
    if paper:
        model = trends.fit(train, among(onsets, train), method="paper")
        rows["paper"] = at_fpr(trends.scan(test, model)["score"].values)
    for rule, values in rules(test, (32, 64, 160)):
        rows[rule] = max(rows.get(rule, [0] * 4), at_fpr(values), key=lambda row: row[2])
    rows["firstsight, its own threshold"] = caught(scores["alert"].values)
    return pd.DataFrame(rows, ["TPR by the onset", "with a lead", "mean lead, min", "FPR"]).T


def check_explanations(model: xr.Dataset, test: xr.Dataset, onsets: pd.DataFrame) -> None:
    """Whether the alerts' probabilities and waits came true."""
    with tempfile.TemporaryDirectory() as folder:
        alerts = trends.alerts(trends.scan(test, model, Path(folder) / "scores.zarr"))
    onset = alerts["topic"].map(onsets.set_index("topic")["onset"])
    wait = (onset - alerts["time"] - pd.Timedelta(seconds=test.attrs["bin_seconds"])).clip(
        lower=pd.Timedelta(0)
    )
    thirds = alerts.assign(true=onset.notna()).groupby(pd.qcut(alerts["probability"].rank(method="first"), 3))
    print(
        "probability and share true, by thirds:",
        thirds[["probability", "true"]].mean().round(2).values.tolist(),
    )
    inside = wait.between(alerts["time_to_onset_low"], alerts["time_to_onset_high"])[onset.notna()]
    print(f"{inside.mean():.0%} of {len(inside)} onsets fell inside their 80% range")


def judge_half(train: xr.Dataset, test: xr.Dataset, onsets: pd.DataFrame, thinned: xr.Dataset | None) -> None:
    days = test.sizes["time"] * test.attrs["bin_seconds"] / 86_400
    quiet = ~np.isin(test["topic"].values.tolist(), onsets["topic"].tolist())
    print(f"{(~quiet).sum()} held-out trends, {quiet.sum()} others; {FPR:.0%} FPR")
    print(compare(train, test, onsets, paper=True).round(3).to_string())
    check_explanations(trends.fit(train, among(onsets, train)), test, onsets)
    for asked in (None, FPR / days, 2.5 * FPR / days):
        model = trends.fit(train, among(onsets, train), false_alarms=asked)
        false = int(trends.scan(test, model)["alert"].values[quiet].sum())
        print(
            f"false alerts per topic-day: asked {model.attrs['validation']['false_alarms_asked']:.3f}", end=""
        )
        print(f"{'' if asked else ' by default'}, got {interval(false, quiet.sum() * days)}")
        if thinned:
            alert = trends.scan(thinned, model)["alert"].values
            print(f"  on quiet_counts {interval(int(alert.sum()), len(alert) * days)}")


def tickers(data: Path, folder: Path, name: str) -> None:
    """Leave one ticker out at a time."""
    counts, onsets = (
        ingest(data / name / "counts.csv.gz", folder).load(),
        read_onsets(data / name / "onsets.csv"),
    )
    names, steps = counts["topic"].values.tolist(), np.arange(counts.sizes["time"])
    rows = np.array([names.index(topic) for topic in onsets["topic"]])
    offsets = (
        steps - np.searchsorted(counts["time"].values, onsets["onset"].to_numpy(), side="right")[:, None] + 1
    )
    counted = (offsets >= -BEFORE) & (offsets <= AFTER)
    near = np.array([counted[rows == row].any(axis=0) for row in range(len(names))])
    days = near.size * counts.attrs["bin_seconds"] / 86_400

    def events(alert: np.ndarray) -> tuple[int, int]:
        return int((alert[rows] & counted).any(axis=1).sum()), int((alert & ~near).sum())

    def at_rate(scores: np.ndarray) -> tuple[int, int]:
        """One rule for all: an alert is a score over the threshold after three hours under it."""
        scores = np.nan_to_num(scores, nan=-1e9)
        earlier = (
            pd.DataFrame(scores.T).shift(1, fill_value=-1e9).rolling(BEFORE, min_periods=1).max().to_numpy().T
        )
        starts = (scores > earlier) & ~near
        low, high = np.sort(earlier[starts]), np.sort(scores[starts])
        too_many = np.searchsorted(low, high) - np.searchsorted(high, high) > TICKER_RATE * days
        return events((scores > high[too_many].max()) & (earlier <= high[too_many].max()))

    results = {}
    for method in ("auto", "paper"):
        parts = []
        for row in range(len(names)):
            train = counts.drop_isel(topic=row)
            model = trends.fit(train, among(onsets, train), false_alarms=TICKER_RATE, method=method)
            scores = trends.scan(counts.isel(topic=[row]), model).load()
            parts.append(scores.assign(score=scores["score"] - model.attrs["threshold"]))
        scores, label = (
            xr.concat(parts, "topic", data_vars=["score", "alert"], compat="override", coords="minimal"),
            "firstsight" if method == "auto" else method,
        )
        results[label] = at_rate(scores["score"].values)
        results[f"{label}, its own threshold"] = events(scores["alert"].values)
    settings = [(rule, at_rate(values)) for rule, values in rules(counts, (288, 1008, 2016))]
    for rule in dict(settings):
        found = sorted(result for name, result in settings if name == rule)
        results[rule], results[f"{rule}, median setting"] = found[-1], found[len(found) // 2]
    print(f"events found of {len(onsets)}, at {TICKER_RATE} false alerts per topic-day")
    for label, (found, false) in results.items():
        print(f"{label:32}{found:3}  {interval(false, days)}")
    print(f"fit on all topics took {timed_fit(counts, onsets)[1]:.1f} s")


def unlabelled(data: Path, folder: Path, name: str) -> None:
    """No onsets and no options. The figures are those of the model's own validation folds."""
    source = (
        data.parent / "posts" / f"{name}.jsonl.gz"
        if name == "crisis_posts"
        else data / name / "counts.parquet"
    )
    counts = ingest(source, folder)
    model, seconds = timed_fit(counts, None)
    alerts = trends.scan(counts, model, folder / f"{name}-scores.zarr")["alert"].sum().compute().item()
    print(f"{counts['count'].size:,} cells; {model.attrs['sample']['trends']} by {model.attrs['outcome']}")
    print(f"{alerts} alerts; fit took {seconds:.1f} s; validation: {model.attrs['validation']}")
    print(f"peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


SETS = {
    "crisis_posts": unlabelled,
    "wikipedia_views": unlabelled,
    "twitter_trends": short_series,
    "news_shares": short_series,
    "ticker_tweets": tickers,
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds trends/ and posts/")
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"some of {', '.join(SETS)}")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.sets:
            print(f"\n== {name}", flush=True)
            SETS[name](args.data / "trends", Path(folder), name)


if __name__ == "__main__":
    main()

"""Forecasts of size, beside quantile gradient boosting on the same channels.

    python benchmarks/sizes.py DATA [SET ...]

The loss is the mean pinball loss of the 10%, 50% and 90% quantiles of log(1 + posts in the next horizon).
Held-out data is the later months of a stream, or half of the topics of a set of examples.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from streams import FIRST, history_of
from timing import table

from firstsight import trends
from firstsight.pipelines.trends.fit.auto import Auto
from firstsight.pipelines.trends.fit.past.history import Subset
from firstsight.pipelines.trends.model.library import Windows

LEVELS = [0.1, 0.5, 0.9]
MOST = 60_000, 20_000  # rising windows that boosting learns from, and that are judged
# The folder, its counts, the options of ingest, and those of fit.
SETS = {
    "news_shares": ("trends", "counts.parquet", {}, {"horizon": "6h"}),
    "wikipedia_views": ("trends", "counts.parquet", {}, {"horizon": "7d"}),
    "twitter_trends": ("trends", "counts.parquet", {}, {"horizon": "40min"}),
    "headlines": (
        "streams",
        "posts.parquet",
        {"topics": "words", "bin": "15min"},
        {"horizon": "6h", "since": FIRST},
    ),
}


def halves(history):
    whole = history.whole
    if history.is_spread_out(whole):
        cut = whole.stop - (whole.stop - whole.start) * 61 // 153  # on the headlines, the first of May
        return Subset(whole.topics, whole.start, cut - history.horizon), Subset(whole.topics, cut, whole.stop)
    half = np.random.default_rng(0).random(len(whole.topics)) < 0.5
    return Subset(half, whole.start, whole.stop), Subset(~half, whole.start, whole.stop)


def pinball(quantiles, outcomes):
    errors, levels = outcomes - quantiles, np.c_[LEVELS]
    return np.maximum(levels * errors, (levels - 1) * errors).mean()


def compare(name, history):
    auto, (past, new) = Auto(history), halves(history)
    labels, tuned, random = auto.labels, auto.tune(past), np.random.default_rng(0)
    scorer, signals, (posts, known) = (
        tuned.parts()["scorer"],
        labels.sample["signals"],
        labels.sample["future"],
    )
    outcomes = np.log1p(posts)
    rising = (known == 1) & (signals[history.config.names.index("rise_3")] > np.log(2)) & labels.sample.drawn
    taught, judged = (
        np.sort(random.permutation(np.intersect1d(labels.within(part), np.flatnonzero(rising)))[:most])
        for part, most in zip((past, new), MOST, strict=True)
    )
    curve = tuned.judge(new)[0]
    alerts = curve.windows[curve.raised(0.0) & (known[curve.windows] == 1)]
    points = scorer.metric.points(signals, taught)
    boosters = [
        HistGradientBoostingRegressor(loss="quantile", quantile=level, random_state=0).fit(
            points, outcomes[taught]
        )
        for level in LEVELS
    ]
    row = [name]
    for windows in (judged, alerts):
        asked = Windows(scorer.metric.points(signals, windows), *labels.identify(windows))
        ours = np.maximum(scorer.library.forecast(asked, scorer.library.neighbors(asked), LEVELS), 0)
        theirs = np.array([booster.predict(asked.points) for booster in boosters])
        row += [f"{pinball(ours, outcomes[windows]):.3f} / {pinball(theirs, outcomes[windows]):.3f}"]
    inside = (ours[0] <= outcomes[alerts]) & (outcomes[alerts] <= ours[2])
    return [*row, f"{inside.mean():.0%} of {len(alerts):,}"]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds trends/ and streams/")
    parser.add_argument("sets", nargs="*", default=list(SETS), help=f"some of {', '.join(SETS)}")
    args = parser.parse_args()

    def rows(folder):
        for name in args.sets:
            group, file, reading, fitting = SETS[name]
            counts, onsets = f"{folder}/{name}.zarr", args.data / group / name / "onsets.csv"
            trends.ingest([args.data / group / name / file], counts, **reading)
            yield compare(name, history_of(counts, onsets if onsets.exists() else None, **fitting))

    with tempfile.TemporaryDirectory() as folder:
        header = ["Data", "Rising windows", "Alerts", "Alerts inside their 80% range"]
        table("Pinball loss: firstsight / boosting", header, rows(folder))


if __name__ == "__main__":
    main()

"""Forecasts on two continuous streams, beside gradient boosting and simple rules.

    python benchmarks/streams.py DATA [PART ...] [--cut 2023-05-01] [--end 2023-07-01]

On the headlines, models are fitted before the cut and judged from it on. To try a setting without looking at
the test months, give ``--cut 2023-04-01 --end 2023-05-01``.
"""

import argparse
import itertools
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from timing import table

from firstsight import trends
from firstsight.pipelines.trends.backtest.detectors import tune_boosting
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.auto import Auto
from firstsight.pipelines.trends.fit.past.history import History, Subset
from firstsight.pipelines.trends.fit.past.outcomes import onsets_table
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE

FIRST = "2023-01-29"  # the four weeks before have no onsets
MINUTES, HORIZON, DAY = 15, 24, 96  # in a bucket, and buckets in the other two
FALSE_PER_DAY = 5


def history_of(counts, onsets, **options):
    settings = TrendFitSettings.parse(options)
    source = Counts(counts, settings)
    return History.read(source, onsets_table(onsets, source, settings), None, settings)


def judge(keys, scores, onsets, first, days):
    """The share of the onsets from step `first` on that have an early alert, and their mean lead in minutes.

    An alert starts where a topic's score is over the threshold and has not been for a horizon. It is false
    unless an onset follows within the horizon, and the two days from an onset on count neither way. The
    threshold is the lowest that keeps within FALSE_PER_DAY. `keys` and `onsets` are rising flat indices.
    """
    onsets = onsets[onsets % TOPIC_STRIDE >= first]
    edges = np.concatenate([[-TOPIC_STRIDE], onsets, [2**62]])
    following = edges.searchsorted(keys, "right")
    counted = (keys % TOPIC_STRIDE >= first) & (keys - edges[following - 1] > 2 * DAY) & (scores > -np.inf)
    keys, scores, following = keys[counted], scores[counted], following[counted]
    leads = np.zeros(len(edges))
    for threshold in np.unique(np.sort(scores)[::-1][np.geomspace(50, 50_000, 1000).astype(int)])[::-1]:
        over = np.flatnonzero(scores > threshold)
        starts = over[np.diff(keys[over], prepend=-TOPIC_STRIDE) > HORIZON]
        ahead = edges[following[starts]] - keys[starts]
        if np.count_nonzero(ahead > HORIZON) > FALSE_PER_DAY * days:
            break
        leads[:] = 0
        np.maximum.at(leads, following[starts], np.where(ahead <= HORIZON, ahead, 0))
    return leads[1:-1] * MINUTES


def rules(tile, cells):
    """Each setting of a ratio and a z-score, on posts and on new outlets, for the windows of a tile."""
    keys, found = cells.between(tile.start, tile.stop), {}
    keys = keys[cells.sums(keys, HORIZON) > 1]
    for name, span, prior in itertools.product(("count", "authors"), (2, 4, 8, 12, 24), (0.25, 1, 2)):
        seen, usual = cells.sums(keys, span, name), span * cells.usual(keys - HORIZON, 28 * DAY, name)
        found[name, "ratio", span, prior] = np.float32((seen + prior) / (usual + prior))
        found[name, "z", span, prior] = np.float32((seen - usual) / np.sqrt(usual + prior))
    return pd.DataFrame(found, keys)


@cache
def headline_counts(data, folder):
    trends.ingest([data / "headlines/posts.parquet"], folder / "words.zarr", topics="words", bin="15min")
    return folder / "words.zarr"


def headlines(data, folder, cut, end):
    counts, given = headline_counts(data, folder), data / "headlines/onsets.csv"
    history = history_of(counts, given, horizon="6h", since=FIRST, until=end)
    source, first = history.counts, int(history.counts.clock.steps(np.datetime64(cut)))
    onsets = history.onsets.flat_index - 1  # the bucket that ends at each
    onsets, days = onsets[onsets % TOPIC_STRIDE < source.stop], (source.stop - first) / DAY

    def scanned(**options):
        model = trends.fit(counts, given, horizon="6h", since=FIRST, until=cut, **options)
        scores = trends.scan(counts, model, since=cut, until=end)["score"].values
        row, step = np.nonzero(~np.isnan(scores))
        keys = pd.Index(source.sorted_topics).get_indexer(source.topics)[row] * TOPIC_STRIDE + first + step
        return judge(np.sort(keys), scores[row, step][np.argsort(keys)], onsets, first, days)

    found = {"firstsight": scanned(), "firstsight with the vote off": scanned(vote_weight=0)}
    auto = Auto(history)
    boosted = tune_boosting(auto, Subset(history.whole.topics, source.start, first - HORIZON))
    keys = auto.labels.sample.flat_index
    found["Gradient boosting on the same channels"] = judge(
        keys, boosted.score(history.whole)[0], onsets, first, days
    )
    scores = pd.concat(source.visit(rules, "Rules", 29 * DAY, authors=True)).sort_index()
    scores = scores[scores.index % TOPIC_STRIDE >= first]
    for name, title in (("authors", "outlets"), ("count", "posts")):
        leads = (judge(scores.index.values, v.values, onsets, first, days) for _, v in scores[name].items())
        found[f"Best of 30 rules on {title}, in hindsight"] = max(leads, key=np.mean)

    def row(name, leads):
        gap = found["firstsight"] - leads
        error = 1.96 * gap.std(ddof=1) / np.sqrt(len(gap))
        return name, f"{(leads > 0).mean():.1%}", f"{leads.mean():.1f}", f"{gap.mean():.1f} ± {error:.1f}"

    table(
        f"Headlines from {cut}: {len(found['firstsight']):,} trends, {FALSE_PER_DAY} false alerts a day",
        ["Detector", "Flagged before the onset", "Mean lead, minutes", "firstsight's gain, 95%"],
        itertools.starmap(row, found.items()),
    )


def unlabelled(data, folder, cut, end):
    """No onsets and no options: how many of the listed stories have an alert on one of their words."""
    counts, stories = headline_counts(data, folder), pd.read_csv(data / "headlines/stories.csv")
    rows = []
    for name, until in (("all the counts", end), (f"the counts before {cut}", cut)):
        model = trends.fit(counts, until=until)
        alerts = trends.alerts(trends.scan(counts, model, folder / f"scores-{until}.zarr", until=end))
        days = alerts["time"].dt.strftime("%Y-%m-%d")
        for first in (FIRST, cut):
            words, listed = (
                alerts["topic"].groupby(days).agg(set),
                stories[stories["day"].between(first, end, "left")],
            )
            hits = sum(bool(words.get(day, set()) & set(own.split())) for day, own in listed.values)
            rate = (days >= first).sum() / (pd.Timestamp(end) - pd.Timestamp(first)).days
            rows.append((name, first, f"{hits} of {len(listed)}", f"{rate:.1f}"))
    table(
        "Headlines with no onsets file", ["Fitted on", "Judged from", "Stories found", "Alerts a day"], rows
    )


def front_page(data, folder, cut, end):
    source = data / "front_page"
    counts = trends.ingest([source / "points.parquet"], folder / "points.zarr", cumulative=True, bin="30min")
    print(f"\n### Front page\n\n{trends.backtest_table(trends.backtest(counts, source / 'onsets.csv'))}")


PARTS = {part.__name__: part for part in (headlines, unlabelled, front_page)}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, help="the folder that holds streams/")
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=f"some of {', '.join(PARTS)}")
    parser.add_argument("--cut", default="2023-05-01")
    parser.add_argument("--end", default="2023-07-01")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.parts:
            PARTS[name](args.data / "streams", Path(folder), args.cut, args.end)


if __name__ == "__main__":
    main()

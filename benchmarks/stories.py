"""Stories and verdicts on the headlines: which words share a story, and what a month of verdicts changes.

    uv run python benchmarks/stories.py DATA/streams/headlines --out stories/

A model is fitted before the month `--start`, and scans that month and the next. The false stories of three
kinds are marked wrong in the first month. Two more models, one with those verdicts, then scan the second.
Settings were chosen on data before May; `--start 2023-03` stays within it.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import binomtest
from timing import table

from firstsight import trends

HORIZON = pd.Timedelta("6h")
OPTIONS = {"horizon": "6h", "since": "2023-01-29", "stories_per_day": 20}  # no onset is earlier
PLANTED = "quizzle"


def plant(posts, start, stop):
    """A made-up promotion that nine outlets run within two hours, every two to four days."""
    random, outlets, rows = np.random.default_rng(0), sorted(posts["author"].unique()), []
    words = ["answers", "hints", "clues", "solution", "tips", "guide", "puzzle", "winners", "prizes"]
    while (start := start + pd.Timedelta(hours=int(random.integers(48, 96)))) < stop:
        for outlet in random.choice(outlets, 9, replace=False):
            text = " ".join([PLANTED, *random.choice(words, 2, replace=False), str(random.integers(1000))])
            rows.append((start + pd.Timedelta(minutes=int(random.integers(120))), outlet, text))
    return pd.DataFrame(rows, columns=["time", "author", "text"])


def word_pairs(alerts, labels):
    """Each two labelled words that alerted on their day: if they belong together, and if they were joined."""
    words = labels.assign(topic=labels["words"].str.split()).explode("topic").reset_index(names="label")
    found = alerts.assign(day=alerts["time"].dt.floor("D")).merge(words, on=["day", "topic"])
    found = found.groupby(["day", "label", "topic"])["story"].agg(set).reset_index()
    pairs = found.merge(found, on="day").query("topic_x < topic_y")
    joined = [bool(ours & theirs) for ours, theirs in zip(pairs["story_x"], pairs["story_y"], strict=True)]
    return (pairs["label_x"] == pairs["label_y"]).to_numpy(), np.array(joined)


def judged(scores, onsets):
    """The alerts, with their story's title and whether it is false, and each one's lead on an onset."""
    alerts = trends.alerts(scores).join(trends.stories(scores).set_index("id")["title"], on="story")
    near = alerts.merge(onsets.reset_index(names="trend"), on="topic")
    near["lead"] = near["onset"] - near["time"] - pd.Timedelta("15min")
    near = near[near["lead"].abs() <= HORIZON]
    return alerts.assign(is_false=~alerts["story"].isin(near["story"])), near


def kinds(alerts, repeated):
    """The ids of the false stories of each kind."""
    false = alerts[alerts["is_false"]]
    is_planted = false["story"].isin(false.loc[false["topic"] == PLANTED, "story"])
    chosen = {
        "A word that was false twice in the first month": ~is_planted & false["topic"].isin(repeated),
        "A planted promotion": is_planted,
        "Trailers, whatever they are for": false["title"].str.contains("(?i)trailer|gameplay|teaser"),
    }
    return {name: set(false.loc[rows, "story"]) for name, rows in chosen.items()}


def share(hits):
    low, high = binomtest(int(hits.sum()), len(hits)).proportion_ci()
    return f"{hits.mean():.1%} ({hits.sum()} of {len(hits)}; {low:.1%} to {high:.1%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True, help="For the stores, which a second run reuses.")
    parser.add_argument("--start", type=pd.Timestamp, default="2023-05")
    options = parser.parse_args()
    data, out, counts = options.data, options.out, options.out / "counts.zarr"
    first, second, end = (options.start + pd.DateOffset(months=n) for n in range(3))
    onsets = pd.read_csv(data / "onsets.csv", keep_default_na=False)
    onsets["onset"] = pd.to_datetime(onsets["onset"]).dt.tz_localize(None)

    out.mkdir(parents=True, exist_ok=True)
    plant(pd.read_parquet(data / "posts.parquet"), first, end).to_csv(out / "planted.csv", index=False)
    trends.ingest([data / "posts.parquet", out / "planted.csv"], counts, topics="words", bin="15min")

    def scanned(name, start, **more):
        model, scores = out / name / "model.zarr", out / name / "scores.zarr"
        trends.fit(counts, data / "onsets.csv", model, until=start.isoformat(), **OPTIONS, **more)
        trends.scan(counts, model, scores, since=start.isoformat(), until=end.isoformat(), overwrite=True)
        return judged(scores, onsets)

    alerts, _ = scanned("first", first)
    together, joined = word_pairs(alerts, pd.read_csv(data / "stories.csv", parse_dates=["day"]))
    days = (end - first).days
    rows = [
        ["Pairs that belong together and share a story", share(joined[together])],
        ["Pairs that share a story and belong together", share(together[joined])],
        ["Alerts and stories a day", f"{len(alerts) / days:.1f} and {alerts['story'].nunique() / days:.1f}"],
    ]
    table(f"Stories from {first:%B} to {second:%B %Y}, at a budget of 20 a day", ["", ""], rows)

    month = alerts[alerts["time"] < second]
    times_false = month[month["is_false"]].groupby("topic")["story"].nunique()
    marked = kinds(month, repeated := times_false.index[times_false > 1])
    due = onsets.index[onsets["onset"].between(second + HORIZON, end)]

    def outcome(run, kind):
        found, near = run
        return len(kinds(found, repeated)[kind]), due.isin(
            near.loc[near["lead"] >= pd.Timedelta(0), "trend"]
        ).sum()

    without, rows = scanned("without", second), []
    for number, (kind, stories) in enumerate(marked.items()):
        (verdicts := out / "first/verdicts.csv").unlink(missing_ok=True)
        for story in sorted(stories):
            trends.mark(out / "first", story, wrong=True)
        runs = without, scanned(f"with-{number}", second, verdicts=str(verdicts))
        false, caught = zip(*(outcome(run, kind) for run in runs), strict=True)
        rows.append([kind, len(stories), "{} to {}".format(*false), "{} to {}".format(*caught)])
    header = ["False stories", f"Marked in {first:%B}", f"In {second:%B}", f"Trends in time, of {len(due)}"]
    table("Verdicts on one kind at a time: from a refit without them to one with them", header, rows)


if __name__ == "__main__":
    main()

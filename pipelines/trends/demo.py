"""A generated post dump for `firstsight demo`, and what a run found in it."""

import gzip
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.trends.scan.alerts import alerts
from firstsight.storage.files.locations import Location, PathLike

_START, _BUCKET = pd.Timestamp("2024-03-04"), pd.Timedelta("2min")
_DAY, _DAYS, _TRENDS_A_DAY = 720, 4, 16
_EARLY = pd.Timedelta("3h")  # an alert up to this long before an onset has foretold it

_TAGS = [
    first + second
    for first, second in product(
        ["Harbor", "Metro", "Valley", "Campus", "North", "Lakeside", "München", "SãoPaulo", "Indie", "Retro"],
        ["Storm", "Derby", "Vote", "Fest", "Strike", "Eats", "Jazz", "Run", "Outage", "Art", "Jobs", "Film"],
    )
]
_WORDS = ["anyone else seeing this", "wow", "on my way", "not again", "so good", "updates here", "look"]


@dataclass(frozen=True)
class DemoPosts:
    """Earlier days to learn from, with their onsets; and a new day, whose trends the model is not told."""

    history: str
    onsets: str
    new: str
    truth: pd.DataFrame
    new_day: pd.Timestamp = _START + (_DAYS - 1) * _DAY * _BUCKET


def generate(folder: PathLike) -> DemoPosts:
    """Write a gzipped JSON Lines file of posts for each day. Always the same bytes.

    Tags have long-tailed rates, a daily cycle and a drifting level. Some take off and trend; more flare up
    and fade, so that a rise alone does not tell.
    """
    root, random = Location.of(folder), np.random.default_rng(2013)
    steps = np.arange(_DAYS * _DAY)
    usual = np.clip(random.lognormal(-1.6, 1.1, (len(_TAGS), 1)), 0, 3)
    cycle = 1 + 0.6 * np.sin(2 * np.pi * (steps / _DAY - 0.4 + random.normal(0, 0.05, usual.shape)))
    drift = pd.DataFrame(random.normal(0, 3, cycle.shape).T).ewm(span=120, adjust=False).mean().to_numpy().T
    rates = usual * cycle * np.exp(np.clip(drift, -1, 1))

    days = np.repeat(np.arange(_DAYS), _TRENDS_A_DAY)
    trending = random.permutation(len(_TAGS))[: len(days)]
    onsets = days * _DAY + random.integers(150, 690, len(days))
    # The ranges of a burst's height, and of the buckets that it takes to rise and to fall.
    for tag, onset in zip(trending, onsets, strict=True):
        rates[tag] += _burst(steps - onset, *random.uniform([20, 8, 15], [45, 20, 30]))
    for tag, peak in random.integers((len(_TAGS), len(steps)), size=(3 * len(days), 2)):
        rates[tag] += _burst(steps - peak, *random.uniform([1, 1, 3], [4, 4, 10]))

    posts = _posts(random.poisson(rates), random)
    for day, part in posts.groupby(posts.pop("day")):
        name = f"{'history' if day != _DAYS - 1 else 'new'}/posts-{part['created_at'].iloc[0][:10]}.jsonl.gz"
        lines = part.to_json(orient="records", lines=True).encode()
        (root / name).write_if_changed(gzip.compress(lines, 1, mtime=0))
    topics = [_TAGS[tag].casefold() for tag in trending]
    truth, is_new = pd.DataFrame({"topic": topics, "onset": _START + onsets * _BUCKET}), days == _DAYS - 1
    (root / "onsets.csv").write_if_changed(truth[~is_new].to_csv(index=False).encode())
    return DemoPosts((root / "history").url, (root / "onsets.csv").url, (root / "new").url, truth[is_new])


def findings(run_dir: PathLike, dumps: DemoPosts) -> str:
    """A few lines on the new day, which played no part in fitting."""
    found = alerts((Location.of(run_dir) / "scores.zarr").url)
    found = found[found["time"] >= dumps.new_day].astype({"topic": str})
    pairs = found.merge(dumps.truth, on="topic", how="left")
    pairs["lead"] = pairs["onset"] - (pairs["time"] + _BUCKET)
    near = pairs[pairs["lead"].abs() <= _EARLY]
    early = near[near["lead"] >= pd.Timedelta(0)].groupby("topic")["lead"].max().dt.total_seconds() / 60
    lines = [
        f"On the new day, {len(early)} of {len(dumps.truth)} trends were flagged before they peaked. "
        f"{len(pairs) - len(near)} of {len(pairs)} alerts were false, over {len(_TAGS)} hashtags."
    ]
    lines += [f"  #{tag}: {lead:.0f} minutes ahead" for tag, lead in early.nlargest(3).items()]
    return "\n".join(lines)


def _burst(since: NDArray[np.int64], height: float, rise: float, fall: float) -> NDArray[np.float64]:
    return np.asarray(height * np.exp(np.where(since < 0, since / rise, -since / fall)))


def _posts(counts: NDArray[np.int64], random: np.random.Generator) -> pd.DataFrame:
    """A post for each count, some of them reposts or in lower case, among posts with no tag."""
    counts = np.vstack([counts, random.poisson(10, counts.shape[1])])
    step, tag = np.divmod(np.repeat(np.arange(counts.size), counts.T.ravel()), len(counts))
    tags = np.array([[f" #{name}", f" #{name.lower()}"] for name in _TAGS] + [["", ""]], object)
    openings = np.array([f"{repost}{words}" for repost in ("", "RT @someone: ") for words in _WORDS], object)
    seconds = np.sort(step * 120 + random.integers(120, size=len(step)))
    return pd.DataFrame(
        {
            "id": (10**17 + np.arange(len(step))).astype(str),
            "created_at": np.datetime_as_string(np.datetime64(_START, "s") + seconds, timezone="UTC"),
            "text": random.choice(openings, len(step)) + tags[tag, random.integers(2, size=len(step))],
            "day": step // _DAY,
        }
    )

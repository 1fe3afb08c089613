"""A generated stream of posts for `firstsight demo`, and the stories that a run found in it.

The places are invented. All the sizes are judgements, for a stream that is quick to run and easy to read.
"""

import gzip
import re
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from firstsight.pipelines.trends.scan.stories import stories
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike

BUCKET = "10min"
FIT: dict[str, Any] = {"horizon": "3h", "false_alarms": 0.005}

_START, _DAY, _DAYS = pd.Timestamp("2024-03-04"), 144, 7
_CHATTER_RATE, _AUTHORS = 12, 3000  # posts a bucket, and the people who write them
_PEAKS = (35, 70, 105, 130)  # roughly the buckets of each day at which a story peaks
_NEW_PEAKS = (45, 85, 138, 143, 147)  # on the new day, whose last stories are under way when it ends
_RUMOURS_A_DAY = 4  # these start as stories do, and come to nothing

_PLACES = [
    first + second
    for first, second in product(
        ["Ald", "Brack", "Corv", "Dun", "Elm", "Fenn", "Grün", "Hollow", "Tarn"],
        ["mouth", "wick", "haven", "mere", "stead", "holm", "leigh", "by"],
    )
]
_EVENTS = [
    ("Fire at the {} docks", "The {} docks are on fire", "Smoke all over {} from a fire at the docks"),
    ("Blackout in {}, no power at all", "The power is out all over {}", "{} has no power, a big blackout"),
    ("Flood warning for {}", "The river is over the road in {}, a flood", "{} river flood warning is out"),
    ("The mayor of {} resigns", "{} mayor resigns after an audit", "Audit is out and the {} mayor resigns"),
    ("Nurses on strike in {}", "A strike at {} hospital", "{} hospital nurses are out on strike"),
    ("{} win the cup final", "A late goal and the cup is for {}", "What a goal for {} in the cup final"),
    ("A whale in {} bay", "There is a whale just off {}", "A humpback whale is in the bay at {}"),
    ("Earthquake in {}", "A tremor in {}, was that an earthquake", "Big earthquake tremor all over {}"),
    ("A train derailed at {}", "{} station is shut, a train derailed", "No train out of {} station"),
    ("Painting stolen from {} museum", "A painting was stolen in {}", "{} museum says a painting is stolen"),
    ("A meteor over {}", "Green fireball over {}, a meteor", "That fireball over {} was a meteor"),
]
_EVERYDAY = [
    *("The coffee in {} is so good", "A late lunch in {} with the kids", "There is no parking at all in {}"),
    *("Just back from a big walk", "What a day that was at work", "The shop is shut and we are out of milk"),
    *("My dog says it is time for the park", "Off to the gym after work", "A new book and some green tea"),
    *("Road works all over town", "We are off to a film", "The bus is late", "It has to be pizza for dinner"),
]
_IDLE = ["How do you spell {}", "The answer in the quiz was {}"]  # so that no word is used in stories alone
_OPENINGS = ["", "", "", "Wow. ", "Oh no. ", "Look: ", "Well. ", "Hmm. ", "Okay: ", "Update: ", "Gosh. "]
_ENDINGS = [
    *(".", ".", "!", ". Anyone else?", ". More soon.", ". Not again.", ", can you believe it?", ", I hear."),
    *(". Who knew?", ", my neighbour tells me.", " right now.", " today.", ". Call me.", ", apparently."),
]
_BOT, _ADVERT = "prize_bot", "Giveaway! Claim voucher {} before midnight"
_EARLIER_DUMP = "new/posts-2024-03-07.jsonl.gz"  # its run would add these hashtags to today's posts


@dataclass(frozen=True)
class DemoPosts:
    """Earlier days to learn from, with their onsets; and a new day, whose stories the model is not told.

    `places` are where the new day's stories happen.
    """

    history: str
    onsets: str
    new: str
    places: list[str]
    new_day: pd.Timestamp = _START + pd.Timedelta(days=_DAYS - 1)


def generate(folder: PathLike) -> DemoPosts:
    """Write a gzipped JSON Lines file of posts for each day. Always the same bytes.

    People chat in a daily cycle. Stories build up and fade, and as many rumours flare up and die. Each day
    a bot posts as much as a story does, so that a rise in posts alone does not tell.
    """
    root, random, steps = Location.of(folder), np.random.default_rng(2013), np.arange(_DAYS * _DAY)
    if (root / _EARLIER_DUMP).exists():
        raise InputError(f"{root} has the posts of an earlier release's demo: name a new folder")

    def burst(peak: int, height: float, rise: float, fall: float) -> list[int]:
        """The bucket of each of its posts."""
        rates = height * np.exp(-abs(steps - peak) / np.where(steps < peak, rise, fall))
        return list(np.repeat(steps, random.poisson(rates)))

    def people(buckets: list[int], sentences: list[str]) -> pd.DataFrame:
        parts = [
            random.choice(np.array(one, object), len(buckets)) for one in (_OPENINGS, sentences, _ENDINGS)
        ]
        authors = [f"user{number}" for number in random.integers(_AUTHORS, size=len(buckets))]
        return pd.DataFrame({"step": buckets, "author": authors, "text": parts[0] + parts[1] + parts[2]})

    cycle = _CHATTER_RATE * (1 - 0.4 * np.cos(2 * np.pi * (steps / _DAY - 0.15)))
    chatter = [sentence.format(place) for sentence in _EVERYDAY for place in _PLACES]
    everyday = _words([*_EVERYDAY, *_IDLE, *_OPENINGS, *_ENDINGS])
    newsy = sorted(_words([sentence for event in _EVENTS for sentence in event]) - everyday)
    chatter += [sentence.format(word) for sentence in _IDLE for word in newsy]
    parts = [people(list(np.repeat(steps, random.poisson(cycle))), chatter)]

    peaks = [day * _DAY + at + int(random.integers(-10, 11)) for day in range(_DAYS - 1) for at in _PEAKS]
    peaks += [(_DAYS - 1) * _DAY + peak for peak in _NEW_PEAKS]
    places, onsets = random.permutation(_PLACES).tolist()[: len(peaks)], []
    for number, (peak, place) in enumerate(zip(peaks, places, strict=True)):
        sentences = [sentence.format(place) for sentence in _EVENTS[number % len(_EVENTS)]]
        parts.append(people(burst(peak, *random.uniform([10, 3, 3], [24, 5, 6])), sentences))
        if peak < (_DAYS - 1) * _DAY:
            time = _START + peak * pd.Timedelta(BUCKET)
            onsets += [(word, time) for word in sorted(_words(sentences) - everyday)]
    for peak in random.integers(len(steps), size=_RUMOURS_A_DAY * _DAYS).tolist():
        rumour = _EVENTS[random.integers(len(_EVENTS))][0].format(random.choice(_PLACES))
        parts.append(people(burst(peak, 1, 1, 2), [rumour]))
    for day in range(_DAYS):
        buckets = burst(day * _DAY + int(random.integers(20, 120)), 20, 3, 3)
        adverts = [_ADVERT.format(code) for code in random.integers(1000, 10_000, len(buckets))]
        parts.append(pd.DataFrame({"step": buckets, "author": _BOT, "text": adverts}))

    _write_days(pd.concat(parts, ignore_index=True), root, random)
    table = pd.DataFrame(onsets, columns=["topic", "onset"])
    (root / "onsets.csv").write_if_changed(table.to_csv(index=False).encode())
    history, listed, new = ((root / name).url for name in ("history", "onsets.csv", "new"))
    return DemoPosts(history, listed, new, places[-len(_NEW_PEAKS) :])


def findings(run_dir: PathLike, dumps: DemoPosts) -> str:
    """The stories of the new day, which played no part in fitting, beside those that were put in it."""
    found = stories((Location.of(run_dir) / "scores.zarr").url)
    found = found[found["time"] >= dumps.new_day]
    topics = [set(names.split(", ")) for names in found["topics"]]
    places = {place.casefold() for place in dumps.places}
    caught, others = len(places & set().union(*topics)), sum(not own & places for own in topics)
    from_bot = any(own & _words([_ADVERT]) for own in topics)
    lines = [
        f"On the new day, {caught} of {len(places)} stories were found, and {others or 'no'} "
        f"other{'s' * (others != 1)}. The bot raised {'an' if from_bot else 'no'} alert."
    ]
    lines += [f"  {time:%H:%M}  {title}" for time, title in zip(found["time"], found["title"], strict=True)]
    return "\n".join(lines)


def _words(sentences: list[str]) -> set[str]:
    return set(re.findall(r"\w{3,}", " ".join(sentences).casefold()))


def _write_days(posts: pd.DataFrame, root: Location, random: np.random.Generator) -> None:
    size = pd.Timedelta(BUCKET).seconds
    seconds = posts.pop("step").to_numpy(np.int64) * size + random.integers(size, size=len(posts))
    times = np.datetime_as_string(np.datetime64(_START, "s") + seconds, timezone="UTC")
    posts = posts.assign(created_at=times).sort_values("created_at", kind="stable", ignore_index=True)
    posts["id"] = (10**17 + posts.index).astype(str)
    posts["url"] = "https://example.org/posts/" + posts["id"]
    for day, (date, part) in enumerate(posts.groupby(posts["created_at"].str[:10]), 1):
        lines = part.to_json(orient="records", lines=True).encode()
        file = root / f"{'new' if day == _DAYS else 'history'}/posts-{date}.jsonl.gz"
        file.write_if_changed(gzip.compress(lines, 1, mtime=0))

"""A trend is many people writing: not one busy account, and not many that repeat one text."""

import numpy as np
import pandas as pd
import pytest

from firstsight import trends

from support.newsroom import BUCKET, START, story_words, stream

POSTS, ONSETS = stream()
WORDS = {"topics": "words", "bin": "15min", "min_count": 1, "workers": 1}
SIZES = [4, 10, 20, 40, 70, 100, 110, 80, 46, 20]  # posts in each bucket: 500 in all


def flood(word, first, author, text):
    """500 posts that rise like a trend. `author` and `text` are formats for each post's number."""
    steps = first + np.repeat(np.arange(len(SIZES)), SIZES)
    rows = [
        (START + step * BUCKET + pd.Timedelta(seconds=n), author.format(n), f"{word} {text.format(n)}")
        for n, step in enumerate(steps)
    ]
    return pd.DataFrame(rows, columns=["time", "author", "text"])


@pytest.fixture(scope="module")
def counts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    floods = [
        flood("botword", 1000, "bot", "offer{0} today{0}"),
        flood("pasted", 1050, "account{}", "share this everywhere"),
        flood("genuine", 1100, "person{}", "saw{0} heard{0}"),
    ]
    pd.concat([POSTS, *floods]).to_csv(folder / "posts.csv", index=False)
    return trends.ingest(folder / "posts.csv", folder / "counts.zarr", **WORDS)


def alerted(counts, model):
    alerts = trends.scan(counts, model)["alert"].sum("time").compute()
    return set(alerts["topic"].values[alerts.values > 0])


@pytest.mark.parametrize("onsets", [ONSETS, None], ids=["onsets", "no onsets"])
def test_only_the_flood_of_many_people_writing_is_a_trend(counts, onsets):
    model = trends.fit(counts, onsets)
    floods = {"botword", "pasted", "share", "everywhere", "genuine"}
    assert alerted(counts, model) & floods == {"genuine"}
    assert set(model["topic"].values) & floods == ({"genuine"} if onsets is None else set())
    assert {"authors_volume_8", "distinct_volume_24"} <= set(model["feature"].values)


@pytest.mark.parametrize("period", [{"until": START + 650 * BUCKET}, {"since": START + 800 * BUCKET}])
def test_a_pasted_text_stays_quiet_when_most_listed_trends_lie_outside_the_fit(counts, period):
    assert alerted(counts, trends.fit(counts, ONSETS, **period)) & {"pasted", "genuine"} == {"genuine"}


def test_alerts_have_no_authors_where_their_dump_named_none(tmp_path):
    early = POSTS["time"] < (cut := START + 630 * BUCKET)
    (dumps := tmp_path / "dumps").mkdir()
    POSTS[early].drop(columns="author").to_csv(dumps / "early.csv", index=False)
    POSTS[~early].to_csv(dumps / "late.csv", index=False)
    counts = trends.ingest(dumps, tmp_path / "counts.zarr", **WORDS)
    alerts = trends.alerts(trends.scan(counts, trends.fit(counts, ONSETS), tmp_path / "scores.zarr"))
    assert alerts["authors"].isna().tolist() == (alerts["time"] < cut).tolist()
    assert 0 < alerts["authors"].count() < len(alerts)


def test_a_model_that_knows_authors_refuses_counts_without_them(counts):
    with pytest.raises(ValueError, match="has no authors"):
        trends.scan(counts[["count"]], trends.fit(counts, ONSETS))


def test_authors_are_given_with_each_alert(counts, tmp_path):
    alerts = trends.alerts(trends.scan(counts, trends.fit(counts, ONSETS), tmp_path / "scores.zarr"))
    first = alerts[alerts["topic"] == "genuine"].iloc[0]
    assert first["authors"] == first["posts"] == sum(SIZES[: (first["time"] - START) // BUCKET - 1099])
    assert set(story_words(20)) <= set(alerts["topic"])

"""Posts into counts: hashtags, watchlists and the platforms' own dumps."""

import gzip
import json
import re
from collections import Counter

import pytest
import xarray as xr

from firstsight import InputError
from firstsight.trends import ingest

from support.dump_files import at, save, save_json, save_posts, series


def topics_of(tmp_path, texts, **options):
    """The topics of each text, which gets a bucket of its own."""
    file = save_posts(tmp_path / "posts.jsonl", [(2 * n, text) for n, text in enumerate(texts)])
    rows = series(ingest(file, min_count=1, **options))
    assert max(map(max, rows.values())) == 1
    return [{topic for topic, row in rows.items() if row[n]} for n in range(len(texts))]


def test_hashtags_are_folded_and_count_once_a_post(tmp_path):
    expected = {
        "#Rain #RAIN, #rain!": {"rain"},
        "#2024 #a_b #a-b # #": {"2024", "a_b", "a"},
        "(#one#two)": {"one", "two"},
        "#Caf\u00e9 #cafe\u0301 #CAF\u00c9": {"caf\u00e9"},
        "#Stra\u00dfe #STRASSE #\u0130zmir #izmir": {"strasse", "izmir"},
        "今日は#天気、\uff03\uff21\uff22": {"天気", "ab"},
        "#हिन्दी #Привет #مصر": {"हिन्दी", "привет", "مصر"},
        "https://example.org/page#part example.org/a#b www.example.org#c #real": {"real"},
        "it&#39;s &amp;#x27; &amp;#kept": {"kept"},
        "#\ufe0f\u20e3 #love\u2764\ufe0f": {"love"},
        "": set(),
        None: set(),
    }
    assert topics_of(tmp_path, expected) == list(expected.values())


def test_a_watchlist_counts_whole_words_and_phrases(tmp_path):
    words = save(tmp_path / "words.txt", "\ufeffNew  York\r\nyork\n\nC++\n東京\nकम\nO'Neil\nunseen\n")
    expected = {
        "NEW\nYORK, new york": {"new york", "york"},
        "#York but not yorkshire": {"york"},
        "yorkshire c+ https://example.org/york कमी": set(),
        "c++ in 明日東京で कम o'neil": {"c++", "東京", "कम", "o'neil"},
        None: set(),
    }
    assert topics_of(tmp_path, expected, watchlist=words) == list(expected.values())
    assert series(ingest(tmp_path / "posts.jsonl", watchlist=words))["unseen"] == [0] * 5


def test_a_column_may_give_the_topics(tmp_path):
    posts = [{"ts": 1710288000, "text": "#x", "lang": "NA", "labels": ["a", "b", "a"]}, {"ts": 1710288120}]
    file = save_json(tmp_path / "posts.jsonl", posts)
    assert series(ingest(file, topic_column="lang")) == {"NA": [1, 0]}
    assert series(ingest(file, topic_column="labels")) == {"a": [1, 0], "b": [1, 0]}


def test_a_hashtag_needs_min_count_posts_and_every_post_is_in_the_total(tmp_path):
    posts = [(0, "#a #b")] * 4 + [(1.99, "#a"), (4, "")]
    counts = ingest(save_posts(tmp_path / "posts.jsonl", posts), tmp_path / "out")
    assert series(counts) == {"a": [5, 0, 0]}
    assert counts["total"].values.tolist() == [5, 0, 1]
    assert counts.attrs["bin_seconds"] == 120
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "out"), counts)


def test_a_sole_post_at_midnight_makes_a_store(tmp_path):
    counts = ingest(save_posts(tmp_path / "posts.jsonl", [(0, "#a")]), bin="1d")
    assert counts["count"].values.shape == (0, 1)
    assert list(counts["time"].values) == [at(0)]
    assert counts["total"].values.tolist() == [1]


def test_posts_in_csv_may_hold_line_breaks_and_quotes(tmp_path):
    text = f'ID,Created At,Text,Views\n1,{at(0)},"a, ""b""\n#x",90\n2,{at(2)},,7\n3,{at(2)},#x,1\n'
    assert series(ingest(save(tmp_path / "posts.csv", text), min_count=1)) == {"x": [1, 1]}


def test_a_post_with_no_full_text_has_its_text_and_an_id_may_be_written_as_a_float(tmp_path):
    text = f"id,time,text,full_text\n1,{at(0)},#a,\n1.0,{at(0)},#a,\n2,{at(0)},#l,#long\n"
    assert series(ingest(save(tmp_path / "posts.csv", text), min_count=1)) == {"a": [1], "long": [1]}


def test_rounded_ids_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"1.23457E\+18.*rounded"):
        ingest(save(tmp_path / "posts.csv", f"id,time,text\n1.23457E+18,{at(0)},#a\n"))


_V1 = {"created_at": "Wed Mar 13 00:00:30 +0000 2024", "id_str": "1", "text": "RT #fu…"}
_V2 = {"created_at": "2024-03-13T00:00:30.000Z", "id": "1", "text": "RT #fu…"}
_LINK, _ORIGINAL = {"type": "retweeted", "id": "9"}, {"id": "9", "text": "#full"}
_JET = {"did": "d", "time_us": 1710288030000000, "kind": "commit"}
_POST = {"operation": "create", "collection": "app.bsky.feed.post", "rkey": "k", "record": {"text": "#full"}}
_TOOT = '<p>it&#39;s</p><p><a href="https://example.org/tags/x#y">#<span>Full</span></a></p><p>next</p>'


@pytest.mark.parametrize(
    "entries",
    [
        [{"limit": {"track": 3}}, _V1 | {"extended_tweet": {"full_text": "#full \ud83d"}}, {"delete": {}}],
        [_V1 | {"retweeted_status": {"text": "#fu…", "extended_tweet": {"full_text": "#full"}}}],
        [{"statuses": [_V1 | {"full_text": "#full"}], "search_metadata": {}}],
        [_V2 | {"referenced_tweets": [_LINK | _ORIGINAL]}],
        [{"data": [_V2 | {"referenced_tweets": [_LINK]}], "includes": {"tweets": [_ORIGINAL]}}, {"meta": {}}],
        [{"data": _V2 | {"note_tweet": {"text": "#full"}}}],
        [_JET | {"commit": _POST}, _JET | {"commit": _POST | {"operation": "delete"}}, _JET],
        [{"id": "1", "created_at": _V2["created_at"], "content": "", "reblog": {"content": _TOOT}}],
        [[{"id": "1", "created_at": _V2["created_at"], "content": _TOOT, "account": {}}], []],
    ],
    ids=[
        "v1",
        "v1 retweet",
        "v1 search",
        "v2 flat",
        "v2 pages",
        "v2 stream",
        "jetstream",
        "mastodon",
        "mastodon pages",
    ],
)
def test_a_platform_dump_needs_no_options(tmp_path, entries):
    counts = ingest(save_json(tmp_path / "dump.jsonl", entries * 2), min_count=1)
    assert series(counts) == {"full": [1]}
    assert counts["total"].values.tolist() == [1]
    assert list(counts["time"].values) == [at(0)]


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("twitter_v1", 25),
        ("twitter_v2_flat", 100),
        ("twitter_v2_pages", 100),
        ("twitter_v2_counts", 771_665),
        ("mastodon", 9),
        ("bluesky_jetstream", 17),
    ],
)
def test_real_payloads_are_read(data, name, total):
    assert ingest(data / "posts" / f"{name}.jsonl")["total"].sum() == total


def test_real_posts_agree_with_plain_python(data):
    file = data / "posts/crisis_posts.jsonl.gz"
    with gzip.open(file, "rt") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    expected = Counter(tag for text in texts for tag in set(re.findall("#([^ #]+)", text.casefold())))
    counts = ingest(file, bin="1d")
    found = {topic: sum(row) for topic, row in series(counts).items()}
    assert found["yycflood"] == 2806
    assert counts["total"].sum() == len(texts)
    assert {k: n for k, n in found.items() if k.isascii()} == {
        k: n for k, n in expected.items() if k.isascii()
    }


def test_ids_that_start_late_in_a_dump_still_merge_repeats(tmp_path):
    post = {"time": "2024-01-01T00:00:00Z", "text": "#rain"}
    lines = [post] * 3000 + [post | {"id": 7}] * 2
    (tmp_path / "posts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert series(ingest(tmp_path / "posts.jsonl")) == {"rain": [3001]}

"""Posts into counts: hashtags, watchlists and the platforms' own dumps."""

import gzip
import json
import re
from collections import Counter

import pandas as pd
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
        "#2024 #a_b #a-b # #": {"a_b", "a"},
        "C#sharp x#y#z <#42> <#C42|news> #1st #__": {"1st"},
        "#l\u00b7l #ドン・キホーテ・ #ח״כ これは#だめ": {"l\u00b7l", "ドン・キホーテ", "ח״כ"},
        "#whole\u2026 so #cu\u2026 https://t.co/x": {"whole"},
        "RT @a: #one #tw...": {"one"},
        "well #then...": {"then"},
        "#wait... for it https://t.co/x": {"wait"},
        "#go #Wor... https://t.co/x": {"go"},
        "#go #Wor... (cont) tl.gd/x pic.twitter.com/y": {"go"},
        "#go #Wor\u2026See more": {"go"},
        "#go #Wor...".rjust(140): {"go"},
        r"https://example.org/a\r\n#caf\u00e9\t#na\xc3\xafve #th&eacute;": {"café", "naïve", "thé"},
        "(#one#two)": {"one", "two"},
        "#Caf\u00e9 #cafe\u0301 #CAF\u00c9": {"caf\u00e9"},
        "#Stra\u00dfe #STRASSE #\u0130zmir #izmir": {"strasse", "izmir"},
        "今日は、#天気、\uff03\uff21\uff22": {"天気", "ab"},
        "#हिन्दी #Привет #مصر": {"हिन्दी", "привет", "مصر"},
        "https://example.org/page#part example.org/a#b www.example.org#c #real": {"real"},
        "it&#39;s &amp;#x27; &amp;#kept": {"kept"},
        "#\ufe0f\u20e3 #love\u2764\ufe0f": {"love"},
        "": set(),
        None: set(),
    }
    assert topics_of(tmp_path, expected) == list(expected.values())


def test_a_watchlist_counts_whole_words_and_phrases(tmp_path):
    words = save(tmp_path / "words.txt", "\ufeffNew  York\r\nyork\n\nC++\n東京\nकम\nO'Neil\nunseen\n<br>\n")
    expected = {
        "NEW\nYORK, new york": {"new york", "york"},
        "#York but not yorkshire": {"york"},
        "yorkshire c+ https://example.org/york कमी": set(),
        "c++ in 明日東京で कम o'neil": {"c++", "東京", "कम", "o'neil"},
        "O\u2019Neil": {"o'neil"},
        r"new\nyork o&amp;#39;neil": {"new york", "york", "o'neil"},
        None: set(),
    }
    assert topics_of(tmp_path, expected, watchlist=words) == list(expected.values())
    assert series(ingest(tmp_path / "posts.jsonl", watchlist=words))["unseen"] == [0] * 7


def test_a_column_may_give_the_topics(tmp_path):
    posts = [{"ts": 1710288000, "text": "#x", "lang": "NA", "labels": ["a", "b", "a"]}, {"ts": 1710288120}]
    file = save_json(tmp_path / "posts.jsonl", posts)
    assert series(ingest(file, topic_column="lang")) == {"NA": [1, 0]}
    assert series(ingest(file, topic_column="labels")) == {"a": [1, 0], "b": [1, 0]}


@pytest.mark.parametrize(
    "cell",
    [
        "['owl', \"it's\"]",
        "['owl' 'it\\'s']",
        '["owl", "it\\u0027s", null]',
        "[{'text': 'owl', 'indices': [0, 4]}, {'text': \"it's\"}]",
        '[{"start": 0, "tag": "owl"}, {"tag": "it\'s"}]',
        'c("owl", "it\'s")',
        "{owl,it's}",
        "owl; it's",
        ["owl", "it's", "owl"],
        [{"name": "owl"}, {"name": "it's"}],
    ],
)
def test_a_list_in_a_cell_is_read_however_it_is_written(tmp_path, cell):
    frame = pd.DataFrame(
        {"time": [str(at(0))] * 3, "tags": [None, cell, "[]" if isinstance(cell, str) else []]}
    )
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    for name in ("x.parquet", "x.jsonl"):
        assert series(ingest(tmp_path / name, topic_column="tags")) == {"owl": [1], "it's": [1]}


@pytest.mark.parametrize(
    ("cell", "topics"),
    [
        (r"['owl\ud83d']", ["owl\ufffd"]),
        (r"[{'tag': 'owl\ud83e\udd89'}, {'tag': '\ud83d'}]", ["owl\U0001f989", "\ufffd"]),
        ("['" + r"\u0627" * 60 + "]", ["'" + r"\u0627" * 60]),
    ],
)
def test_a_list_in_a_cell_may_have_been_cut_short(tmp_path, cell, topics):
    file = save(tmp_path / "x.csv", f'time,tags\n{at(0)},"{cell}"\n')
    assert sorted(series(ingest(file, topic_column="tags"))) == topics


def test_a_retweet_in_a_table_has_the_text_of_its_original(tmp_path):
    text = f"created_at,text,retweet_text\n{at(0)},RT @a: #own #lo…,#own #long\n{at(0)},#own,NA\n"
    assert series(ingest(save(tmp_path / "posts.csv", text), min_count=1)) == {"own": [2], "long": [1]}


@pytest.mark.parametrize(
    "whole", [{"note_tweet": {"text": "#long"}}, {"extended_tweet": {"full_text": "#long"}}]
)
def test_a_long_tweet_may_first_come_far_down(tmp_path, whole):
    post = {"created_at": str(at(0)), "text": "#short"}
    file = save_json(tmp_path / "posts.jsonl", [post] * 3000 + [post | whole])
    assert series(ingest(file, min_count=1)) == {"short": [3000], "long": [1]}


def test_a_platform_s_own_tags_are_used(tmp_path):
    facets = [{"features": [{"uri": "x"}]}, {"features": [{"tag": "Sci-Fi"}]}]
    records = [
        {"text": "#Sci-Fi", "facets": facets, "tags": ["books"]},
        {"text": "#plain", "tags": ["books"]},
    ]
    posts = [_JET | {"commit": _POST | {"rkey": str(n), "record": one}} for n, one in enumerate(records)]
    posts.append(_JET | {"commit": {"collection": "other.app", "record": {"tags": "a", "facets": 1}}})
    expected = {"sci-fi": [1], "books": [2], "plain": [1]}
    assert series(ingest(save_json(tmp_path / "x.jsonl", posts), min_count=1)) == expected


@pytest.mark.parametrize(
    ("text", "listed", "topics"),
    [
        ("#rain #WorldCu\u2026", ["rain", "WorldCu"], ["rain"]),
        ("#rain #WorldCu... https://example.org/1", ["rain", "WorldCu"], ["rain"]),
        ("#rain and #rain\u2026", ["rain"], ["rain"]),
        ("#Sci-Fi is so\u2026", ["Sci-Fi"], ["sci-fi"]),
    ],
)
def test_a_tag_that_was_cut_short_does_not_count_though_the_platform_lists_it(tmp_path, text, listed, topics):
    record = {"text": text, "facets": [{"features": [{"tag": tag}]} for tag in listed]}
    html = re.sub(r"#([\w-]+)", r'<a href="https://example.org/tags/\1">#<span>\1</span></a>', text)
    toot = {"created_at": str(at(0)), "account": {}, "content": f"<p>{html}</p>"}
    for post in (
        _JET | {"commit": _POST | {"record": record}},
        toot | {"tags": [{"name": n} for n in listed]},
    ):
        assert list(series(ingest(save_json(tmp_path / "x.jsonl", [post]), min_count=1))) == topics


def test_the_tags_of_a_retweet_s_cut_text_go_with_it(tmp_path):
    rows = [
        "RT @a: #own #lo\u2026,#own #long,#own #lo",
        "RT @a: so,so,#listed",
        "well... so,NA,#listed",
    ]
    text = "created_at,text,retweet_text,hashtags\n" + "".join(f"{at(0)},{row}\n" for row in rows)
    expected = {"own": [1], "long": [1], "listed": [2]}
    assert series(ingest(save(tmp_path / "posts.csv", text), min_count=1)) == expected


def test_a_hashtag_needs_min_count_posts_and_every_post_is_in_the_total(tmp_path):
    posts = [(0, "#a #b")] * 4 + [(1.99, "#a"), (4, "")]
    counts = ingest(save_posts(tmp_path / "posts.jsonl", posts), tmp_path / "out")
    assert series(counts) == {"a": [5, 0, 0]}
    assert counts["total"].values.tolist() == [5, 0, 1]
    assert counts.attrs["bin_seconds"] == 120
    xr.testing.assert_equal(xr.open_zarr(tmp_path / "out"), counts)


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
_FRAME = {"did": "d", "seq": 1, "time": _V2["created_at"]}
_MESSAGE = {"id": 1, "type": "message", "date": "2024-03-13T09:00:30", "date_unixtime": "1710288030"}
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
        [
            {
                "id": "1",
                "created_at": _V2["created_at"],
                "content": "",
                "account": {},
                "tags": [{"name": "full"}],
            }
        ],
        [{"payload": _FRAME | _POST}, {"payload": _FRAME}, {"$type": "error", "error": "ConsumerTooSlow"}],
        [
            {
                "feed": [
                    {"post": {"uri": "at://d/c/k", "indexedAt": _V2["created_at"], "record": _POST["record"]}}
                ]
            }
        ],
        [
            {
                "messages": [
                    _MESSAGE | {"text": ["a ", {"type": "hashtag", "text": "#full"}]},
                    _MESSAGE | {"type": "service"},
                ]
            }
        ],
        [[{"tweet": _V1 | {"entities": {"hashtags": [{"text": "Full"}]}, "text": "a picture"}}]],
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
        "mastodon tags",
        "jetstream v2",
        "bluesky feed",
        "telegram",
        "twitter archive",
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
        k: n for k, n in expected.items() if k.isascii() and not k.isdecimal()
    }


def test_ids_that_start_late_in_a_dump_still_merge_repeats(tmp_path):
    post = {"time": "2024-01-01T00:00:00Z", "text": "#rain"}
    lines = [post] * 3000 + [post | {"id": 7}] * 2
    (tmp_path / "posts.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert series(ingest(tmp_path / "posts.jsonl")) == {"rain": [3001]}

"""Words as topics, languages, authors' columns, and what ingest advises."""

import logging

import duckdb
import pyarrow as pa
import pytest

from firstsight import InputError
from firstsight.storage.trends.text.words import SplitTexts
from firstsight.trends import ingest

from support.dump_files import at, save, save_json, save_posts, series

WORDS = {
    "Biden's well-known FIRE, fire; it's U.S. A320 5G 2023 3abc": "biden well known fire a320 abc",
    "Xbox\u2122 Caf\u00e9 cafe\u0301 Stra\u00dfe O\u2019Brien \U0001f525fire": (
        "xbox caf\u00e9 strasse brien fire"
    ),
    "#AI #1 #stop_war": "ai stop_war stop war",
    "see https://example.org/some-page?q=word, www.example.org and bit.ly/abc": "see and",
    "RT @someone: @ann_lee @bob.bsky.social @eve@example.social mail@example.org u/spez yes": "yes",
    '<p class="big">Tom & Jerry<br/>win</p>': "tom jerry win",
    "<@12345> [link](https://a.org/b)": "link",
    "Землетрясение в Турции": "землетрясение турции",
    "दिल्ली में भूकंप": "दिल्ली में भूकंप",
    "서울 지진": "서울 지진",
    "北京发生地震": "北京 发生 地震",
    "東京で地震、iPhoneが": "東京 地震 iphone",
    "น้ำท่วมกรุงเทพ": "น้ำ ท่วม กรุงเทพ",
    "": "",
    None: "",
}


def test_words_are_found_in_any_script():
    found = SplitTexts(pa.array(list(WORDS))).words().to_pylist()
    assert [sorted(words) for words in found] == [sorted(words.split()) for words in WORDS.values()]


def test_the_words_of_headlines_are_a_letter_and_two_more_letters_or_digits(data):
    rule = r"list_sort(list_distinct(regexp_extract_all(lower(text), '\pL[\pL\pN]{2,}')))"
    file = data / "streams/headlines/posts.parquet"
    texts, expected = duckdb.sql(f"SELECT text, {rule} FROM '{file}' LIMIT 20000").to_arrow_table().columns
    found = SplitTexts(texts.combine_chunks()).words().to_pylist()
    assert sum(sorted(a) != b for a, b in zip(found, expected.to_pylist(), strict=True)) < 20


def test_a_watchlist_adds_phrases_to_words(tmp_path):
    file, watched = (
        save_posts(tmp_path / "posts.jsonl", [(0, "New York")]),
        save(tmp_path / "w", "new york\nnew"),
    )
    assert series(ingest(file, topics="words", watchlist=watched, min_count=1)) == {
        "new": [1],
        "york": [1],
        "new york": [1],
    }


def test_posts_in_other_languages_are_left_out(tmp_path):
    marks = ["en", "EN-gb", "de", "fr", "fr,en", "und", None, "es"]
    posts = [{"time": str(at(0)), "text": f"#t{n}", "lang": mark} for n, mark in enumerate(marks)]
    counts = ingest(save_json(tmp_path / "posts.jsonl", posts), language="EN,de", min_count=1)
    assert set(series(counts)) == {"t0", "t1", "t2", "t4", "t5", "t6"}
    assert counts["total"].values.tolist() == [6]
    with pytest.raises(InputError, match='no "language"'):
        ingest(save_posts(tmp_path / "bare.jsonl", [(0, "#a")]), language="en")


@pytest.mark.parametrize(("column", "options"), [("User Name", {}), ("who", {"author_column": "who"})])
def test_an_author_has_one_spelling(tmp_path, column, options):
    names = ["Ann", " @ann", "12", "12.0", "[deleted]", "[deleted]"]
    file = save(tmp_path / "posts.csv", f"time,text,{column}\n" + "".join(f"{at(0)},#a,{n}\n" for n in names))
    assert ingest(file, **options)["authors"].values.tolist() == [[4]]


@pytest.mark.parametrize(
    "name", ["bluesky_jetstream", "mastodon", "twitter_v1", "twitter_v2_flat", "twitter_v2_pages"]
)
def test_every_platform_names_authors_and_languages(data, name, caplog):
    caplog.set_level(logging.INFO, "firstsight")
    options = {"topics": "words", "bin": "1w", "min_count": 1}
    counts = ingest(data / f"posts/{name}.jsonl", **options)
    assert "100% an author" in caplog.text
    assert counts["authors"].sum() > 0


def test_ingest_advises_words_and_larger_buckets(tmp_path, caplog):
    caplog.set_level(logging.INFO, "firstsight")
    file = save_posts(tmp_path / "posts.jsonl", [(20 * n, "some news" if n else "#a") for n in range(20)])
    ingest(file)
    assert all(text in caplog.text for text in ("5% of the posts had a topic", "--topics words", "--bin 6h"))
    caplog.clear()
    ingest(file, topics="words", bin="1h")
    assert "--" not in caplog.text


def test_a_new_watchlist_word_gets_its_past_and_the_others_keep_theirs(tmp_path):
    files = [save_posts(tmp_path / f"{n}.jsonl", [(2 * n, "rain and snow")]) for n in range(3)]
    store, watched = tmp_path / "counts.zarr", save(tmp_path / "words.txt", "rain\n")
    ingest(files[:2], store, watchlist=watched)
    files[0].unlink()
    save(watched, "rain\nsnow\n")
    assert series(ingest(files[2], store, watchlist=watched)) == {"rain": [1, 1, 1], "snow": [0, 1, 1]}


def test_a_first_watchlist_leaves_a_store_of_words_its_history(tmp_path):
    files = [save_posts(tmp_path / f"{n}.jsonl", [(2 * n, "new york")]) for n in range(2)]
    ingest(files[0], store := tmp_path / "counts.zarr", topics="words", min_count=1)
    files[0].unlink()
    counts = ingest(files[1], store, watchlist=save(tmp_path / "words.txt", "new york\n"))
    assert series(counts) == {"new": [1, 1], "york": [1, 1], "new york": [0, 1]}


def test_an_author_column_that_is_not_there_is_named(tmp_path):
    with pytest.raises(InputError, match="writer"):
        ingest(save_posts(tmp_path / "posts.jsonl", [(0, "#a")]), author_column="writer")

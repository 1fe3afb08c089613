"""Distinct authors and texts in the counts store, and the sparse way to read them."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from firstsight.pipelines.trends.ingest.counting import distinct
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.store.inputs import Input
from firstsight.storage.trends.stored.cells import StoredCells
from firstsight.storage.trends.stored.hashing import keyed_hashes
from firstsight.trends import ingest

from support.dump_files import at, save, save_json

VARIABLES = ["count", "authors", "texts", "recent_authors"]
WORDS = ["fire", "flood", "storm", "quake", "vote", "rare", "rarer"]


def random_posts(size=500, buckets=200):
    rng = np.random.default_rng(0)
    share = np.array([30, 20, 10, 5, 3, 1, 0.4])
    texts = [" ".join(rng.choice(WORDS, rng.integers(1, 4), p=share / share.sum())) for _ in range(size)]
    authors = [f"u{n}" if n < 12 else None for n in rng.integers(0, 15, size)]
    steps = np.r_[0, np.sort(rng.integers(0, buckets, size - 1))]
    return pd.DataFrame({"id": np.arange(size), "step": steps, "text": texts, "author": authors})


def save_rows(path, posts):
    posts.assign(time=[at(2 * step) for step in posts["step"]]).drop(columns="step").to_csv(path, index=False)
    return path


def count_slowly(posts, counts):
    """The variables, by their definitions."""
    expected = {name: np.zeros(counts[name].shape) for name in VARIABLES}
    for row, topic in enumerate(counts["topic"].values):
        uses = [post for post in posts.itertuples() if topic in post.text.split()]

        def seen(name, first, last, uses=uses):
            chosen = [post for post in uses if first <= post.step <= last]
            return {post.id if pd.isna(getattr(post, name)) else getattr(post, name) for post in chosen}

        for step in {post.step for post in uses}:
            is_known = any(isinstance(author, str) for author in seen("author", step, step))
            expected["count"][row, step] = len(seen("id", step, step))
            for name in ("author", "text"):
                expected[f"{name}s"][row, step] = len(
                    seen(name, step, step) - seen(name, step - 24, step - 1)
                )
            if is_known:
                recent = [len(seen("author", step - span + 1, step)) for span in (3, 8, 16, 24)]
                expected["recent_authors"][row, step] = recent
            else:
                expected["authors"][row, step] = np.nan
    return expected


def test_authors_and_texts_follow_their_definitions(tmp_path, monkeypatch):
    monkeypatch.setattr(distinct, "_USES_AT_ONCE", 300)
    posts = random_posts()
    counts = ingest(save_rows(tmp_path / "posts.csv", posts), topics="words", workers=1)
    assert [counts[name].dtype for name in VARIABLES] == ["int32", "float32", "float32", "uint16"]
    assert counts["span"].values.tolist() == [3, 8, 16, 24]
    for name, values in count_slowly(posts, counts).items():
        np.testing.assert_array_equal(counts[name], values, name)


def test_they_do_not_depend_on_how_dumps_are_cut_or_when_they_come(tmp_path):
    posts = random_posts()
    whole = ingest(save_rows(tmp_path / "all.csv", posts), topics="words", min_count=12)
    for n, (start, stop) in enumerate([(0, 60), (300, 500), (150, 320), (60, 160)]):
        file = save_rows(tmp_path / f"{n}.csv", posts[start:stop])
        parts = ingest(file, tmp_path / "counts.zarr", topics="words", min_count=12)
    xr.testing.assert_equal(parts[VARIABLES].sortby("topic"), whole[VARIABLES].sortby("topic"))


def test_authors_that_come_later_leave_the_earlier_ones_unknown(tmp_path):
    store = tmp_path / "counts.zarr"
    first = ingest(save_json(tmp_path / "a.jsonl", [{"time": str(at(0)), "text": "#a"}]), store, min_count=1)
    assert "authors" not in first
    table = save(tmp_path / "t.csv", f"time,topic,count\n{at(2)},a,7\n")
    later = save_json(tmp_path / "b.jsonl", [{"time": str(at(4)), "text": "#a", "user": {"id": 5}}] * 3)
    counts = ingest([table, later], store).sel(topic="a")
    np.testing.assert_array_equal(counts["count"], [1, 7, 3])
    np.testing.assert_array_equal(counts["authors"], [np.nan, np.nan, 1])
    np.testing.assert_array_equal(counts["recent_authors"][:, 0], [0, 0, 2])


def test_copies_of_a_text_are_one_text(tmp_path):
    copies = [
        "Don't miss the U.S. sale #deal",
        "DON\u2019T  MISS the US sale!!! #Deal https://t.co/a1",
        "RT @bot: dont miss the us sale #deal",
        "@ann @bob@example.social Don&#39;t miss <b>the</b> U.S. sale \U0001f525 #deal bit.ly/x",
    ]
    rows = [
        {"time": str(at(0)), "text": text, "author": n} for n, text in enumerate([*copies, "no sale #deal"])
    ]
    counts = ingest(save_json(tmp_path / "posts.jsonl", rows)).sel(topic="deal")
    assert (counts["authors"].values[0], counts["texts"].values[0]) == (5, 2)


def test_a_store_holds_no_name_id_or_text(tmp_path):
    rows = [{"time": str(at(0)), "text": "#a secret plans", "author": "annabel", "id": "did:plc:abcdef/1"}]
    file, tables = save_json(tmp_path / "posts.jsonl", rows), []
    for store in (tmp_path / "one.zarr", tmp_path / "two.zarr"):
        ingest(file, store, min_count=1)
        files = [pd.read_parquet(file) for file in store.rglob("*.parquet")]
        assert not any(word in table.to_csv() for table in files for word in ("annabel", "secret", "abcdef"))
        tables += [table for table in files if "author" in table]
    assert (tables[0][["post", "author", "text"]] != tables[1][["post", "author", "text"]]).all(axis=None)


def test_a_bad_row_that_is_passed_over_leaves_no_text_in_the_store(tmp_path):
    file = save(tmp_path / "posts.csv", f"time,author,text\n{at(0)},bob,#a\nnever,annabel,secret plans\n")
    ingest(file, store := tmp_path / "counts.zarr", keep_going=True)
    assert not any(b"annabel" in file.read_bytes() for file in store.rglob("*") if file.is_file())
    ingest(file, store, set_aside=tmp_path / "bad.csv")
    assert pd.read_csv(tmp_path / "bad.csv")["place"].tolist() == ["line 3"]


def test_with_the_key_a_guess_can_be_confirmed_and_words_are_in_the_parts(tmp_path):
    """What docs/words.md says can be recovered."""
    file = save_json(tmp_path / "posts.jsonl", [{"time": str(at(0)), "text": "Rare plans", "author": "@Ann"}])
    counts = ingest(file, store := tmp_path / "counts.zarr", topics="words")
    (part,) = (table for table in map(pd.read_parquet, store.rglob("*.parquet")) if "author" in table)
    assert (counts.sizes["topic"], sorted(part["topics"][0])) == (0, ["plans", "rare"])
    guesses = keyed_hashes(pa.array(["ann", "rareplans"]), (store / "_firstsight/hash.key").read_text())
    assert [part["author"][0], part["text"][0]] == guesses.to_pylist()


@pytest.mark.parametrize("lost", ["count", "_firstsight/parts", "_firstsight/records", "_firstsight"])
def test_cells_are_read_from_their_files_or_else_from_the_chunks(tmp_path, lost):
    store = tmp_path / "counts.zarr"
    dense = ingest(save_rows(tmp_path / "posts.csv", random_posts()), store, topics="words").load()
    shutil.rmtree(store / "count/c" if lost == "count" else store / lost)
    slab = StoredCells(Input(store, COUNTS)).slab(slice(5, 7), slice(20, 150))
    cells = pickle.loads(pickle.dumps(slab)).read()
    topic, step = np.nonzero(dense["count"].values[5:7, 20:150])
    assert len(topic) > 10
    np.testing.assert_array_equal([cells["topic"], cells["step"]], [topic + 5, step + 20])
    for name in VARIABLES:
        np.testing.assert_array_equal(cells[name], dense[name].values[topic + 5, step + 20], strict=True)


def test_a_store_of_format_1_takes_in_authors_and_still_knows_its_posts(tmp_path):
    """It holds the posts 1 (#a #b, at 00:00), 2 and 3 (#a, at 00:02), with a --min-count of 2."""
    shutil.unpack_archive(Path(__file__).parents[3] / "formats/v1-posts.zip", tmp_path)
    rows = f"time,id,author,text\n{at(2)},3,bob,#a\n{at(4)},4,bob,#a #b\n"
    counts = ingest(save(tmp_path / "new.csv", rows), tmp_path / "posts.zarr", topics="hashtags")
    np.testing.assert_array_equal(counts["count"], [[1, 2, 1], [1, 0, 1]])
    np.testing.assert_array_equal(counts["authors"], [[np.nan, 2, 0], [np.nan, 0, 1]])

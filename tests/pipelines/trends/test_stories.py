"""Stories: which alerts they hold, what they say, and how they update."""

import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.settings import ScanSettings
from firstsight.pipelines.trends.stories import archive, update
from firstsight.pipelines.trends.stories.grouping import assign
from firstsight.pipelines.trends.stories.pages import keep_story_ids
from firstsight.trends import alerts, fit, ingest, scan, stories

from support.made_up import world
from support.newsroom import BUCKET, START, STORIES, story_start, story_words, stream

POSTS, ONSETS = stream()
HORIZON = 12


def take_in(folder, posts, model=None):
    """Add a dump to the folder's counts, and scan them if there is a model."""
    (folder / "dumps").mkdir(parents=True, exist_ok=True)
    file = folder / f"dumps/{posts.index[0]}.csv"
    posts.to_csv(file, index=False)
    ingest(file, folder / "counts.zarr", topics="words", bin="15min", min_count=1, workers=1)
    if model is None:
        return None
    scan(folder / "counts.zarr", model, folder / "scores.zarr", workers=1)
    return stories(folder / "scores.zarr")


def time_of(number, step=0.0):
    return START + (story_start(number) + step) * BUCKET


def assert_same(found, expected):
    pd.testing.assert_frame_equal(
        *(rows.map(lambda v: tuple(v) if isinstance(v, np.ndarray) else v) for rows in (found, expected))
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    take_in(folder := tmp_path_factory.mktemp("run"), POSTS)
    fit(folder / "counts.zarr", ONSETS, folder / "model.zarr", horizon="3h")
    scan(folder / "counts.zarr", folder / "model.zarr", folder / "scores.zarr")
    return folder


@pytest.fixture
def copy(run, tmp_path):
    return shutil.copytree(run, tmp_path / "copy")


def test_the_words_of_a_story_share_it_and_stories_at_one_time_stay_apart(run):
    found = alerts(run / "scores.zarr")
    ids = []
    for number in range(STORIES):
        own = found[
            found["topic"].isin(story_words(number))
            & found["time"].between(time_of(number), time_of(number, 12))
        ]
        assert len(own) >= 2
        ids += own["story"].unique().tolist()
    assert len(ids) == len(set(ids)) == STORIES
    assert set(found["story"]) == set(xr.open_zarr(run / "scores.zarr", group="stories")["id"].values)


def test_a_story_counts_its_posts_and_shows_some_of_them(run):
    for story in stories(run / "scores.zarr").itertuples():
        inside = POSTS["time"].between(
            story.time - (HORIZON - 1) * BUCKET, story.last_alert + (HORIZON + 1) * BUCKET, "left"
        )
        own = POSTS[inside & POSTS["text"].str.contains(rf"(?i)\b(?:{story.topics.replace(', ', '|')})\b")]
        assert (story.posts, story.authors, story.texts) == (
            len(own),
            own["author"].nunique(),
            own["text"].nunique(),
        )
        examples = own.set_index("url").loc[story.example_link]
        assert examples["text"].tolist() == list(story.example_text)
        assert examples["time"].tolist() == list(story.example_time)
        assert story.title == story.example_text[0]
        if story.alerts >= 3 and "word" not in story.topics:  # a common word may alert with a story
            assert examples["text"].nunique() == 5
            assert len(re.findall(r"(?i)place|event|person", story.title)) == 3
            assert story.posts > 10 * story.usual


def test_dumps_in_order_give_the_stories_of_one_run_and_old_posts_are_not_read(run, tmp_path, monkeypatch):
    monkeypatch.setattr(update, "_PAGE", 128)
    cuts = POSTS["time"].searchsorted([time_of(18, 1.5), time_of(18, 4.3), time_of(20, 2.6), time_of(22, 7)])
    read, posts = [], archive.Archive.posts
    monkeypatch.setattr(
        archive.Archive, "posts", lambda self, *args: read.append(args[0]) or posts(self, *args)
    )
    for start, stop in zip([0, *cuts], [*cuts, None], strict=True):
        read.clear()
        found = take_in(tmp_path, POSTS[start:stop], run / "model.zarr")
    assert_same(found, stories(run / "scores.zarr"))
    assert alerts(tmp_path / "scores.zarr")["story"].equals(alerts(run / "scores.zarr")["story"])
    assert min(read) > story_start(20)


def test_stories_do_not_depend_on_how_many_posts_are_read_at_once(run, tmp_path, monkeypatch):
    monkeypatch.setattr(archive, "_POSTS_AT_ONCE", 1500)
    scan(run / "counts.zarr", run / "model.zarr", tmp_path / "scores.zarr")
    assert_same(stories(tmp_path / "scores.zarr"), stories(run / "scores.zarr"))


def test_late_posts_move_alerts_but_change_no_id(run, tmp_path):
    is_late = POSTS["time"].between(time_of(20), time_of(20, 4)) & POSTS["text"].str.contains(
        "(?i)(?:place|event)2[01]"
    )
    before = take_in(tmp_path, POSTS[~is_late], run / "model.zarr")
    after = take_in(tmp_path, POSTS[is_late], run / "model.zarr")
    moved = before.merge(after, on="id", validate="1:1").query("time_y < time_x")
    assert set(before["id"]) == set(after["id"])
    assert len(moved) >= 1
    assert (moved["posts_y"] > moved["posts_x"]).all()


def test_ids_that_were_sent_outlast_a_new_model(run, copy):
    other = fit(run / "counts.zarr", ONSETS, horizon="3h", persistence=3)
    keep_story_ids(copy / "scores.zarr")
    scan(copy / "counts.zarr", other, copy / "scores.zarr", overwrite=True)
    old, new = (stories(folder / "scores.zarr").query("alerts >= 3") for folder in (run, copy))
    assert set(new["id"]) == set(old["id"])
    assert (new["time"].to_numpy() > old["time"].to_numpy()).all()


def test_a_scan_that_was_cut_short_is_made_good(run, tmp_path, monkeypatch):
    cut = POSTS["time"].searchsorted(time_of(20, 3))
    take_in(tmp_path, POSTS[:cut], run / "model.zarr")
    with monkeypatch.context() as patch:
        patch.setattr(update, "as_dataset", lambda rows: 1 / 0)  # after the pages are written
        with pytest.raises(ZeroDivisionError):
            take_in(tmp_path, POSTS[cut:], run / "model.zarr")
    assert_same(take_in(tmp_path, POSTS[cut:], run / "model.zarr"), stories(run / "scores.zarr"))


def test_examples_outlast_their_dump_and_a_changed_dump_gives_no_wrong_ones(run, tmp_path):
    cut = POSTS["time"].searchsorted(time_of(22, 13))
    before = take_in(tmp_path / "a", POSTS[:cut], run / "model.zarr")
    shutil.rmtree(tmp_path / "a/dumps")
    after = take_in(tmp_path / "a", POSTS[cut:], run / "model.zarr")
    assert after["title"][: len(before)].equals(before["title"])

    take_in(tmp_path / "b", POSTS)
    POSTS.assign(text="something else").to_csv(tmp_path / "b/dumps/0.csv", index=False)
    scan(tmp_path / "b/counts.zarr", run / "model.zarr", tmp_path / "b/scores.zarr")
    found = stories(tmp_path / "b/scores.zarr")
    assert found["title"].equals(found["topics"])


def test_no_examples_removes_all_text_and_is_remembered(run, copy):
    for options in ({"examples": False}, {}):
        scan(copy / "counts.zarr", copy / "model.zarr", copy / "scores.zarr", **options)
        found = stories(copy / "scores.zarr")
        assert found["title"].equals(found["topics"])
        assert found["example_text"].map(len).sum() == 0
    assert found["id"].equals(stories(run / "scores.zarr")["id"])
    assert not any(
        "example.org" in pd.read_parquet(f).to_csv() for f in (copy / "scores.zarr").rglob("*.parquet")
    )


def test_for_a_table_of_counts_a_story_is_one_alert(model, tmp_path):
    scan(world(1)[0], model, tmp_path / "scores.zarr")
    found, rows = stories(tmp_path / "scores.zarr"), alerts(tmp_path / "scores.zarr")
    rows = rows.set_index("story").loc[found["id"]]
    assert len(found) == len(rows) > 5
    np.testing.assert_array_equal(found[["title", "posts", "forecast"]], rows[["topic", "posts", "forecast"]])


def test_a_budget_of_stories_is_kept(run, tmp_path):
    model = fit(run / "counts.zarr", ONSETS, horizon="3h", stories_per_day=5)
    scan(run / "counts.zarr", model, tmp_path / "scores.zarr", since=time_of(8).isoformat())
    days = (POSTS["time"].max() - time_of(8)) / pd.Timedelta("1D")
    assert 3.5 < len(stories(tmp_path / "scores.zarr")) / days < 6.5


def test_the_terminal_lists_stories_by_forecast_and_exports_keep_alerts(run, cli):
    found, scores = stories(run / "scores.zarr"), str(run / "scores.zarr")
    text = cli("show", scores, "--top", "3").out
    listed = found.set_index("id").loc[re.findall(r"(?m)^([0-9a-f]{12})  ", text)]
    assert listed["forecast"].tolist() == found["forecast"].nlargest(3).tolist()
    assert all(title in text for title in listed["title"])
    assert firstsight.show(scores)["story"].nunique() == len(found) < len(firstsight.show(scores))


def open_archive(counts):
    return archive.Archive(Counts(counts, ScanSettings()))


def grouped(counts, alerted):
    """The sets of topics that alerts at these (topic, step) form."""
    rows = pd.DataFrame(alerted, columns=["topic", "step"]).assign(id=lambda rows: rows.index.astype(str))
    found = assign(rows, rows[:0].assign(story="", born=0), open_archive(counts), HORIZON)
    return sorted(map(sorted, found.groupby("story")["topic"].agg(list)))


@pytest.mark.parametrize("sample", [500, 3])
def test_every_story_is_whole_and_apart_also_where_other_posts_are_sampled(run, monkeypatch, sample):
    monkeypatch.setattr(archive, "_SAMPLE", sample)
    words = [story_words(number) for number in range(STORIES)]
    alerted = [(word, story_start(n) + 3 + at) for n in range(STORIES) for at, word in enumerate(words[n])]
    assert grouped(run / "counts.zarr", alerted) == sorted(map(sorted, words))


def test_posts_of_the_hour_that_clocks_repeat_are_found_in_the_buckets_that_count_them(tmp_path):
    (tmp_path / "in").mkdir()
    for number, hour in enumerate([1, 2, 2, 3]):
        times = pd.date_range(f"2024-10-27 {hour}:05", periods=4, freq="15min")
        pd.DataFrame({"time": times, "text": f"#tag{number}"}).to_csv(tmp_path / f"in/{number}", index=False)
    ingest(tmp_path / "in", tmp_path / "counts", timezone="Europe/Berlin", bin="1h", min_count=1, workers=1)
    posts = open_archive(tmp_path / "counts").posts(0, 3, [f"tag{number}" for number in range(4)])
    assert [len(posts.on(f"tag{number}", number, number)) for number in range(4)] == [4] * 4


def test_a_common_word_does_not_chain_stories(tmp_path):
    texts = {0: ["brady announces retirement"] * 6, 1: ["bank announces rates"] * 3 + ["bank rates rise"] * 3}
    rows = [(START + step * BUCKET, text) for step in texts for text in texts[step]]
    rows += [(START + step * BUCKET, f"other{step}") for step in (0, 1, 2)] * 20
    take_in(tmp_path, pd.DataFrame(rows, columns=["time", "text"]))
    found = grouped(tmp_path / "counts.zarr", [("brady", 0), ("announces", 0), ("bank", 1), ("rates", 2)])
    assert found == [["announces", "brady"], ["bank", "rates"]]


@pytest.mark.parametrize(
    "name", ["bluesky_jetstream", "mastodon", "twitter_v1", "twitter_v2_flat", "twitter_v2_pages"]
)
def test_every_platforms_posts_are_found_again_with_a_link(data, name, tmp_path):
    ingest(data / f"posts/{name}.jsonl", tmp_path / "counts", topics="words", bin="1w", min_count=1)
    source = open_archive(tmp_path / "counts")
    posts = source.posts(0, source.stop, xr.open_zarr(tmp_path / "counts")["topic"].values.tolist())
    places = zip(posts.part.tolist(), posts.row.tolist(), strict=True)
    found = source.examples(dict(zip(places, posts.text.tolist(), strict=True)))
    assert len(found) == len(posts.row) > 0
    start = "" if name == "mastodon" else "https://"  # that sample's addresses are "x", which is no link
    assert all(text and link[:8] == start for text, link in found.values())

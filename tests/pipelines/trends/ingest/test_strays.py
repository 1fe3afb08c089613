"""A few wrong times do not define the time axis or its coverage, and real sparse streams lose nothing."""

import numpy as np
import pandas as pd
import pytest

from firstsight import InputError
from firstsight.pipelines.trends.ingest.strays import main_range
from firstsight.storage.store.manifest import read_problems
from firstsight.trends import ingest

from support.dump_files import at, save, save_counts, save_posts

DAY = 1440


def posts(start, stop, every=1):
    return [(minute, "#a") for minute in range(start, stop, every)]


@pytest.mark.parametrize("own_file", [False, True])
@pytest.mark.parametrize("days", [[7], [2], [-3000], [-400, -90, 9, 9, 30], [-19_000]])
def test_stray_posts_are_set_aside_and_named(tmp_path, caplog, days, own_file):
    strays = [(day * DAY, "#a") for day in days]
    save_posts(tmp_path / "in/a", posts(0, 600) + strays * (not own_file))
    if own_file:
        save_posts(tmp_path / "in/b", strays)
    counts = ingest(tmp_path / "in", tmp_path / "out")
    assert counts["count"].values.tolist() == [[2] * 300]
    assert counts["covered"].all()
    assert f"{len(days)} post" in caplog.text
    assert [problem.kind for problem in read_problems(tmp_path / "out")] == ["stray times"]


def test_a_stray_post_counts_once_the_stream_reaches_it_and_covers_nothing(tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    file = save_posts(folder / "1", [*posts(0, 600), (7 * DAY + 30, "#b")])
    ingest(folder, out, min_count=1, bin="1h")
    file.unlink()
    save_posts(folder / "2", posts(6 * DAY, 7 * DAY + 10))
    counts = ingest(folder, out)
    assert counts["count"].sel(topic="b", time=at(7 * DAY)) == 1
    assert counts["total"].sum() == 600 + 1 + DAY + 10
    assert counts["covered"].sum() == 10 + 25
    assert not read_problems(out)


def test_a_post_that_passed_in_a_tiny_store_is_set_aside_when_the_stream_shows_it_to_be_stray(tmp_path):
    save_posts(tmp_path / "in/1", [(0, "#a"), (7 * DAY, "#a")])
    assert ingest(tmp_path / "in", tmp_path / "out", bin="1h")["total"].sum() == 2
    save_posts(tmp_path / "in/2", posts(1, 120))
    assert ingest(tmp_path / "in", tmp_path / "out")["count"].values.tolist() == [[60, 60]]


def test_a_stray_row_in_a_table_of_counts(tmp_path):
    rows = [(60 * hour, topic, 1) for hour in [*range(48), 24 * 9] for topic in "abcdefghijklmnop"]
    assert dict(ingest(save_counts(tmp_path / "c.csv", rows)).sizes) == {"topic": 16, "time": 48}


def test_a_time_in_the_future_is_stray_even_in_a_tiny_input(tmp_path):
    now = pd.Timestamp.now("UTC")
    file = save(tmp_path / "p.csv", f"time,text\n{now},#a\n{now + pd.Timedelta(days=7)},#a\n")
    assert ingest(file)["total"].values.tolist() == [1]


@pytest.mark.parametrize(
    "files",
    [
        [[(0, "#a"), (1, "#a"), (400 * DAY, "#a")]],  # too few to tell
        [posts(0, 600), posts(7 * DAY, 7 * DAY + 12)],  # the stream resumes
        [posts(0, 1000), posts(1900, 1902)],  # it has only just resumed
        [posts(-7 * DAY, -7 * DAY + 2), posts(0, 600)],  # a small backfill
        [
            [post for day in range(9) for post in posts(day * DAY, day * DAY + 500)] + [(9 * DAY, "#a")]
        ],  # dawn
    ],
)
def test_gaps_that_are_the_streams_own_lose_nothing(tmp_path, files):
    for at_, file in enumerate(files):
        save_posts(tmp_path / f"{at_}", file)
    assert ingest(tmp_path, bin="1h")["total"].sum() == sum(map(len, files))


def test_many_rows_on_both_sides_of_decades_are_refused(tmp_path):
    with pytest.raises(InputError, match="more than 10 years"):
        ingest(save_posts(tmp_path / "p", posts(-9000 * DAY, -9000 * DAY + 50) + posts(0, 50)))


def test_no_poisson_stream_has_strays():
    random = np.random.default_rng(0)
    for _ in range(300):
        times = random.exponential(10 ** random.uniform(1, 6), random.integers(2, 300)).cumsum().astype(int)
        assert main_range([(time, time, 1) for time in times]) == (times[0], times[-1])


@pytest.mark.parametrize("name", ["crisis_posts.jsonl.gz", "twitter_v1.jsonl", "twitter_v2_pages.jsonl"])
def test_real_sparse_streams_lose_nothing(data, tmp_path, name):
    counts = ingest(data / "posts" / name, tmp_path / "out", bin="1h")
    assert not read_problems(tmp_path / "out")
    assert counts["covered"].all()

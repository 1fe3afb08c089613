"""`keep` drops what is old, and leaves the rest as it would be in a store that keeps everything."""

import logging
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
import xarray as xr

from firstsight.pipelines.trends.ingest import dumps
from firstsight.pipelines.trends.ingest.counting import blocks
from firstsight.pipelines.trends.ingest.retention import dropped_facts
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.store.manifest import Dump, Manifest, read_problems
from firstsight.trends import ingest

from support.dump_files import START, at, cells, save, save_counts, save_json, save_posts

HOUR, DAY = 60, 1440


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def parsed(monkeypatch):
    """The names of the files that have been parsed."""
    names, write_part = [], dumps.write_part
    monkeypatch.setattr(
        dumps, "write_part", lambda file, *args: (names.append(file.name), write_part(file, *args))[1]
    )
    return names


def update(out="out", **options):
    return ingest("in", out, workers=1, **{"bin": "1h"} | options)


def day_of_posts(day):
    """As (minutes, text, id): one lasting tag, some of the day's own, and one on every other day."""
    posts = [(day * DAY + minute, f"#lasting #day{day}x{minute % 7}") for minute in range(0, DAY, 20)]
    posts += [(day * DAY + 600, "#rare")] * (day % 2 == 0)
    return [(*post, f"{day}-{number}") for number, post in enumerate(posts)]


def counted(posts, since):
    return Counter(
        (tag[1:], minute // HOUR * HOUR)
        for minute, text, _ in posts
        for tag in text.split()
        if minute >= since
    )


def listed():
    """The names of the dumps in the manifest, and of those that are known to be dropped."""
    kept = [dump.file.name for dump in Manifest.read(Location.of("out"), Dump).files]
    dropped = pq.read_table("out/_firstsight/records/dropped.parquet")["path"].to_pylist()
    return sorted(kept), sorted(Path(os.fsdecode(path)).name for path in dropped)


def stored_times(out="out"):
    """Those of the rows in all the parts."""
    tables = map(pq.read_table, Path(out, "_firstsight/parts").glob("*.parquet"))
    times = [table["time"].to_numpy() for table in tables if "time" in table.column_names]
    return pd.to_datetime(np.concatenate(times), unit="s")


def test_old_counts_rows_and_parts_go_and_old_dumps_are_not_read_again(parsed, monkeypatch):
    monkeypatch.setattr(blocks, "_SHAPES", ((20, 4, 1024), (10**6, 8, 512)))
    posts, objects = [], []
    for day in range(6):
        posts += day_of_posts(day)
        save_posts(Path(f"in/{day}"), day_of_posts(day))
        counts = update(min_count=1, **{"keep": "2d"} if day == 0 else {})
        expected = counted(posts, (day - 1) * DAY)
        assert cells(counts) == expected
        assert set(counts["topic"].values) == {topic for topic, _ in expected}
        assert counts["total"].sum() == sum(minute >= (day - 1) * DAY for minute, _, _ in posts)
        assert counts["covered"].all()
        assert ("dropped_before" in counts.attrs) == (day > 1)
        objects.append(len(list(Path("out/_firstsight").rglob("*"))))
    assert (counts.attrs["keep"], counts.attrs["dropped_before"]) == ("2d", at(4 * DAY).isoformat())
    assert stored_times().min() == counts["time"].values[0] == at(4 * DAY)
    assert objects[-1] <= objects[-3]

    Path("in/0").rename("in/moved")
    assert cells(update(keep="9d")) == expected
    assert parsed == list("012345")


def test_nothing_is_dropped_by_default_and_keep_may_be_added_later():
    posts = [post for day in range(4) for post in day_of_posts(day)]
    save_posts(Path("in/all"), posts)
    assert cells(counts := update(min_count=1)) == counted(posts, 0)
    assert not {"keep", "dropped_before"} & counts.attrs.keys()
    assert cells(update(keep="2d")) == counted(posts, 2 * DAY)
    assert stored_times().min() == at(2 * DAY)
    assert cells(update(overwrite=True, min_count=1)) == counted(posts, 0)


def test_updates_end_as_one_run_in_cells_that_cross_blocks_and_in_authors():
    random = np.random.default_rng(0)
    for piece in range(5):
        minutes = np.sort(random.integers(piece * 700, (piece + 1) * 700, 1500)).tolist()
        rows = [
            {
                "time": str(at(m)),
                "author": f"a{random.integers(30)}",
                "text": f"#t{m // 40 + random.integers(9)}",
            }
            for m in minutes
        ]
        save_json(Path(f"in/{piece}"), rows)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(blocks, "_SHAPES", ((10**6, 8, 512),))
            counts = update(bin="1min", keep="1d", min_count=1)
    once = update("once", bin="1min", keep="1d", min_count=1)
    assert counts.sizes["time"] < DAY + HOUR
    xr.testing.assert_equal(counts.sortby("topic"), once.sortby("topic"))


def test_only_posts_that_are_kept_count_towards_a_row():
    for day in range(5):
        save_posts(Path(f"in/{day}"), day_of_posts(day))
        counts = update(keep="2d", min_count=3)
    assert "rare" not in counts["topic"]
    save_posts(Path("in/more"), [(4 * DAY + 700, "#rare", "x"), (4 * DAY + 800, "#rare", "y")])
    rare = {minute - 4 * DAY: count for (topic, minute), count in cells(update()).items() if topic == "rare"}
    assert rare == {600: 1, 660: 1, 780: 1}


@pytest.mark.parametrize("form", ["lines", "array"])
def test_a_log_that_grows_past_the_kept_period_counts_once(form):
    posts = []
    for day in range(5):
        posts += day_of_posts(day)
        rows = pd.DataFrame([{"time": str(at(minute)), "text": text} for minute, text, _ in posts])
        save(Path("in/log.json"), rows.to_json(orient="records", lines=form == "lines"))
        assert cells(update(keep="1d", min_count=1)) == counted(posts, day * DAY)


def test_running_totals_keep_the_reading_before_the_first_bucket():
    for day in range(4):
        hours = range(24 * day, 24 * day + 24)
        save_counts(Path(f"in/{day}.csv"), [(hour * HOUR, "a", 1000 + 3 * hour) for hour in hours])
        counts = update(keep="2d", cumulative=True)
    assert cells(counts) == {("a", hour * HOUR): 3 for hour in range(48, 96)}
    assert counts["covered"].all()


@pytest.mark.parametrize(
    ("size", "keep", "buckets"), [("1w", "30d", 5), ("37min", "1d", 41), ("1w", "1d", 2)]
)
def test_the_first_bucket_is_whole_whatever_its_size(size, keep, buckets):
    step = pd.Timedelta(size.replace("1w", "7D").replace("d", "D")) / 7
    save_json(Path("in/all"), [{"time": str(START + n * step), "text": "#a"} for n in range(300)])
    whole, kept = update("whole", bin=size, min_count=1), update(bin=size, keep=keep, min_count=1)
    assert 0 < kept.sizes["time"] <= buckets
    xr.testing.assert_equal(kept, whole.isel(time=slice(-kept.sizes["time"], None)))


def test_stray_times_push_nothing_out_and_old_ones_go():
    posts = [post for day in range(3) for post in day_of_posts(day)]
    save_posts(Path("in/all"), [*posts, (-900 * DAY, "#old", "x"), (40 * DAY, "#early", "y")])
    assert cells(update(keep="7d", min_count=1)) == counted(posts, 0)
    assert ["2024-04-22" in problem.message for problem in read_problems("out")] == [True]
    assert stored_times().min() == START


def test_a_dump_with_the_wrong_year_pushes_nothing_out():
    posts = [(minute, "#a", minute) for minute in range(3 * DAY)]
    save_posts(Path("in/all"), posts)
    save_posts(Path("in/wrong"), [(365 * DAY + minute, "#b", f"x{minute}") for minute in range(150)])
    assert update(keep="7d")["count"].sum() == len(posts) + 150


@pytest.mark.parametrize("slip", ["30", "30m", "30s", "1M", 30])
def test_a_period_with_no_unit_or_the_wrong_one_is_refused(slip):
    save_posts(Path("in/0"), day_of_posts(0))
    with pytest.raises(InputError, match=f"--keep {slip}: "):
        update(keep=slip)


@pytest.mark.parametrize("first", [None, "30d"])
def test_a_shorter_period_erases_the_only_copy_of_rows_only_when_allowed(first):
    posts = [post for day in range(5) for post in day_of_posts(day)]
    for day in range(5):
        save_posts(Path(f"in/{day}"), day_of_posts(day))
    update(min_count=1, keep=first)
    Path("in/0").unlink()
    with pytest.raises(InputError, match=r'only copy of such rows from "in/0".*--allow-loss'):
        update(keep="3d")
    assert cells(update()) == counted(posts, 0)
    assert cells(update(keep="3d", allow_loss=True)) == counted(posts, 2 * DAY)


def test_an_early_copy_of_a_log_may_outlast_the_log():
    save_posts(Path("in/early"), day_of_posts(0)[:40])
    save_posts(Path("in/log"), day_of_posts(0))
    update(keep="1d", min_count=1)
    Path("in/log").unlink()
    for day in (1, 2):
        save_posts(Path(f"in/{day}"), day_of_posts(day))
        assert cells(update()) == counted(day_of_posts(day), 0)


def test_a_majority_in_the_future_does_not_push_out_the_present():
    now = pd.Timestamp.now("UTC").floor("h")
    times = [now - pd.Timedelta(hours=2)] * 20 + [now + pd.Timedelta(days=9)] * 50
    save_json(Path("in/all"), [{"time": str(time), "text": "#a"} for time in times])
    assert update(keep="2d")["count"].sum() == 70


def test_a_late_dump_from_the_dropped_time_is_named_and_deleted_dumps_are_forgotten(caplog):
    for day in range(1, 4):
        save_posts(Path(f"in/{day}"), day_of_posts(day))
    before = cells(update(keep="1d"))
    save_posts(Path("in/0"), day_of_posts(0))
    with caplog.at_level(logging.WARNING):
        assert cells(update()) == before
    assert 'Left out "in/0": the store has dropped all before 2024-03-16 00:00:00' in caplog.text

    for day in (0, 1, 3):
        Path(f"in/{day}").unlink()
    save_posts(Path("in/4"), day_of_posts(4))
    update()
    assert listed() == (["4"], ["2"])
    update(overwrite=True)  # it has the only copy of nothing


def test_dropped_dumps_stay_out_of_the_manifest_and_are_read_only_if_they_change(parsed):
    names = ["0", os.fsdecode(b"1\xff"), "2", "3"]
    for day, name in enumerate(names):
        save_posts(Path("in", name), day_of_posts(day))
    update(keep="1d", min_count=1)
    parsed.clear()
    Path("in/0").touch()
    save_posts(Path("in/2"), late := [(3 * DAY + 5, "#late", "x")])
    assert cells(update()) == counted([*day_of_posts(3), *late], 0)
    assert (parsed, listed()) == (["2"], (["2", "3"], names[:3]))


def test_dropped_dumps_move_out_of_the_manifest_of_an_older_store(parsed):
    for day in range(3):
        save_posts(Path(f"in/{day}"), day_of_posts(day))
    update("whole", min_count=1)
    before, manifest = cells(update(keep="1d", min_count=1)), Manifest.read(Location.of("out"), Dump)
    read = Manifest.read(Location.of("whole"), Dump).files
    manifest.files[:0] = [replace(dump, marks=[], facts=dropped_facts()) for dump in read[:2]]
    Path("out/_firstsight/records/dropped.parquet").unlink()
    Path("out/_firstsight/records/manifest.parquet").write_bytes(*manifest.as_records().values())
    parsed.clear()
    assert cells(update()) == cells(update()) == before
    assert (parsed, listed()) == ([], (["2"], ["0", "1"]))


def test_a_rebuild_in_another_time_zone_finds_rows_in_dumps_that_were_dropped():
    for day in range(3):
        rows = [{"time": str(at(day * DAY + minute)), "text": "#a"} for minute in range(0, DAY, 20)]
        save_json(Path(f"{'old' if day < 2 else 'in'}/{day}"), rows[: 36 if day == 2 else None])
    ingest(["old", "in"], "out", workers=1, bin="1h", keep="1d")
    save_json(Path("in/3"), [{"time": f"{at(3 * DAY - 1)}Z", "text": "#a"}])
    assert update()["count"].sum() == 37
    assert update(timezone="America/New_York", rebuild=True)["count"].sum() == 37 + 4 * 3


def test_a_watched_topic_keeps_its_row_and_a_new_one_is_sought_only_in_the_dumps_that_are_kept(parsed):
    save(Path("watch.txt"), "kites\nrain\n")
    save_posts(Path("in/0"), [(minute, "kites") for minute in range(200)])
    update(watchlist="watch.txt", keep="2d")
    save_posts(Path("in/1"), [(9 * DAY + minute, "rain") for minute in range(200)])
    counts = update()
    assert dict(counts["count"].sum("time").to_series()) == {"kites": 0, "rain": 200}
    save(Path("watch.txt"), "kites\nrain\nwind\n")
    update(watchlist="watch.txt")
    assert parsed == ["0", "1", "1"]


def test_a_drop_that_was_cut_short_is_finished_by_the_next_run(monkeypatch):
    posts = [*day_of_posts(0), *day_of_posts(1)]
    save_posts(Path("in/0"), posts)
    before = cells(update(keep="2d", min_count=1))
    Path("in/0").unlink()
    save_posts(Path("in/2"), day_of_posts(2))
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "_as_chunks", lambda *args: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            update()
    assert cells(xr.open_zarr("out")) == before
    assert cells(update()) == counted([*posts, *day_of_posts(2)], DAY)

"""Ingest again and again: the result is that of one run, and the cost is that of what is new."""

import gzip
import lzma
import shutil
from collections import Counter
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray as xr

from firstsight import InputError
from firstsight.pipelines.trends.ingest import dumps, workspace
from firstsight.pipelines.trends.ingest.counting import blocks, rows, tallies
from firstsight.storage.files.locations import Location
from firstsight.storage.trends.stored import distinct_posts
from firstsight.trends import ingest

from support.dump_files import at, cells, save, save_counts, save_posts, series


@pytest.fixture
def work(monkeypatch):
    """Counts the files read, spans tallied and blocks filled."""
    calls = Counter()

    def watch(module, name, label):
        original = getattr(module, name)

        def call(*args):
            calls.update([label])
            return original(*args)

        monkeypatch.setattr(module, name, call)

    watch(dumps, "write_part", "files")
    watch(tallies, "_tally", "spans")
    watch(blocks, "_as_chunks", "blocks")
    return calls


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_overlapping_dumps_in_any_order_equal_one_run_over_the_posts(tmp_path):
    random = np.random.default_rng(0)
    minutes = np.sort(random.integers(0, 200_000, 900)).tolist()
    tags = [{f"t{n}" for n in random.zipf(1.3, random.integers(3))} for _ in minutes]
    posts = [(m, " ".join(f"#{tag}" for tag in tags[n]), str(n)) for n, m in enumerate(minutes)]
    sizes = Counter(tag for found in tags for tag in found)
    expected = Counter(
        (t, m // 2 * 2) for m, found in zip(minutes, tags, strict=True) for t in found if sizes[t] >= 5
    )
    pieces = [posts[300:650], posts[600:] + posts[-9:], posts[:310], posts[100:800:7]]
    files = [save_posts(tmp_path / f"{n}.jsonl", piece) for n, piece in enumerate(pieces)]
    order = []
    for file in files:
        updated = ingest(file, tmp_path / "out", workers=1)
        assert updated["topic"].values.tolist()[: len(order)] == order
        order = updated["topic"].values.tolist()
    whole = ingest(files[::-1], workers=2)
    assert cells(whole) == expected
    assert whole["total"].sum() == len(posts)
    xr.testing.assert_equal(updated.sortby("topic"), whole.sortby("topic"))


def test_an_update_costs_only_what_it_touches(tmp_path, work):
    old = [(m, f"#t{n}") for m in (0, 70_000, 140_000) for n in range(130)]
    save_posts(tmp_path / "in/1.jsonl", old)
    ingest(tmp_path / "in", tmp_path / "out", min_count=1)
    assert work == {"files": 1, "spans": 1, "blocks": 9}

    work.clear()
    before = snapshot(tmp_path / "out")
    ingest(tmp_path / "in", tmp_path / "out")
    assert not work
    assert snapshot(tmp_path / "out") == before

    save_posts(tmp_path / "in/2.jsonl", [(140_001, "#t0"), (140_010, "#t0")])
    counts = ingest(tmp_path / "in", tmp_path / "out")
    assert work == {"files": 1, "spans": 1, "blocks": 1}
    assert series(counts)["t0"][-6:] == [2, 0, 0, 0, 0, 1]


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_new_late_and_changed_files_gives_the_plain_count(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(blocks, "_SHAPES", ((6, 2, 1024), (10**6, 16, 512)))
    monkeypatch.setattr(rows, "_SMALL_FILE", 0)
    monkeypatch.setattr(tallies, "_ROWS_PER_FILE", 1)
    monkeypatch.setattr(tallies, "_SPAN_ROWS", 90)
    monkeypatch.setattr(distinct_posts, "_IDS_AT_ONCE", 50)
    random, files, had_row = np.random.default_rng(seed), {}, set()
    minutes, tags = np.sort(random.integers(0, 5000, 1000)), random.zipf(1.2, (1000, 2)) % 150
    for turn in range(9):
        start, name = random.integers(1000) if turn else 0, random.integers(1, 6) if turn else 0
        if name in files:  # a correction starts as the file did, and so overlaps it
            start = files[name].start
        files[name] = range(1000)[start : start + random.choice([3, 40, 300]) if turn else 20]
        posts = [(int(minutes[n]), "#t{} #t{}".format(*tags[n]), str(n)) for n in files[name]]
        counts = ingest(save_posts(tmp_path / f"{name}.jsonl", posts), tmp_path / "out")

        held = set().union(*files.values())
        found = [(f"t{tag}", minutes[n] // 2 * 2) for n in held for tag in set(tags[n])]
        had_row |= {tag for tag, posts in Counter(tag for tag, _ in found).items() if posts >= 5}
        assert sorted(counts["topic"].values) == sorted(had_row)
        assert cells(counts) == Counter(cell for cell in found if cell[0] in had_row)
        assert counts["total"].sum() == len(held)


def test_an_update_needs_no_part_of_an_earlier_time_even_to_fill_in_a_new_row(tmp_path):
    out = tmp_path / "out"
    ingest(save_posts(tmp_path / "1.jsonl", [(0, "#a #b")] * 4 + [(2, "#a")]), out)
    for facts in out.glob("_firstsight/parts/*.json"):
        facts.with_suffix(".parquet").unlink()
    counts = ingest(save_posts(tmp_path / "2.jsonl", [(4, "#b")]), out)
    assert series(counts) == {"a": [4, 1, 0], "b": [4, 0, 1]}


def test_running_totals_go_on_from_their_last_readings_until_a_late_file_needs_more(tmp_path):
    out, files = tmp_path / "out", []

    def deliver(name, *rows):
        files.append(save_counts(tmp_path / name, [(m, topic, m * m) for m, topic in rows]))
        return ingest(files[-1], out, cumulative=True, bin="1min")

    deliver("1.csv", (0, "a"), (1, "a"), (1, "b"))
    first = [facts.with_suffix(".parquet") for facts in out.glob("_firstsight/parts/*.json")]
    deliver("2.csv", (4, "a"), (5, "a"))
    first[0].rename(tmp_path / "away")
    deliver("3.csv", (5, "a"), (6, "a"))
    assert series(deliver("4.csv", (7, "a"), (8, "b"))) == {
        "a": [0, 1, 0, 0, 15, 9, 11, 13, 0],
        "b": [0] * 8 + [63],
    }
    (tmp_path / "away").rename(first[0])
    deliver("late.csv", (2, "a"), (3, "b"))
    assert series(deliver("5.csv", (9, "a"), (10, "b"))) == series(ingest(files, cumulative=True, bin="1min"))


def test_a_run_that_was_cut_short_keeps_the_files_that_it_read(tmp_path, work, monkeypatch):
    file = save_counts(tmp_path / "c.csv", [(0, "a", 1), (1, "a", 2)])
    with monkeypatch.context() as patch:
        patch.setattr(blocks, "_as_chunks", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            ingest(file, tmp_path / "out")
    assert series(ingest(file, tmp_path / "out")) == {"a": [1, 2]}
    assert work["files"] == 1


def test_posts_with_no_id_are_never_merged_but_a_file_delivered_twice_counts_once(tmp_path):
    first = save_posts(tmp_path / "in/1.jsonl", [(0, "#a", None), (0, "#a", ""), (0, "#a", ""), (0, "#a", 7)])
    save_posts(tmp_path / "in/2.jsonl", [(0, "#a"), (0, "#a")])
    shutil.copy(first, tmp_path / "in/again.jsonl")
    assert series(ingest(tmp_path / "in")) == {"a": [6]}


def test_a_changed_file_replaces_what_it_gave_before(tmp_path):
    file, out = tmp_path / "c.csv", tmp_path / "out"
    ingest(save_counts(file, [(0, "b", 1), (1, "b", 2), (2, "b", 3)]), out)
    parts = len(list(out.glob("_firstsight/parts/*")))
    counts = ingest(save_counts(file, [(0, "a", 2**40), (1, "a", 5)]), out)
    assert list(series(counts).items()) == [("b", [0, 0]), ("a", [2**40, 5])]
    assert len(list(out.glob("_firstsight/parts/*"))) == parts


@pytest.mark.parametrize(("overlap", "expected"), [("add", [8, 4]), ("max", [6, 4])])
def test_count_rows_add_across_files_unless_they_are_re_exports(tmp_path, overlap, expected):
    first = save_counts(tmp_path / "1.csv", [(0, "a", 1), (0, "a", 2), (1, "a", 2)])
    second = save_counts(tmp_path / "2.csv", [(1, "a", 3), (2, "a", 4)])
    assert series(ingest([first, second], overlap=overlap, bin="2min")) == {"a": expected}


def test_a_store_keeps_its_settings_and_files_until_overwritten(tmp_path, cli):
    first, out = save_posts(tmp_path / "1.jsonl", [(0, "#a")]), tmp_path / "out"
    second = save(tmp_path / "2.csv", "time,text\n13/03/2024 02:10,#b\n")
    ingest(first, out, bin="1h", min_count=1)
    run = cli("trends", "ingest", second, "--out", out, "--date-order", "dmy")
    assert "Read 1 file (1 post)" in run.err
    assert "also keeps" in run.err
    assert series(xr.open_zarr(out)) == {"a": [1, 0, 0], "b": [0, 0, 1]}
    assert xr.open_zarr(out)["covered"].values.tolist() == [True, False, True]
    for options in ({"bin": "2min"}, {"date_order": "mdy"}):
        with pytest.raises(InputError, match="--overwrite"):
            ingest(second, out, **options)
    assert cells(ingest(second, out, min_count=1, overwrite=True)) == {("b", 130): 1}


def test_a_bad_update_leaves_the_store_as_it_was(tmp_path):
    ingest(save_counts(tmp_path / "in/1.csv", [(0, "a", 1), (1, "a", 2)]), tmp_path / "out")
    before = snapshot(tmp_path / "out")
    save_counts(tmp_path / "in/2.csv", [(2, "a", 3)])
    save_counts(tmp_path / "in/3.csv", [(3, "a", -1)])
    with pytest.raises(InputError, match=r"3\.csv line 2"):
        ingest(tmp_path / "in", tmp_path / "out")
    assert snapshot(tmp_path / "out") == before


def test_large_parts_are_read_from_s3_in_place(tmp_path, bucket, monkeypatch):
    monkeypatch.setattr(workspace, "_FETCH_BYTES", 0)
    file = save_counts(tmp_path / "c.csv", [(0, "a", 1), (1, "a", 2)])
    assert series(ingest(file, f"{bucket}/out")) == {"a": [1, 2]}


def test_a_cluster_reads_from_and_writes_to_s3(bucket, scheduler):
    def deliver(n):
        Location(f"{bucket}/in/{n}.csv").write(
            f"id,time,text\n{n},{at(n)},#a\n{n + 1},{at(n + 1)},#a\n".encode()
        )

    for n in range(4):
        deliver(n)
    assert series(ingest(f"{bucket}/in", f"{bucket}/out", scheduler=scheduler)) == {"a": [2, 2, 1]}
    deliver(4)
    assert series(ingest(f"{bucket}/in", f"{bucket}/out", scheduler=scheduler)) == {"a": [2, 2, 2]}


_MIDNIGHTS = pd.date_range("2024-03-15", periods=20, tz="Europe/London")  # summer time starts on the 31st
_THURSDAYS = pd.date_range("2024-03-14", periods=6, freq="7D")
_HOURS = pd.date_range("2024-03-13", periods=16, freq="h")
_POLLED = _HOURS + pd.to_timedelta(np.resize([2, -3, 1, 4, -1], 16), "s")


@pytest.mark.parametrize(
    ("stamps", "buckets", "cuts"),
    [
        (_MIDNIGHTS, _MIDNIGHTS.tz_localize(None), [18, 19]),
        (_MIDNIGHTS, _MIDNIGHTS.tz_localize(None), [16, 18]),
        (_MIDNIGHTS[14:], _MIDNIGHTS[14:].tz_localize(None), [1, 2, 3, 4, 5]),
        (_THURSDAYS, _THURSDAYS, [5]),
        (_POLLED, _HOURS, [14, 15]),
        (_POLLED[:5], _HOURS[:5], [1, 2, 3, 4]),
    ],
)
def test_rows_that_arrive_a_step_at_a_time_get_the_buckets_of_one_table(tmp_path, stamps, buckets, cuts):
    table = pd.DataFrame({"time": stamps, "topic": "a", "count": range(1, len(stamps) + 1)})
    for start, stop in pairwise([0, *cuts, None]):
        counts = ingest(
            save(tmp_path / f"{start}.csv", table[start:stop].to_csv(index=False)), tmp_path / "out"
        )
    assert series(counts) == {"a": table["count"].tolist()}
    assert counts.indexes["time"].tolist() == buckets.tolist()


def test_a_bucket_size_stays_once_it_is_given_or_ten_steps_have_shown_it(tmp_path):
    daily = save_counts(tmp_path / "days.csv", [(1440 * day, "b", 1) for day in range(12)])
    for name, hours, options in [("shown", 12, {}), ("given", 1, {"bin": "1h"})]:
        hourly = save_counts(tmp_path / "hours.csv", [(60 * hour, "a", 1) for hour in range(hours)])
        ingest(hourly, tmp_path / name, **options)
        with pytest.raises(InputError, match="1h is finer than"):
            ingest(daily, tmp_path / name)


@pytest.mark.parametrize(
    ("suffix", "pack"),
    [
        (".gz", gzip.compress),
        (".xz", lzma.compress),
        (".zst", partial(pa.compress, codec="zstd", asbytes=True)),
    ],
)
def test_a_dump_that_is_compressed_later_still_counts_once(tmp_path, suffix, pack):
    folder, out = tmp_path / "in", tmp_path / "out"
    file = save_counts(folder / "north.csv", [(0, "a", 1), (1, "a", 2)])
    other = save_counts(tmp_path / "south.csv", [(0, "a", 10), (1, "a", 20)])
    ingest(folder, out)
    (folder / f"north.csv.1{suffix}").write_bytes(pack(file.read_bytes()))
    assert series(ingest(folder)) == {"a": [1, 2]}
    file.unlink()
    assert series(ingest(folder, out)) == {"a": [1, 2]}
    shutil.copy(folder / f"north.csv.1{suffix}", folder / f"again{suffix}")
    (folder / f"south.csv{suffix}").write_bytes(pack(other.read_bytes()))
    assert series(ingest(folder, out)) == {"a": [11, 22]}


@pytest.mark.parametrize("header", ["time,topic,count", "id;created_at;text"])
def test_the_export_of_a_quiet_period_holds_up_no_update(tmp_path, caplog, header):
    (tmp_path / "a.csv").write_text("time,topic,count\n2024-01-01 00:00,x,1\n2024-01-01 00:02,x,2\n")
    ingest(tmp_path / "*.csv", tmp_path / "out")
    (tmp_path / "b.csv").write_text(f"{header}\n")
    (tmp_path / "c.csv").write_text("time,topic,count\n2024-01-01 00:06,x,3\n2024-01-01 00:08,x,4\n")
    counts = ingest(tmp_path / "*.csv", tmp_path / "out")
    assert counts["count"].values.tolist() == [[1, 2, 0, 3, 4]]
    assert counts["covered"].values.tolist() == [True, True, False, True, True]
    assert "b.csv" in caplog.text

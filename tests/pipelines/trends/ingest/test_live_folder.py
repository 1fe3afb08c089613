"""A folder that is written to while ingest reads it, and whose files are rotated, packed and deleted."""

import bz2
import gzip
import json
import lzma

import pandas as pd
import pytest
from backports import zstd

from firstsight import InputError
from firstsight.pipelines.trends.ingest import dumps
from firstsight.storage.store.manifest import read_problems
from firstsight.trends import ingest

from support.dump_files import at, save, save_counts, save_posts, series

PACKERS = {".gz": gzip.compress, ".xz": lzma.compress, ".bz2": bz2.compress, ".zst": zstd.compress}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def lines(start, stop):
    """Posts with no id, a minute apart."""
    return "".join(
        json.dumps({"time": f"{at(n)}", "text": f"#a post {n}"}) + "\n" for n in range(start, stop)
    )


def total(**options):
    return int(ingest("in", "out", **options)["total"].sum())


def kinds():
    return [(problem.file, problem.kind, problem.is_new) for problem in read_problems("out")]


def test_rotation_that_reuses_names_keeps_every_day_and_parses_each_once(folder, monkeypatch):
    parsed, write_part = [], dumps.write_part
    monkeypatch.setattr(dumps, "write_part", lambda file, *rest: parsed.append(1) or write_part(file, *rest))
    for day in range(5):
        for old, new in (("log.1", "log.2"), ("log", "log.1")):
            if (folder / old).exists():
                (folder / old).replace(folder / new)
        save(folder / "log", lines(100 * day, 100 * day + 100))
        assert total() == 100 * (day + 1)
    assert len(parsed) == 5


@pytest.mark.parametrize("name", ["log.1", "log.1.gz", "old/log.zst"])
def test_a_file_that_grew_and_then_moved_counts_once(folder, name):
    file = save(folder / "log", lines(0, 100))
    total()
    file.unlink()
    moved = save(folder / name, "")
    moved.write_bytes(PACKERS.get(moved.suffix, bytes)(lines(0, 150).encode()))
    assert total() == 150


def test_a_file_that_is_unpacked_repacked_or_converted_counts_once(folder):
    for suffix in (".gz", "", ".xz", ".parquet"):
        for file in folder.iterdir():
            file.unlink()
        if suffix == ".parquet":
            pd.DataFrame(map(json.loads, lines(0, 60).splitlines())).to_parquet(folder / "a.parquet")
        else:
            (folder / f"a.jsonl{suffix}").write_bytes(PACKERS.get(suffix, bytes)(lines(0, 50).encode()))
        assert total() == (60 if suffix == ".parquet" else 50)


def test_a_copy_of_an_earlier_state_counts_once_whichever_came_first(folder):
    save(folder / "long", lines(0, 9))
    save(folder / "short", lines(0, 3))
    assert ingest("in")["total"].sum() == 9
    for first in ("long", "short"):
        ingest(folder / first, first)
        assert ingest("in", first)["total"].sum() == 9


@pytest.mark.parametrize(
    ("new", "expected"),
    [
        ([(m, "#b") for m in range(2, 8)], 6),  # the same times
        ([(m + 500, "#a", f"p{m}") for m in range(10)], 10),  # the same ids
        ([(m, "#a", f"p{m + 50}") for m in range(9, 19)], 20),  # it starts in the minute where the old ended
        ([(-900, "#a"), *((m, "#a") for m in range(20, 40))], 31),  # one late post is no overlap
    ],
)
def test_new_content_under_an_old_name_replaces_it_only_if_they_overlap(folder, new, expected):
    save_posts(folder / "a", [(m, "#a", f"p{m}") for m in range(10)])
    total()
    save_posts(folder / "a", new)
    assert total() == expected


def test_row_numbers_that_start_again_make_no_correction(folder):
    for day in range(2):
        save_posts(folder / "a", [(20 * day + n, f"#a {'xy'[day]}", n) for n in range(10)])
        assert total() == 10 * (day + 1)


@pytest.mark.parametrize("form", ["jsonl", "csv", "utf-16"])
def test_a_file_may_be_cut_within_its_last_row(folder, form):
    text = (
        lines(0, 3)
        if form == "jsonl"
        else "text,time\n" + "".join(f'"#a, é\n{n}",{at(n)}\n' for n in range(3))
    )
    content = text.encode("utf-16" if form == "utf-16" else "utf-8")
    save(folder / "other", lines(10, 12))
    for missing in (54, 46, 41, 37) if form == "utf-16" else (27, 25, 23, 21, 18):
        if content[:-missing].endswith((b"\n", b"\n\0")):
            continue
        (folder / "a").write_bytes(content[:-missing])
        assert total() == 4
        assert [kind for _, kind, _ in kinds()] == ["unfinished"]
    (folder / "a").write_bytes(content)
    assert (total(), kinds()) == (5, [])


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_that_is_still_being_written_gives_what_it_has(folder, suffix, caplog):
    content = PACKERS[suffix](lines(0, 20_000).encode())
    save(folder / "other", lines(-5, 0))
    for size in (1, len(content) // 2):
        (folder / f"a{suffix}").write_bytes(content[:size])
        assert 5 + (size > 1 and suffix != ".bz2") <= total() < 20_000
        assert f"a{suffix} is cut short" in caplog.text
    with pytest.raises(InputError, match="cut short"):
        ingest(folder / f"a{suffix}")
    (folder / f"a{suffix}").write_bytes(content)
    assert total() == 20_005


def test_files_that_cannot_be_read_yet_are_put_off_and_named(folder, caplog):
    table = pd.DataFrame(map(json.loads, lines(10, 13).splitlines()))
    whole = {
        "empty.csv": table.to_csv(index=False).encode(),
        "header.csv": table.assign(text="#b").to_csv(index=False).encode(),
        "half.parquet": table.assign(text="#c").to_parquet(),
        "array.json": table.assign(text="#d").to_json(orient="records", indent=1).encode(),
    }
    for (name, content), size in zip(whole.items(), (0, 6, 100, 70), strict=True):
        (folder / name).write_bytes(content[:size])
    save(folder / "a.jsonl", lines(0, 5))
    save(folder / "b.jsonl.part", lines(5, 7))
    assert total() == 5
    assert all(name in caplog.text for name in (*whole, "b.jsonl.part"))
    for name, content in whole.items():
        (folder / name).write_bytes(content)
    (folder / "b.jsonl.part").rename(folder / "b.jsonl")
    assert (total(), kinds()) == (19, [])


def test_a_file_that_is_rotated_while_it_is_read_loses_nothing(folder, monkeypatch):
    file, write_part = save(folder / "log", lines(0, 5)), dumps.write_part

    def rotate_first(*args):
        if not (folder / "log.1").exists():
            file.rename(folder / "log.1")
            save(file, lines(5, 7))
        return write_part(*args)

    monkeypatch.setattr(dumps, "write_part", rotate_first)
    total()
    assert total() == 7


def test_keep_going_takes_all_but_the_bad_files_and_rows_and_reports_each_once(folder):
    save_counts(folder / "a.csv", [(m, "a", 1) for m in range(12)])
    assert total() == 12
    save_counts(folder / "b.csv", [(12, "a", 1), (13, "a", -1), (14, "a", 1)])
    save(folder / "c.csv", "<html>Bad gateway</html>\n")
    save_counts(folder / "d.csv", [(1440 * day, "b", 1) for day in range(12)])  # too coarse for the buckets
    with pytest.raises(InputError):
        total()
    assert total(keep_going=True) == 14
    assert sorted(kinds()) == [
        ("in/b.csv", "bad rows", True),
        ("in/c.csv", "bad file", True),
        ("in/d.csv", "bad file", True),
    ]
    assert total(keep_going=True) == 14
    assert not any(is_new for _, _, is_new in kinds())
    save_counts(folder / "c.csv", [(15, "a", 5)])
    assert total(keep_going=True) == 19


def test_overwrite_refuses_to_erase_the_only_copy_of_a_dump(folder):
    gone, moved = save(folder / "1", lines(0, 7)), save(folder / "2", lines(7, 10))
    total()
    moved.rename(folder / "3")
    assert total(overwrite=True, bin="1h") == 10
    gone.unlink()
    with pytest.raises(InputError, match=r'only copy of 7 rows.*"in/1".*--allow-loss'):
        total(overwrite=True)
    assert total() == 10
    assert total(overwrite=True, allow_loss=True) == 3


def test_rebuild_applies_other_settings_to_dumps_that_are_gone(folder):
    file = save_counts(folder / "1.csv", [(0, "a", 1), (1, "a", 3), (2, "a", 6)])
    save_counts(folder / "2.csv", [(2, "a", 6), (3, "a", 10)])
    total()
    file.unlink()
    for options, expected in [
        ({"overlap": "max"}, [1, 3, 6, 10]),
        ({"cumulative": True}, [0, 2, 3, 4]),
        ({"bin": "2min"}, [2, 7]),
    ]:
        assert series(ingest("in", "out", rebuild=True, **options)) == {"a": expected}
    with pytest.raises(InputError, match="only copy"):
        total(rebuild=True, timezone="Asia/Tokyo")


def test_rebuild_reads_the_dumps_again_where_the_parts_do_not_do(tmp_path, folder):
    ingest(save_posts(tmp_path / "elsewhere", [(600, "#a #b"), (600, "#a")]), "out", min_count=1)
    save_posts(folder / "1", [(602, "#a")])
    counts = ingest("in", "out", rebuild=True, timezone="Asia/Tokyo", min_count=2)
    assert series(counts) == {"a": [2, 1]}

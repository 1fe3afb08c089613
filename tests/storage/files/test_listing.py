"""Which files a path, a glob or a folder names, on disk and on S3."""

import errno
import os

import pytest

from firstsight import InputError, trends
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import Location
from firstsight.storage.images.picture_files import find_pictures


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    root = Location.of(tmp_path if request.param == "disk" else request.getfixturevalue("bucket")) / "in"
    for name in (
        "b.png",
        "a/c.png",
        "a/_d.png",
        ".git/e.png",
        "s.zarr/zarr.json",
        "s.zarr/f.png",
        "g[1].png",
    ):
        (root / name).write(b"x")
    return root


def test_a_folder_gives_its_files_in_order_without_hidden_ones_or_stores(folder):
    assert find_files(folder.url) == [folder / "a/c.png", folder / "b.png", folder / "g[1].png"]


def test_a_picture_may_start_with_an_underscore(folder):
    found = [(file.path, file.root) for file in find_pictures([f"{folder.url}/[a.]*"]).files]
    assert found == [(f"{folder.url}/a/{name}", folder.url) for name in ("_d.png", "c.png")]


def test_a_name_that_exists_is_not_a_pattern_and_each_file_comes_once(folder):
    found = find_files([f"{folder.url}/g[1].png", f"{folder.url}/*.png"])
    assert found == [folder / "g[1].png", folder / "b.png"]


@pytest.mark.parametrize(
    ("name", "message"), [("z", "no such file"), ("z*", "no file matches"), ("s.zarr", "holds no files")]
)
def test_a_source_that_gives_no_file_is_refused(folder, name, message):
    with pytest.raises(InputError, match=message):
        find_files(f"{folder.url}/{name}")


@pytest.mark.parametrize("pattern", ["*", "**", "**/*", "**/*.png"])
def test_a_glob_leaves_out_what_a_folder_does(folder, pattern):
    for name in ("_SUCCESS", "_tmp/h.png", "unfinished/_firstsight/ledger.json", "unfinished/count/i.png"):
        (folder / name).write(b"x")
    assert find_files(f"{folder.url}/{pattern}") == find_files(folder.url)
    assert len(find_files(folder.url)) == 3


@pytest.mark.parametrize("pattern", ["*/_*", "**/_*.png", "[a]/_d.png"])
def test_a_glob_may_ask_for_a_hidden_name(folder, pattern):
    assert find_files(f"{folder.url}/{pattern}") == [folder / "a/_d.png"]


@pytest.fixture
def dumps(tmp_path):
    """A folder with a dump of its own, one in a subfolder, one behind a link, and a link to itself."""
    for day, name in enumerate(["in", "in/sub", "elsewhere"], 1):
        rows = f"time,topic,count\n2024-05-0{day} 00:00,a,{10**day}\n2024-05-0{day} 01:00,a,0\n"
        Location.of(tmp_path / name / "counts.csv").write(rows.encode())
    (tmp_path / "in/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "in/sub/loop").symlink_to(tmp_path / "in")
    return tmp_path / "in"


@pytest.mark.parametrize("pattern", ["", "**/*.csv"])
def test_ingest_follows_linked_folders_once(dumps, pattern, tmp_path):
    assert trends.ingest(dumps / pattern, tmp_path / "out")["count"].sum() == 1110


@pytest.fixture
def locked(dumps, monkeypatch):
    def scandir(folder, allowed=os.scandir):
        if folder == str(dumps / "sub"):  # modes would not stop the root user
            raise PermissionError(errno.EACCES, "Permission denied")
        return allowed(folder)

    monkeypatch.setattr(os, "scandir", scandir)


def test_a_run_that_keeps_going_names_a_locked_subfolder_and_takes_the_rest(dumps, locked, tmp_path, caplog):
    assert trends.ingest(dumps, tmp_path / "out", keep_going=True)["count"].sum() == 1010
    assert "sub cannot be listed" in caplog.text


@pytest.mark.parametrize("pattern", ["", "*/counts.csv", "**/*.csv"])
def test_a_subfolder_that_cannot_be_listed_is_refused_or_reported(dumps, locked, pattern):
    with pytest.raises(InputError, match=r"sub cannot be listed \(Permission denied\)"):
        find_files(dumps / pattern)
    skipped = []
    found = find_files(dumps / pattern, lambda folder, _: skipped.append(folder.name))
    assert skipped == ["sub"]
    assert Location.of(dumps / "linked/counts.csv") in found

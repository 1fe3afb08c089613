"""Which files a path, a glob or a folder names, on disk and on S3."""

import pytest

from firstsight import InputError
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

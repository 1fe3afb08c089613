"""A features store holds each row once, and loses none when rows move or a run is cut short."""

import numpy as np
import pytest

from firstsight import images
from firstsight.storage.store.drafts import Draft

ROWS = np.random.default_rng(0).normal(size=(3000, 256))


def dump(path, rows, features=ROWS):
    path.parent.mkdir(exist_ok=True)
    np.savez(path, features=features[rows], ids=np.arange(len(ROWS))[rows].astype(str))


def cut_short(source, out):
    """An ingest that writes its blocks, and fails before it publishes them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Draft, "finish", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            images.ingest(source, out)


def size(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_store_is_about_as_large_as_its_dumps(dtype, tmp_path):
    for name, rows in {"a": slice(2000), "b": slice(2000, None)}.items():
        dump(tmp_path / f"in/{name}.npz", rows, ROWS.astype(dtype))
        stored = images.ingest(tmp_path / "in", tmp_path / "out")
    np.testing.assert_array_equal(stored["feature"], ROWS.astype(dtype))
    assert size(tmp_path / "out") < 1.2 * size(tmp_path / "in")


@pytest.mark.parametrize("is_cut_short", [False, True])
def test_rows_that_only_the_store_has_survive_a_move(is_cut_short, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    dump(source / "a.npz", slice(100))
    dump(source / "b.npz", slice(200, 300))
    images.ingest(source, out)
    (source / "b.npz").unlink()
    dump(source / "a.npz", slice(200))
    if is_cut_short:
        cut_short(source, out)
    np.testing.assert_array_equal(images.ingest(source, out)["feature"], ROWS[:300])
    assert not list(out.rglob("features"))


def test_a_correction_that_is_cut_short_and_taken_back_leaves_the_first_values(tmp_path):
    file, out = tmp_path / "a.npz", tmp_path / "out"
    dump(file, slice(100))
    first = file.read_bytes()
    images.ingest(file, out)
    dump(file, slice(100), ROWS + 1)
    cut_short(file, out)
    file.write_bytes(first)
    np.testing.assert_array_equal(images.ingest(file, out)["feature"], ROWS[:100])

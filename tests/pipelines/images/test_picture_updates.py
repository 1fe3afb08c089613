"""A folder of pictures that is still being filled, and a store of pictures whose encoder changes."""

import os

import numpy as np
import pytest

from firstsight import InputError, images
from firstsight.pipelines.images import rows
from firstsight.pipelines.images.ingest import encoding
from firstsight.storage.store.manifest import read_problems

from support.picture_folders import Colours, paint


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, tmp_path):
    monkeypatch.setattr(encoding, "picture_encoder", Colours)
    monkeypatch.setattr(Colours, "encoded", 0)
    monkeypatch.chdir(tmp_path)


def ids(*args, **options):
    return sorted(images.ingest(*args, **options)["image"].values)


def test_pictures_that_are_still_being_written_are_put_off(tmp_path):
    for red, name in enumerate("abc"):
        paint(tmp_path / f"in/{name}.png", (red, 0, 0))
    (tmp_path / "in/b.png").rename("in/b.png.part")
    (tmp_path / "in/c.png").write_bytes(b"")
    assert ids("in", "out") == ["in/a.png"]
    assert [problem.kind for problem in read_problems("out")] == ["unfinished"] * 2
    (tmp_path / "in/b.png.part").rename("in/b.png")
    paint(tmp_path / "in/c.png", (2, 0, 0))
    assert (ids("in", "out"), read_problems("out")) == (["in/a.png", "in/b.png", "in/c.png"], [])


def test_ids_do_not_depend_on_which_folder_came_first(tmp_path):
    for red, week in enumerate(("w1", "w2")):
        paint(tmp_path / week / "new/a.png", (red, 0, 0))
    for first, second in (("w1", "w2"), ("w2", "w1")):
        ids(f"{first}/new", f"{first}.zarr")
        assert ids(f"{second}/new", f"{first}.zarr") == ["w1/new/a.png", "w2/new/a.png"]


def test_rebuild_encodes_earlier_batches_again_and_refuses_if_one_is_gone(tmp_path):
    for red, week in enumerate(("w1", "w2")):
        paint(tmp_path / week / "a.png", (red, 0, 0))
        ids(week, "out")
    assert (ids("w2", "out", size=64, rebuild=True), Colours.encoded) == (["w1/a.png", "w2/a.png"], 4)
    (tmp_path / "w1/a.png").unlink()
    with pytest.raises(InputError, match="only copy"):
        ids("w2", "out", size=96, rebuild=True)
    assert ids("w2", "out", size=96, rebuild=True, allow_loss=True) == ["w2/a.png"]


def test_a_store_holds_its_features_once_and_loses_none_whatever_changes_or_fails(tmp_path, monkeypatch):
    """Pictures are added, repainted, copied, moved and deleted, and half the runs fail at a random write."""
    monkeypatch.setattr(rows, "block_rows", lambda _: 4)
    monkeypatch.setattr(encoding, "_PER_TASK", 3)
    random, replace, reds, cut_short = np.random.default_rng(0), os.replace, {}, 0

    def failing_write(old, new):
        if "lease" not in os.path.basename(new) and next(writes_left, None) is None:
            raise ZeroDivisionError
        replace(old, new)

    def add(name, red):
        reds[name] = red
        paint(tmp_path / name, (red, 0, 0))

    for step in range(30):
        add(f"in/{step}.png", step)
        one, other = random.choice([name for name in reds if (tmp_path / name).exists()], 2).tolist()
        if random.random() < 0.5:
            writes_left, before = iter(range(random.integers(22))), reds[one]
            add(one, 100 + step)
            with monkeypatch.context() as patch:
                patch.setattr(os, "replace", failing_write)
                try:
                    images.ingest("in", "out", workers=1)
                except ZeroDivisionError:
                    cut_short += 1
            add(one, before if step % 2 else reds[other])
        elif step % 3 == 0 and one != f"in/{step}.png":
            (tmp_path / one).rename(f"in/moved {step}.png")
            reds[f"in/moved {step}.png"] = reds.pop(one)
        elif step % 3 == 1 and one != f"in/{step}.png" and [*reds.values()].count(reds[one]) == 1:
            (tmp_path / one).unlink()
        stored = images.ingest("in", "out", workers=1)
        assert stored["feature"][:, 0].to_series().to_dict() == reds
        assert not list(tmp_path.glob("out/_firstsight/parts/*"))
    assert cut_short > 5

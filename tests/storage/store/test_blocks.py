"""The one mechanism for resuming, repeating and updating, on disk and on S3."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import InputError
from firstsight.pipelines.runtime.blocks import deliver, deliver_whole
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas import Kind, Variable
from firstsight.storage.store import encoding, lease
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.outputs import open_output
from firstsight.storage.store.plans import ROWS, Block, Grid, Plan, TableGroup

TABLE = Kind(
    "table",
    "table make",
    {
        "row": Variable(("row",), "label"),
        "value": Variable(("row", "column"), "number", required=True),
        "peak": Variable(("peak",), "a value over 50"),
    },
)
VALUES = np.arange(1, 61).reshape(6, 10)


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('bucket')}/out.zarr"


class Copier:
    """A step that copies an array in 2 x 4 blocks, counts its work, and can fail part of the way."""

    def __init__(self, fail_after=None):
        self.calls, self.fail_after = 0, fail_after

    def compute(self, values, column):
        if self.calls == self.fail_after:
            raise RuntimeError("cut short")
        self.calls += 1
        return {"value": values, ROWS: pd.DataFrame({"peak": values[values > 50], "column": column})}

    def __call__(self, values, out, labels="abcdefgh", setting=1, overwrite=False, **cluster):
        grid = Grid(dict(zip(("row", "column"), values.shape, strict=True)), {"row": 2, "column": 4})
        parts = {key: values[tuple(grid.region(key).values())] for key in grid.keys()}  # noqa: SIM118
        plan = Plan(
            TABLE,
            {"setting": setting},
            TABLE.dataset({"row": list(labels[: len(values)])}),
            grid,
            {"value": np.int64},
            {
                key: Block(fingerprint(part), self.compute, [part, int(key[-1])])
                for key, part in parts.items()
                if part.any()
            },
            TableGroup("peaks", lambda rows: TABLE.dataset({"peak": _in_order(rows)})),
        )
        with use_cluster(Settings(**cluster or {"workers": 1})):
            return deliver(plan, out, overwrite, "Copying")


def _in_order(rows):
    return np.array(rows.sort_values(["column", "peak"])["peak"] if len(rows) else [], int)


def stored(out):
    return xr.open_zarr(out, storage_options={"use_listings_cache": False} if "://" in out else None)


def assert_holds(out, values):
    np.testing.assert_array_equal(stored(out)["value"], values)
    pages = [values[:, start : start + 4] for start in range(0, values.shape[1], 4)]
    peaks = np.concatenate([np.sort(page[page > 50]) for page in pages])
    np.testing.assert_array_equal(xr.open_zarr(out, group="peaks")["peak"], peaks)


def test_a_repeated_run_computes_nothing(out):
    step = Copier()
    step(VALUES, out)
    step(VALUES, out)
    assert step.calls == 9
    assert_holds(out, VALUES)


def test_an_update_computes_only_the_blocks_that_changed(out):
    Copier()(VALUES, out)
    grown = np.vstack([VALUES, np.full((1, 10), 70)])
    grown[0, 0] = 99
    grown[4:6, 8:] = 0
    step = Copier()
    step(grown, out)
    assert step.calls == 4
    assert_holds(out, grown)


def test_a_first_run_is_invisible_until_complete_and_resumes(out):
    with pytest.raises(RuntimeError):
        Copier(fail_after=5)(VALUES, out)
    with pytest.raises(FileNotFoundError):
        stored(out)
    with pytest.raises(InputError, match="not finished"):
        Input(out, TABLE)
    step = Copier()
    step(VALUES, out)
    assert step.calls == 4
    assert_holds(out, VALUES)


def test_an_update_that_was_cut_short_is_undone_when_the_input_goes_back(out):
    Copier()(VALUES, out)
    with pytest.raises(RuntimeError):
        Copier(fail_after=5)(VALUES + 100, out)
    assert np.isin(stored(out)["value"] - VALUES, [0, 100]).all()
    Copier()(VALUES, out)
    assert_holds(out, VALUES)


def test_other_settings_need_overwrite_and_the_old_store_outlives_a_failed_replacement(out):
    Copier()(VALUES, out)
    with pytest.raises(InputError, match=r"setting 1, now 2.*--overwrite"):
        Copier()(VALUES * 2, out, setting=2)
    with pytest.raises(RuntimeError):
        Copier(fail_after=5)(VALUES * 2, out, setting=2, overwrite=True)
    assert_holds(out, VALUES)
    step = Copier()
    step(VALUES * 2, out, setting=2, overwrite=True)
    assert step.calls == 4
    assert_holds(out, VALUES * 2)


def test_reordered_or_fewer_labels_never_relabel_old_rows(out):
    Copier()(VALUES, out)
    with pytest.raises(RuntimeError):
        Copier(fail_after=2)(VALUES[:0:-1], out, labels="fedcb")
    assert_holds(out, VALUES)
    Copier()(VALUES[:0:-1], out, labels="fedcb")
    assert stored(out)["value"].sel(row="b").values.tolist() == VALUES[1].tolist()
    assert_holds(out, VALUES[:0:-1])


def crashes(writes, run):
    """Whether a run is cut short when it may write, remove or move only so often."""

    class Crash(BaseException):
        pass

    def crashing(original):
        def call(location, *args):
            nonlocal writes
            writes -= location.name != "lease.json"
            if writes < 0 and location.name != "lease.json":
                raise Crash
            return original(location, *args)

        return call

    with pytest.MonkeyPatch.context() as patch, suppress(Crash):
        for name in ("write", "remove", "move"):
            patch.setattr(Location, name, crashing(getattr(Location, name)))
        run()
    return writes < 0


def test_a_table_is_rewritten_from_its_first_change_and_mended_after_a_crash(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "TABLE_CHUNK", 3)
    old = VALUES[5:]
    new = np.where(old == 59, 7, old)
    for moment in range(100):
        Copier()(old, out := str(tmp_path / str(moment)))
        before = {file.name: file.stat().st_ino for file in Path(out, "peaks/peak/c").iterdir()}
        if not crashes(moment, partial(Copier(), new, out)):
            break
        Copier()(old, out)
        assert_holds(out, old)
    assert 10 < moment < 99
    assert_holds(out, new)
    assert [name for name in before if Path(out, "peaks/peak/c", name).stat().st_ino != before[name]] == ["2"]


def test_a_table_with_other_columns_is_rewritten_without_computing_a_block(out, monkeypatch):
    Copier()(VALUES, out)
    monkeypatch.setattr(sys.modules[__name__], "_in_order", lambda rows, old=_in_order: old(rows) / 2)
    step = Copier()
    step(VALUES, out)
    assert step.calls == 0
    assert xr.open_zarr(out, group="peaks")["peak"].values.tolist() == [n / 2 for n in range(51, 61)]


def test_a_crash_at_any_write_of_a_replacement_is_mended_by_the_next_run(tmp_path):
    small = VALUES[4:, :4]
    for moment in range(100):
        Copier()(small, out := str(tmp_path / str(moment)))
        if not crashes(moment, partial(Copier(), small + 9, out, setting=2, overwrite=True)):
            break
        if Location(out + "/zarr.json").exists():
            assert_holds(out, small + 9 * (json.loads(stored(out).attrs["settings"])["setting"] - 1))
        Copier()(small + 9, out, setting=2, overwrite=True)
        assert_holds(out, small + 9)
    assert 20 < moment < 99


def test_a_path_that_is_not_ours_is_never_overwritten(out):
    notes = Location.of(out) / "notes.txt"
    notes.write(b"mine")
    for path in (out, notes.url):
        with pytest.raises(InputError, match="not a firstsight store"):
            Copier()(VALUES, path, overwrite=True)
    assert notes.read() == b"mine"


def test_a_store_of_another_kind_or_a_later_release_is_refused(tmp_path):
    out, other = str(tmp_path / "out"), Kind("picture", "picture make", {})
    Copier()(VALUES, out)
    with pytest.raises(InputError, match="holds table, not picture"), open_output(out, other, overwrite=True):
        pass
    with pytest.raises(InputError, match="holds table, not picture"):
        Input(out, other)
    root = json.loads((tmp_path / "out/zarr.json").read_text())
    root["attributes"]["format_version"] = 99
    (tmp_path / "out/zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="upgrade firstsight"):
        Input(out, TABLE)


def test_a_second_writer_is_refused(out):
    with open_output(out, TABLE), pytest.raises(InputError, match="another run"):
        Copier()(VALUES, out)
    Copier()(VALUES, out)
    assert_holds(out, VALUES)


def test_a_killed_writer_forfeits_its_lease_at_once(tmp_path):
    script = (
        "import os, sys; from firstsight.storage.store.outputs import *\n"
        "with open_output(sys.argv[1], Kind('table', '', {})): os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == -9
    assert (tmp_path / "out/_firstsight/lease.json").exists()
    assert Copier()(VALUES, tmp_path / "out")["value"].sum() == VALUES.sum()


def test_of_two_runs_that_find_a_lease_dead_only_one_takes_it(tmp_path, monkeypatch):
    file = Location.of(tmp_path / "lease.json")
    file.write(json.dumps({"id": "dead", "host": "elsewhere", "pid": 1, "beat": 0}).encode())
    quicker = []

    def overtaken(holder):
        monkeypatch.undo()
        quicker.append(lease.Lease(file, file))
        return True

    monkeypatch.setattr(lease, "_has_ended", overtaken)
    with pytest.raises(InputError, match="another run"):
        lease.Lease(file, file)
    assert quicker[0].is_held()
    quicker[0].release()


def test_workers_of_a_cluster_write_the_store(out, scheduler):
    step = Copier()
    step.compute = lambda values, column: {"value": values * 0 + os.getpid()}
    writers = step(VALUES, out, scheduler=scheduler)["value"].values
    assert writers.all()
    assert os.getpid() not in writers


def test_without_a_path_nothing_is_computed_until_asked():
    values = VALUES.copy()
    values[:2, :4] = 0
    step = Copier()
    lazy = step(values, None)
    assert step.calls == 0
    np.testing.assert_array_equal(lazy["value"], values)


def test_a_store_opens_without_its_consolidated_metadata_too(tmp_path):
    Copier()(VALUES, tmp_path / "out")
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "out", consolidated=False)["value"], VALUES)
    assert xr.open_zarr(tmp_path / "out/peaks").sizes == {"peak": 10}


def test_a_dataset_stands_for_its_store_only_while_unchanged(out):
    dataset = Copier()(VALUES, out)
    assert Input(dataset, TABLE).fingerprint() == Input(out, TABLE).fingerprint()
    doubled = dataset.copy()
    doubled["value"] = doubled["value"] * 2
    np.testing.assert_array_equal(Input(doubled, TABLE).slab("value", row=slice(2)), VALUES[:2] * 2)
    assert Input(dataset.isel(row=slice(1, None)), TABLE).store is None


def test_a_whole_dataset_is_rebuilt_only_for_other_inputs(out):
    built = []

    def run(inputs):
        def build():
            built.append(inputs)
            return TABLE.dataset({"value": np.full((len(inputs), 3), len(inputs))})

        return deliver_whole(build, TABLE, {}, inputs, out, overwrite=False)["value"].values.tolist()

    assert [run("ab"), run("ab"), run("c")] == [[[2] * 3] * 2] * 2 + [[[1] * 3]]
    assert built == ["ab", "c"]

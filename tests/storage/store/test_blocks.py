"""The one mechanism for resuming, repeating and updating, on disk and on S3."""

import json
import os
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from firstsight import InputError
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas import Kind
from firstsight.storage.store import encoding
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.outputs import open_output

from support import copier
from support.copier import TABLE, VALUES, Copier, assert_holds, crashes, stored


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


@pytest.mark.parametrize(("change", "rewritten"), [("grows", ["2"]), ("loses a row", [])])
def test_a_table_is_rewritten_from_its_first_change_and_mended_after_a_crash(
    change, rewritten, tmp_path, monkeypatch
):
    monkeypatch.setattr(encoding, "TABLE_CHUNK", 3)
    old, new = (np.where(VALUES[5:] == lost, 7, VALUES[5:]) for lost in (60, 0 if change == "grows" else 59))
    Copier()(old, tmp_path / "old")
    for moment in range(100):
        out = str(shutil.copytree(tmp_path / "old", tmp_path / str(moment)))
        before = {file.name: file.stat().st_ino for file in Path(out, "peaks/peak/c").iterdir()}
        if not crashes(moment, partial(Copier(), new, out)):
            break
        Copier()(old, out)
        assert_holds(out, old)
    assert 10 < moment < 99
    assert_holds(out, new)
    assert [
        name for name in before if Path(out, "peaks/peak/c", name).stat().st_ino != before[name]
    ] == rewritten


def test_a_table_with_other_columns_is_rewritten_without_computing_a_block(out, monkeypatch):
    Copier()(VALUES, out)
    monkeypatch.setattr(copier, "_in_order", lambda rows, old=copier._in_order: old(rows) / 2)
    step = Copier()
    step(VALUES, out)
    assert step.calls == 0
    assert xr.open_zarr(out, group="peaks")["peak"].values.tolist() == [n / 2 for n in range(51, 61)]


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

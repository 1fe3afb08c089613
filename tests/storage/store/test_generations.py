"""A dataset that is left open reads its own values or fails, and a replacement leaves no gap."""

import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import MemoryStore

import firstsight
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.storage.files.locations import Location
from firstsight.storage.store import generations
from firstsight.storage.store.inputs import Input

from support.copier import TABLE, VALUES, Copier, assert_holds, crashes, stored


def unread(out, group):
    return xr.open_zarr(out, group=group, chunks=None, create_default_indexes=False)


class Reader:
    """Holds a store and its table open, and knows what they held."""

    def __init__(self, out):
        groups = [unread(out, group) for group in (None, "peaks")]
        self.held = [dataset[name] for dataset, name in zip(groups, ("value", "peak"), strict=True)]
        self.expected = [
            xr.open_zarr(out, group=g)[v.name].values for g, v in zip((None, "peaks"), self.held, strict=True)
        ]

    def cells_read(self):
        """Reads a cell of each chunk, so that one that fails hides no other. Gives how many did not fail."""
        count = 0
        for held, expected in zip(self.held, self.expected, strict=True):
            for cell in np.ndindex(expected.shape):
                if not np.any(np.mod(cell, held.encoding["chunks"])):
                    found = None
                    with suppress(Exception):  # each codec has errors of its own
                        found, count = held[cell].values, count + 1
                    assert found is None or found == expected[cell]
        return count


def test_a_reader_keeps_the_old_values_over_one_replacement_and_fails_once_their_space_is_freed(out):
    Copier()(VALUES, out)
    reader = Reader(out)
    Copier()(VALUES[::-1], out, labels="fedcba")
    assert reader.cells_read() == 10
    Copier()(VALUES[::-1] + 1, out, labels="fedcba")
    assert reader.cells_read() == 0
    assert_holds(out, VALUES[::-1] + 1)


def test_no_later_store_gives_a_reader_wrong_numbers(tmp_path):
    out, random, readers = str(tmp_path / "out"), np.random.default_rng(0), []
    for setting in range(9):
        rows, columns = random.integers(1, 4) * 2, random.integers(1, 3) * 4
        is_filled = np.kron(random.random((rows // 2, columns // 4)) < 0.6, np.ones((2, 4), int))
        values = random.integers(1, 100, (rows, columns)) * is_filled
        Copier()(values, out, setting=setting, overwrite=True)
        assert_holds(out, values)
        for reader in readers:
            reader.cells_read()
        readers.append(Reader(out))
    grown = np.pad(values, ((0, 6 - rows), (0, 8 - columns)))  # onto the keys that earlier stores left
    Copier()(grown, out, setting=setting)
    assert_holds(out, grown)


def test_a_table_whose_rows_move_is_replaced_and_one_that_grows_is_not(out):
    Copier()(VALUES[5:, :4], out)
    reader = unread(out, "peaks")["peak"]
    Copier()(VALUES[5:], out)
    Copier()(fewer := np.where(VALUES[5:] == 51, 1, VALUES[5:]), out)
    assert reader.values.tolist() == [51, 52, 53, 54]
    assert_holds(out, fewer)


def test_at_each_moment_of_a_replacement_there_is_a_whole_store_and_its_own_ledger(tmp_path):
    small, first = VALUES[4:, :4], str(tmp_path / "first")
    for setting in (0, 1):
        Copier()(small - 1 + setting, first, setting=setting, overwrite=True)
    versions = {1: Input(first, TABLE).fingerprint()}
    versions[2] = Input(Copier()(small + 9, tmp_path / "second", setting=2), TABLE).fingerprint()
    for moment in range(100):
        out = str(shutil.copytree(first, tmp_path / str(moment)))
        if not crashes(moment, lambda out=out: Copier()(small + 9, out, setting=2, overwrite=True)):
            break
        source = Input(out, TABLE)
        setting = source.dataset.attrs["settings"]["setting"]
        assert source.fingerprint() == versions[setting]
        assert_holds(out, small + 9 * (setting - 1))
        Copier()(small + 9, out, setting=2, overwrite=True)
        assert_holds(out, small + 9)
    assert 20 < moment < 99


@pytest.mark.parametrize(("compressor", "value"), [("blosc", 7), ("zstd", "text")])
def test_each_generation_is_recognised_and_decodes_no_others_chunks(compressor, value):
    arrays, chunks = [], []
    for generation in range(0, generations.GENERATIONS, 2):
        files = {}
        options = generations.chunk_format(generation, compressor)
        arrays.append(zarr.create_array(MemoryStore(files), shape=(2,), dtype=type(value), **options))
        arrays[-1][:] = value
        chunks.append(files["c/0"])
        assert generations._generation(arrays[-1].metadata.to_dict()) == generation
    for array in arrays[::5]:
        own = array.store._store_dict["c/0"]
        for chunk in chunks:
            array.store._store_dict["c/0"] = chunk
            if chunk is own:
                assert array[0] == value
            else:
                with pytest.raises((RuntimeError, OSError)):
                    array[0]


def test_a_variable_that_is_dropped_or_changes_its_dimensions_is_not_misread(tmp_path):
    out, held = tmp_path / "out", None
    for number, variables in enumerate([{"a": [5, 6], "b": 1}, {"b": 2}, {"a": [[7]], "b": 3}]):
        dataset = xr.Dataset(
            {name: (["x", "y"][: np.ndim(v)], v) for name, v in variables.items()}, attrs={"kind": "table"}
        )
        deliver_whole(dataset.copy, TABLE, {}, str(number), out, overwrite=False)
        xr.testing.assert_equal(xr.open_zarr(out, consolidated=False), dataset)
        held = held or xr.open_zarr(out)
        if number == 1:
            assert held["a"].values.tolist() == [5, 6]
    with pytest.raises(RuntimeError):
        held["b"].load()


def test_counts_of_the_first_format_that_are_left_open_survive_a_backfill(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[2] / "formats/v1.zip", tmp_path)
    held = stored(out := str(tmp_path / "counts.zarr"))["count"]
    before = held.values
    Location.of(dump := tmp_path / "early.csv").write(
        b"time,topic,count\n2023-12-31 23:56,topic0,7\n2023-12-31 23:58,topic0,8\n"
    )
    assert firstsight.trends.ingest(dump, out)["count"].sel(topic="topic0").values[:2].tolist() == [7, 8]
    np.testing.assert_array_equal(held.values, before)


def test_counts_that_are_left_open_survive_their_topics_outgrowing_the_blocks(tmp_path):
    def ingest(day, topics):
        rows = [f"2024-05-0{day} 0{hour}:00,t{n},{n + 1}\n" for n in range(topics) for hour in (0, 1)]
        (tmp_path / f"{day}.csv").write_text("time,topic,count\n" + "".join(rows))
        return firstsight.trends.ingest(tmp_path / f"{day}.csv", tmp_path / "out")["count"]

    held = ingest(1, 400)
    before = held.values
    assert ingest(2, 600).encoding["chunks"] != held.encoding["chunks"]
    np.testing.assert_array_equal(held.values, before)

"""Chunks that we encode and decode ourselves, against Zarr's own reading and writing."""

import numpy as np
import pytest
import xarray as xr
import zarr

from firstsight.pipelines.runtime.blocks import deliver
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.chunks import (
    encode_chunk,
    encode_sparse_chunk,
    first_chunk_key,
    is_in_one_chunk,
    read_chunk,
)
from firstsight.storage.store.generations import GENERATIONS, chunk_format
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.plans import Plan

RANDOM = np.random.default_rng(0)
VALUES = {
    "floats": (RANDOM.normal(size=(7, 3)).astype(np.float32), np.nan),
    "flags": (RANDOM.random((7, 3)) < 0.5, False),
    "text": (np.array(["", "é", "a\0", "猫", "x" * 99, "a", "b"] * 3, "T").reshape(7, 3), ""),
}


def create(folder, values, fill, generation=0, rows=4):
    options = {"shape": values.shape, "chunks": (rows, values.shape[1]), "fill_value": fill}
    return zarr.create_array(folder, dtype=values.dtype, **options, **chunk_format(generation, "blosc"))


@pytest.mark.parametrize("generation", [0, 3, 12])
@pytest.mark.parametrize(("values", "fill"), VALUES.values(), ids=VALUES)
def test_zarr_and_we_read_each_others_chunks(tmp_path, values, fill, generation):
    ours, theirs = (create(tmp_path / name, values, fill, generation) for name in ("ours", "theirs"))
    last = np.s_[4:, :]
    file = Location.of(tmp_path / "ours") / first_chunk_key(ours.metadata, last)
    file.write(encode_chunk(ours.metadata, values[last]))
    ours.resize((8, 3))
    expected = np.full((8, 3), fill, values.dtype)
    expected[4:7] = theirs[last] = values[last]
    np.testing.assert_array_equal(ours[:], expected)
    for region in np.s_[5:7, 1:], np.s_[-2:, :], np.s_[:3, :]:
        found = read_chunk(Location.of(tmp_path / "theirs"), theirs.metadata, region)
        np.testing.assert_array_equal(found.astype(values.dtype), expected[:7][region])


def test_a_sparse_chunk_is_read_in_its_own_generation_and_in_no_other(tmp_path):
    values, fill = VALUES["floats"]
    arrays = [create(tmp_path / str(n), values, fill, n, rows=7) for n in range(GENERATIONS)]
    for n, array in enumerate(arrays):
        folder, at, whole = Location.of(tmp_path / str(n)), np.diag_indices(1 + n % 3), np.s_[:, :]
        (folder / first_chunk_key(array.metadata, whole)).write(
            encode_sparse_chunk(array.metadata, at, values[at])
        )
        expected = np.full_like(values, fill)
        expected[at] = values[at]
        np.testing.assert_array_equal(array[:], expected)
        np.testing.assert_array_equal(read_chunk(folder, array.metadata, whole), expected)
        for other in arrays[n % 2 : n : 2] + arrays[n + 2 :: 2]:  # the others look for another key
            with pytest.raises((RuntimeError, ValueError, OSError)):
                read_chunk(folder, other.metadata, whole)


def test_only_a_plain_region_of_one_chunk_is_read_without_zarr(tmp_path):
    metadata = create(tmp_path, *VALUES["floats"]).metadata
    regions = np.s_[4:, :], np.s_[3:5, :], np.s_[:4:2, :], np.s_[2:2, :], np.s_[np.arange(2), :]
    assert [is_in_one_chunk(metadata, region) for region in regions] == [True, False, False, False, False]


def test_a_chunk_of_another_size_is_refused(tmp_path):
    values, fill = VALUES["floats"]
    create(tmp_path / "small", values, fill, rows=2)[:] = values
    with pytest.raises(RuntimeError, match="another size"):
        read_chunk(Location.of(tmp_path / "small"), create({}, values, fill).metadata, np.s_[:4, :])


def test_a_large_chunk_of_noise_is_compressed_only_if_it_is_partly_empty(tmp_path):
    noise = RANDOM.normal(size=(4096, 128)).astype(np.float32)
    array = create(tmp_path, noise, np.nan, rows=4096)
    whole, tenth = (encode_chunk(array.metadata, noise[:rows]) for rows in (4096, 400))
    assert len(tenth) < noise.nbytes / 8 < noise.nbytes <= len(whole)
    (Location.of(tmp_path) / "c/0/0").write(whole)
    np.testing.assert_array_equal(array[:], noise)


def test_a_store_with_many_ids_opens_as_in_plain_xarray(tmp_path):
    ids = [f"é/{number}" for number in range(70_000)]
    frame = FEATURES.dataset({"image": np.array(ids, object), "feature": np.zeros((len(ids), 1))})
    found = deliver(Plan(FEATURES, {}, frame), tmp_path / "out", False, "Writing")
    plain = xr.open_zarr(tmp_path / "out")
    assert plain["image"].values.tolist() == ids
    xr.testing.assert_identical(found["feature"], plain["feature"])
    assert (found["image"].dtype, Input(found, FEATURES).store.name) == (plain["image"].dtype, "out")

"""Features on which a fit may divide by zero."""

import numpy as np
import pytest

from firstsight import images

WORDS = {"a": [1, 0, 0], "b": [0, 1, 0], "c": [0, 0, 1], "d": [1, 1, 0]}


@pytest.mark.parametrize("zero_rows", [[], [0, 7, 14]], ids=["singular", "zeros"])
def test_a_singular_covariance_and_zero_vectors_in_float16_give_finite_results(tmp_path, zero_rows):
    classes = np.arange(90) % 3
    features = np.zeros((90, 16), np.float16)
    features[:, :3] = features[:, 3:6] = 4 * np.eye(3)[classes] + np.random.default_rng(0).random((90, 3))
    features[zero_rows] = 0
    labels = np.array(list("abc"))[classes]
    np.savez(tmp_path / "x.npz", features=features, labels=labels)
    stored = images.ingest(tmp_path / "x.npz", tmp_path / "x.zarr")
    result = images.predict(stored, images.fit(stored, words=WORDS, unseen=["d"])).load()
    assert np.isfinite(result["novelty"]).all()
    assert np.isfinite(result["embedding"]).all()
    assert (result["seen_label"].values == labels)[features.any(axis=1)].all()

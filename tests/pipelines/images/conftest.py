from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr


@pytest.fixture(scope="session")
def world():
    """Twelve well-separated classes whose mean features are a linear function of their name vectors."""
    random = np.random.default_rng(1)
    names = np.array([*(f"seen {letter}" for letter in "abcdefghij"), "lawn_mower", "truck"])
    vectors = random.normal(size=(len(names), 6))
    means = vectors @ random.normal(size=(6, 24)) + 0.5 * random.normal(size=(len(names), 24))

    def draw(prefix, each):
        classes = random.permutation(np.repeat(np.arange(len(names)), each))
        features = (means[classes] + 0.5 * random.normal(size=(len(classes), 24))).astype(np.float32)
        return xr.Dataset(
            {"feature": (("image", "dim"), features), "label": ("image", names[classes])},
            {"image": [f"{prefix}{number}" for number in range(len(classes))]},
        )

    words = dict(zip(names.tolist(), vectors, strict=True))
    return SimpleNamespace(
        train=draw("a", 60), new=draw("b", 100), words=words, unseen=["lawn_mower", "truck"]
    )


@pytest.fixture
def save():
    """Writes a features dataset as an .npz dump."""

    def write(path, dataset):
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(
            path,
            features=dataset["feature"].values,
            labels=dataset["label"].values,
            ids=dataset["image"].values.astype(str),
        )
        return path

    return write

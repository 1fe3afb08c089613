"""The images nearest to a word."""

import json

import numpy as np
import pytest

from firstsight import InputError, images
from firstsight.pipelines.images import rows


@pytest.fixture(scope="module")
def words(world, tmp_path_factory):
    file = tmp_path_factory.mktemp("words") / "words.txt"
    lines = (
        f"{name.replace(' ', '_')} {' '.join(map(str, vector))}\n" for name, vector in world.words.items()
    )
    file.write_text("".join(lines))
    return file


@pytest.fixture(scope="module")
def predictions(world, words):
    """From a model that has never heard of trucks."""
    train = world.train.isel(image=world.train["label"].values != "truck")
    images.predict(
        world.new, images.fit(train, words, unseen=["lawn_mower"]), out := words.parent / "predictions"
    )
    return out


def test_a_search_over_many_blocks_equals_brute_force(world, words, monkeypatch):
    found = images.predict(world.new, images.fit(world.train, words, unseen=world.unseen)).compute()
    middle, word = found["seen_vector"].values.mean(axis=0), np.arange(6.0)
    points, query = found["embedding"].values - middle.astype(float), word / np.linalg.norm(word) - middle
    cosines = points @ query / np.linalg.norm(points, axis=1) / np.linalg.norm(query)
    monkeypatch.setattr(rows, "block_rows", lambda _: 64)
    best = images.search(found, "ramp", world.words | {"ramp": word}, top=100)
    assert best["similarity"].values == pytest.approx(np.sort(cosines)[::-1][:100], abs=1e-5)
    assert best["image"].values[:10].tolist() == found["image"].values[np.argsort(-cosines)[:10]].tolist()
    assert (best["label"].values == found["label"].sel(image=best["image"]).values).all()


@pytest.mark.parametrize(("word", "truth"), [("truck", "truck"), ("Lawn Mower", "lawn_mower")])
def test_any_word_of_the_file_finds_its_images(world, predictions, cli, word, truth):
    found = json.loads(cli("images", "search", predictions, word, "--top", 10, "--format", "json").out)
    assert world.new["label"].sel(image=[row["image"] for row in found]).values.tolist() == [truth] * 10
    assert found[0]["image"] in cli("images", "search", predictions, word).out.splitlines()[1]


def test_a_word_without_a_fitting_vector_is_refused(world, predictions):
    with pytest.raises(InputError, match='no vector for "trucks"'):
        images.search(predictions, "trucks")
    with pytest.raises(InputError, match="other word vectors"):
        images.search(predictions, "truck", {name: vector[::-1] for name, vector in world.words.items()})
    with pytest.raises(InputError, match="is empty"):
        images.search(predictions, " ")
    with pytest.raises(InputError, match="only for its classes"):
        images.search(images.predict(world.new, images.fit(world.train, world.words)), "zebra")


@pytest.mark.encoders
def test_a_sentence_encoder_finds_real_images_by_a_word_that_no_class_has(data):
    train, test = (images.ingest(data / "images/cifar10" / f"{part}.npz") for part in ("train", "test"))
    predictions = images.predict(test, images.fit(train, unseen="cat,truck")).compute()
    for word, truth in (("pony", "horse"), ("a boat on the sea", "ship")):
        assert (test["label"].sel(image=images.search(predictions, word)["image"]) == truth).mean() >= 0.8

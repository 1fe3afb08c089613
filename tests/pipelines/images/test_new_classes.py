"""Unknown images, refinement, discovery, and adding classes to a model."""

from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import xarray as xr

import firstsight
from firstsight import InputError, ZeroShotClassifier, images
from firstsight.kernels.images.rings import ring_sums
from firstsight.pipelines.images import samples
from firstsight.pipelines.images.predict.refine import _clarity

NAMES = np.array([f"kind {number}" for number in range(24)] + ["otter", "tractor", "alien", "ghost"])
SEEN, UNSEEN = NAMES[:24].tolist(), ["otter", "tractor"]


@pytest.fixture(scope="module")
def zoo():
    """Names foretell part of each class's looks, and nothing of the alien's and the ghost's."""
    random = np.random.default_rng(3)
    vectors = random.normal(size=(len(NAMES), 5))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    means = vectors @ random.normal(size=(5, 48)) + 0.5 * random.normal(size=(len(NAMES), 48))
    means[-2:] = random.normal(size=(2, 48))

    def draw(seed, each=30, noise=0.8, **counts):
        classes = np.repeat(
            np.arange(len(NAMES)), [counts.get(name, each * (name in SEEN)) for name in NAMES]
        )
        features = means[classes] + noise * np.random.default_rng(seed).normal(size=(len(classes), 48))
        return xr.Dataset(
            {"feature": (("image", "dim"), features.astype(np.float32)), "label": ("image", NAMES[classes])},
            {"image": [f"{name}/{number}" for number, name in enumerate(NAMES[classes])]},
        )

    words, train = dict(zip(NAMES.tolist(), vectors, strict=True)), draw(0, 60)
    named, nameless = images.fit(train, words, unseen=UNSEEN), images.fit(train, words)
    return SimpleNamespace(draw=draw, words=words, train=train, named=named, nameless=nameless)


def share(batch, model, truth, label, **options):
    found = images.predict(batch, model, **options)["label"].values
    return (found[batch["label"].values == truth] == label).mean()


def harmonic_mean(batch, model, **options):
    return float(images.evaluate(images.predict(batch, model, **options).compute())["harmonic_mean"])


def leaders(clusters):
    return [example.partition("/")[0] for example in clusters["example"].values[:, 0]]


def test_an_image_that_fits_no_name_is_unknown_but_still_has_an_unseen_label(zoo):
    batch = zoo.draw(1, otter=50, tractor=50, alien=50, ghost=50)
    found = images.predict(batch, zoo.named).compute()
    strange = np.isin(batch["label"], ["alien", "ghost"])
    assert (found["label"].values[strange] == "unknown").mean() > 0.7
    assert set(found["unseen_label"].values) == set(UNSEEN)
    result = images.evaluate(found)
    assert (result["accuracy"].sel({"class": UNSEEN}) > 0.8).all()
    assert (result["unknown"].sel({"class": UNSEEN}) < 0.1).all()
    forced = images.fit(zoo.train, zoo.words, unseen=UNSEEN, keep_named=1)
    assert "unknown" not in images.predict(batch, forced)["label"].values


def test_confidence_is_how_often_labels_are_right(zoo):
    model = images.fit(zoo.draw(0, 60, noise=2), zoo.words, unseen=UNSEEN)
    found = images.predict(zoo.draw(1, 100, noise=2, otter=100, tractor=100), model).compute()
    right, confidence = (found["label"] == found["true_label"]).values, found["confidence"].values
    for rows in np.array_split(np.argsort(confidence), 4):
        assert confidence[rows].mean() == pytest.approx(right[rows].mean(), abs=0.1)


def test_names_are_found_among_distractors(zoo):
    random = np.random.default_rng(0)
    words = {name: np.r_[vector, 1, np.zeros(20)] for name, vector in zoo.words.items()}
    stray = {f"stray {number}": random.normal(size=26) for number in range(40)}
    model = images.fit(zoo.train, words | stray, unseen=[*UNSEEN, *stray])
    found = images.predict(zoo.draw(1, 0, otter=50, tractor=50), model).compute()
    assert (found["unseen_label"] == found["true_label"]).mean() > 0.9


def test_refinement_helps_whatever_the_order_and_chunks_and_with_a_bounded_sample(zoo, monkeypatch):
    monkeypatch.setattr(samples, "_MAX_IMAGES", 700)
    train, batch = zoo.draw(0, 60, noise=2), zoo.draw(1, noise=2, otter=90, tractor=90)
    model = images.fit(train, zoo.words, unseen=UNSEEN)
    plain, refined = (harmonic_mean(batch, model, novel_share=0.5, refine=one) for one in (False, True))
    assert refined > plain
    options = {"refine": True, "novel_share": 0.2}
    whole = images.predict(batch, model, **options).compute()
    other = images.predict(batch.isel(image=slice(None, None, -1)).chunk(image=77), model, **options)
    xr.testing.assert_allclose(other.compute().sel(image=whole["image"]), whole, atol=1e-4)

    classifier = ZeroShotClassifier(zoo.words, UNSEEN, **options)
    classifier.fit(train["feature"].values, train["label"].values)
    for rows in (batch["feature"].values, da.from_array(batch["feature"].values, 200)):
        assert np.asarray(classifier.predict(rows)).tolist() == whole["label"].values.tolist()


@pytest.mark.parametrize(
    "counts", [{}, {"otter": 150}, {"otter": 150, "tractor": 8}, {"otter": 3, "tractor": 3}]
)
def test_refinement_does_no_harm_when_classes_are_absent_uneven_or_rare(zoo, counts):
    batch = zoo.draw(2, **counts)
    plain, refined = (
        images.evaluate(images.predict(batch, zoo.named, refine=refine).compute()) for refine in (False, True)
    )
    assert refined["seen_accuracy"] > plain["seen_accuracy"] - 0.02
    if counts:
        assert refined["unseen_accuracy"] >= plain["unseen_accuracy"] - 0.05
    else:  # There is no unseen accuracy, and the harm would be false flags.
        assert refined["flagged"].mean() < plain["flagged"].mean() + 0.02


def test_names_that_say_nothing_of_how_two_groups_differ_are_not_decided_by_the_groups():
    found = np.array([[1.0, 0, 0], [-1, 0, 0]])
    assert _clarity(found, np.array([[0, 0.6, 0.8], [0, -0.6, 0.8]]))[0, 1] == 0
    assert _clarity(found, np.array([[0.6, 0, 0.8], [-0.6, 0, 0.8]]))[0, 1] > 0.999


def test_refined_predictions_follow_a_growing_batch_and_keep_the_asked_share(zoo, tmp_path):
    model = images.fit(zoo.train, zoo.words, unseen=UNSEEN, keep_seen=0.8)
    for count in (40, 80):
        found = images.predict(zoo.draw(1, otter=count), model, tmp_path / "out", refine=True)
    assert (~found["is_novel"].values[:-80]).mean() == pytest.approx(0.8, abs=0.08)
    np.testing.assert_array_equal(found["is_novel"], found["novelty"] > found["threshold"])


def test_discovery_ranks_new_classes_by_excess_and_describes_them(zoo, tmp_path):
    batch = zoo.draw(1, otter=80, alien=30)
    found = images.discover(batch, zoo.nameless, tmp_path / "out", zoo.words)
    assert leaders(found) == ["otter", "alien"]
    assert found["size"].values == pytest.approx([80, 30], rel=0.15)
    assert found["word"].values[0, 0] == "otter"
    assert not set(found["word"].values.ravel()) & set(SEEN)
    members = found["image"].values[found["image_cluster"].values == 1]
    np.testing.assert_allclose(
        found["centroid"][0], batch["feature"].sel(image=members).mean("image"), atol=1e-5
    )
    assert firstsight.show(tmp_path / "out", top=1)["words"].str.startswith("otter").tolist() == [True]
    assert images.cluster_summary(xr.open_zarr(tmp_path / "out")).startswith("Found 2 new groups among 830")

    (tmp_path / "list.txt").write_bytes("\ufeffTractor\r\n\r\notter \r\nnonsense\r\n".encode())
    shuffled = batch.isel(image=slice(None, None, -1)).chunk(image=99)
    other = images.discover(shuffled, zoo.nameless, words=zoo.words, vocabulary=tmp_path / "list.txt", top=1)
    assert other["word"].values.tolist() == [["otter", "Tractor"]]
    assert other["image"].values.tolist() == members.tolist()


def test_a_sampled_batch_is_counted_whole(zoo, monkeypatch):
    monkeypatch.setattr(samples, "_MAX_IMAGES", 800)
    found = images.discover(zoo.draw(1, 200, alien=500), zoo.nameless)
    assert found["size"].values == pytest.approx([500], rel=0.1)


@pytest.mark.parametrize(
    "make",
    [
        lambda zoo: zoo.draw(1),
        lambda zoo: zoo.draw(1, 2, **{"kind 3": 400}),
        lambda zoo: zoo.draw(1).isel(image=[0]),
        lambda zoo: zoo.draw(1).isel(image=[*range(700), *[5] * 100]).assign_coords(image=np.arange(800)),
        lambda zoo: zoo.train,
    ],
    ids=["fresh", "mostly one class", "one image", "copies", "the training set"],
)
def test_a_batch_with_nothing_new_reports_nothing(zoo, make):
    assert images.cluster_summary(images.discover(make(zoo), zoo.nameless)).startswith("Found nothing new")


def test_a_class_that_is_added_in_any_way_is_labelled_and_not_reported_again(zoo, tmp_path):
    batch, later = (zoo.draw(seed, otter=60, alien=40) for seed in (1, 2))
    clusters = images.discover(batch, zoo.nameless)
    few = zoo.draw(3, 0, otter=4)
    for at, way in enumerate(
        [{"clusters": clusters, "name": "1=otter"}, {"examples": few}, {"unseen": "otter"}]
    ):
        images.extend(zoo.nameless, tmp_path / str(at), zoo.words, **way)
        assert share(later, tmp_path / str(at), "otter", "otter") > 0.8
        assert share(later, tmp_path / str(at), "kind 1", "kind 1") > 0.7
        assert leaders(images.discover(later, tmp_path / str(at))) == ["alien"]


def test_examples_turn_an_unseen_name_into_a_seen_class_and_give_a_seen_one_a_second_look(zoo):
    few = zoo.draw(3, 0, otter=10, alien=10).assign(label=("image", ["Otter"] * 10 + ["Kind_2"] * 10))
    model, later = images.extend(zoo.named, examples=few), zoo.draw(2, otter=40, tractor=40, alien=40)
    assert model["seen_class"].values.tolist() == [*sorted(SEEN), "otter"]
    assert model["unseen_class"].values.tolist() == ["tractor"]
    for truth, label in (
        ("otter", "otter"),
        ("tractor", "tractor"),
        ("alien", "kind 2"),
        ("kind 2", "kind 2"),
    ):
        assert share(later, model, truth, label) > 0.7
    nearest = images.search(images.predict(later, model), "otter", top=10)["image"].values
    assert sum(image.startswith("otter") for image in nearest) >= 8


def relabelled(batch, names):
    return batch.assign(label=("image", [names.get(name, name) for name in batch["label"].values]))


def test_examples_go_to_their_own_class_where_two_differ_only_in_case(zoo):
    letters = {"kind 0": "A", "kind 1": "a", "alien": "A", "otter": "B", "tractor": "b"}
    model = images.fit(relabelled(zoo.train, letters), text_encoder="none")
    model = images.extend(model, examples=relabelled(zoo.draw(2, 0, alien=9, otter=9, tractor=9), letters))
    batch = zoo.draw(1, 0, alien=20, otter=20, tractor=20)
    found = images.predict(batch, model)["seen_label"].values
    assert found.tolist() == ["B"] * 20 + ["b"] * 20 + ["A"] * 20


def test_a_class_with_a_comma_is_not_taken_for_two_unseen_names(zoo):
    train = relabelled(zoo.train, {"kind 0": "otter, tractor"})
    words = zoo.words | {"otter, tractor": zoo.words["kind 0"]}
    with pytest.raises(InputError, match='write it as "otter tractor"'):
        images.fit(train, words, unseen="otter, tractor")
    model = images.fit(train, words, unseen="otter tractor")
    assert sorted(model["seen_class"].values) == sorted(SEEN[1:])


def test_a_batch_of_one_new_class_alone_is_a_group(zoo):
    assert leaders(images.discover(zoo.draw(1, 0, alien=60), zoo.nameless)) == ["alien"]


def test_a_model_without_vectors_takes_names_later(zoo):
    model = images.extend(images.fit(zoo.train, text_encoder="none"), examples=zoo.draw(3, 0, alien=5))
    model, later = images.extend(model, words=zoo.words, unseen="otter"), zoo.draw(2, otter=40, alien=40)
    assert min(share(later, model, name, name) for name in ("otter", "alien")) > 0.7


def test_what_cannot_be_added_or_refined_is_refused(zoo):
    clusters = images.discover(zoo.draw(1, otter=60), zoo.nameless)
    other_words = {name: vector[::-1] for name, vector in zoo.words.items()}
    for options, message in [
        ({}, "nothing to add"),
        ({"name": "1=otter"}, "go together"),
        ({"clusters": clusters, "name": "otter"}, "as in 1=otter"),
        ({"clusters": clusters, "name": "7=otter"}, "has 1 groups"),
        ({"clusters": clusters, "name": "1=otter,1=seal"}, "two names"),
        ({"unseen": "Kind_1"}, 'already has "kind 1"'),
        ({"unseen": "otter"}, "pass the same --words"),
        ({"unseen": "otter", "words": other_words}, "other word vectors"),
        ({"examples": zoo.train.drop_vars("label")}, "has no labels"),
    ]:
        with pytest.raises(InputError, match=message):
            images.extend(zoo.nameless, **options)
    with pytest.raises(InputError, match="the model has none"):
        images.predict(zoo.train, zoo.nameless, refine=True)
    with pytest.raises(InputError, match="without --method paper"):
        images.discover(zoo.train, images.fit(zoo.train, zoo.words, method="paper", layers=1))


def test_features_from_another_encoder_are_refused(zoo):
    model = images.fit(zoo.train.assign_attrs(encoder="small at 224 pixels #1"), zoo.words)
    other = zoo.train.assign_attrs(encoder="large at 224 pixels #2")
    for step in (images.predict, images.discover, lambda rows, model: images.extend(model, examples=rows)):
        with pytest.raises(InputError, match=r"encoder large .* fitted on small"):
            step(other, model)


def test_a_table_corrects_stored_labels_in_place(zoo, tmp_path):
    table, out = tmp_path / "labels.csv", tmp_path / "model"
    rows = [f"kind 0/{number},{'' if number < 5 else 'seal'}" for number in range(20)]
    for count, names in ((5, SEEN), (20, [*SEEN, "seal"])):
        table.write_text("\n".join(["id,label", *rows[:count]]))
        model = images.fit(zoo.train, out=out, labels=table, text_encoder="none")
        assert model["seen_class"].values.tolist() == sorted(names)
        assert model.attrs["training_images"] == 24 * 60 - 5
    for text, message in (
        ("id,label\nnobody,seal\n", 'corrects "nobody"'),
        ("id\nkind 0/1\n", "which images"),
    ):
        table.write_text(text)
        with pytest.raises(InputError, match=message):
            images.fit(zoo.train, out=out, labels=table, text_encoder="none")


def test_class_numbers_need_descriptions(zoo):
    numbered = zoo.train.assign(label=("image", np.arange(24).repeat(60)))
    with pytest.raises(InputError, match="--descriptions"):
        images.fit(numbered, unseen="otter")
    with pytest.raises(InputError, match="spell them alike"):
        images.fit(numbered, unseen="otter", descriptions={"seal": "a seal"})


@pytest.mark.encoders
def test_without_words_a_sentence_encoder_embeds_names_descriptions_and_the_vocabulary(zoo, tmp_path):
    from firstsight.pipelines.images.encoders.text import embed_texts

    encoder = "sentence-transformers/all-MiniLM-L6-v2"
    (tmp_path / "about.csv").write_text("Class,Description\nKind 0,a river animal\n")
    model = images.fit(zoo.train, text_encoder=encoder, descriptions=tmp_path / "about.csv")
    model = images.extend(model, unseen="tractor")
    assert model.attrs["text_encoder"] == encoder
    found = [model["seen_vector"].values[0], model["unseen_vector"].values[0]]
    np.testing.assert_allclose(found, embed_texts(["a river animal", "tractor"], encoder), atol=1e-5)
    (tmp_path / "list.txt").write_text("boat\nlamp\n")
    clusters = images.discover(zoo.draw(1, alien=40, ghost=40), model, vocabulary=tmp_path / "list.txt")
    assert set(clusters["word"].values[0]) == {"boat", "lamp"}


def test_ring_sums_match_a_naive_count():
    random = np.random.default_rng(0)
    rings, values, points = random.integers(7, size=(4, 50)), random.normal(size=(50, 3)), np.arange(0, 50, 3)
    expected = [[values[points][row[points] == ring].sum(axis=0) for ring in range(5)] for row in rings]
    np.testing.assert_allclose(ring_sums(rings, points, values, 5), expected)


def test_discovery_refinement_and_extension_give_the_same_on_a_cluster_and_s3(
    zoo, tmp_path, save, scheduler, bucket
):
    batch, on = zoo.draw(1, tractor=50, alien=50), {"scheduler": scheduler}
    new, model, groups = (f"{bucket}/{name}.zarr" for name in ("new", "model", "groups"))
    images.ingest(save(tmp_path / "new.npz", batch), new, **on)
    images.fit(zoo.train, zoo.words, model, unseen=UNSEEN)

    found, local = images.discover(new, model, groups, **on), images.discover(batch, zoo.named)
    assert leaders(found) == ["alien"]
    assert found["image"].values.tolist() == local["image"].values.tolist()
    refined = images.predict(new, model, f"{bucket}/predictions.zarr", refine=True, **on)
    expected = images.predict(batch, zoo.named, refine=True)
    assert refined["label"].values.tolist() == expected["label"].values.tolist()
    images.extend(model, f"{bucket}/more.zarr", clusters=groups, name="1=alien", **on)
    assert not images.discover(new, f"{bucket}/more.zarr", groups, **on).sizes["cluster"]

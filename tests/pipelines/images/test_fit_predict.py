"""What the two methods learn, and the stores that hold it."""

import logging

import dask
import numpy as np
import pytest
import xarray as xr

from firstsight import InputError, images
from firstsight.pipelines.images.fit.paper import fit_softmax

METHODS = [
    {},
    {"method": "paper"},
    {"method": "paper", "layers": 1, "gate": "loop"},
    {"method": "paper", "layers": 1, "decision": "bayes"},
]


def predicted(world, train=None, new=None, **options):
    model = images.fit(train or world.train, world.words, **{"unseen": world.unseen} | options)
    return images.predict(new or world.new, model).compute()


def changed(dataset, change):
    return dataset.assign(feature=(("image", "dim"), change(dataset["feature"].values)))


@pytest.mark.parametrize("options", METHODS)
def test_unseen_classes_are_named_and_the_asked_share_of_seen_images_stays_seen(world, options):
    found = predicted(world, keep_seen=0.8, **options)
    truth = world.new["label"].values
    novel = np.isin(truth, world.unseen)
    assert (found["label"].values[novel] == truth[novel]).mean() > 0.85
    assert (found["seen_label"].values[~novel] == truth[~novel]).mean() > 0.98
    assert (~found["is_novel"].values[~novel]).mean() == pytest.approx(0.8, abs=0.08)
    assert set(found["unseen_label"].values) == set(world.unseen)
    np.testing.assert_array_equal(found["is_novel"], found["novelty"] > found["threshold"])
    assert ((found["confidence"] > 0) & (found["confidence"] <= 1)).all()

    vectors = np.array([vector / np.linalg.norm(vector) for vector in world.words.values()])
    nearest = np.array(list(world.words))[(found["embedding"].values @ vectors.T).argmax(axis=1)]
    assert (nearest[~novel] == truth[~novel]).mean() > 0.85


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_with_no_names_novel_images_are_flagged_as_unknown(world, method):
    seen = world.train.isel(image=~np.isin(world.train["label"], world.unseen))
    found = images.predict(world.new, images.fit(seen, method=method)).compute()
    novel = np.isin(world.new["label"], world.unseen)
    assert (found["label"].values[novel] == "unknown").mean() > 0.8
    assert found["is_novel"].values[~novel].mean() < (0.09 if method == "paper" else 0.01)
    assert set(found["unseen_label"].values) == {""}


def test_the_bayesian_confidence_is_the_papers_product_of_probabilities(world):
    model = images.fit(world.train, world.words, unseen=world.unseen, **METHODS[3])
    m = {name: array.values for name, array in model.items()}
    x = (world.new["feature"].values - m["center"]) / m["scale"]
    mapped = x @ m["map_weight"] + m["map_bias"]
    gate = (np.linalg.norm(mapped[:, None] - m["seen_vector"], axis=2) / m["width"]).min(axis=1)
    p_unseen = 1 / (1 + np.exp(m["threshold"] - m["gate_slope"] * gate))
    seen = np.exp(x @ m["softmax_weight"] + m["softmax_bias"])
    unseen = np.exp(
        -np.square(mapped[:, None] - m["unseen_vector"]).sum(2) / (2 * np.square(m["width"]).mean())
    )
    joint = np.hstack(
        [(p / side.sum(axis=1))[:, None] * side for p, side in [(1 - p_unseen, seen), (p_unseen, unseen)]]
    )
    np.testing.assert_allclose(images.predict(world.new, model)["confidence"], joint.max(axis=1), atol=1e-4)


@pytest.mark.parametrize(("count", "images"), [(2, 300), (3, 300), (30, 30)])
def test_the_softmax_minimises_cross_entropy_with_weight_decay(count, images):
    classes, random = np.arange(images) % count, np.random.default_rng(0)
    features = (np.eye(count, 5)[classes] + random.normal(size=(images, 5))).astype(np.float32)
    weight, bias = fit_softmax(features, classes)
    odds = np.exp(features @ weight + bias)
    errors = odds / odds.sum(axis=1, keepdims=True) - np.eye(count)[classes]
    np.testing.assert_allclose(features.T @ errors / images + 0.02 * weight, 0, atol=2e-4)
    np.testing.assert_allclose(errors.mean(axis=0), 0, atol=2e-4)


def test_unseen_and_unlabelled_rows_and_the_order_of_rows_leave_no_trace(world):
    labels = world.train["label"].values
    model = images.fit(world.train, world.words, unseen="Lawn Mower, truck", sample=400)
    spoiled = changed(world.train, lambda x: np.where(np.isin(labels, world.unseen)[:, None], 99, x))
    spoiled["label"] = "image", np.where(labels == "truck", "", labels)
    other = images.fit(
        spoiled.isel(image=slice(None, None, -1)), world.words, unseen="Lawn Mower, truck", sample=400
    )
    xr.testing.assert_identical(model, other)
    assert model.attrs["training_images"] == 400


def test_an_unseen_name_does_not_withhold_a_class_that_differs_only_in_case(world):
    letters = {"seen a": "a", "truck": "A"}
    labels = [letters.get(name, name) for name in world.train["label"].values]
    words = {letters.get(name, name): vector for name, vector in world.words.items()}
    model = images.fit(world.train.assign(label=("image", labels)), words, unseen="A", sample=400)
    assert "a" in model["seen_class"]
    assert model["unseen_class"].values.tolist() == ["A"]


@pytest.mark.parametrize("options", METHODS[::2])
@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.astype(np.float64) + 1e9,
        lambda x: x * np.float32(1e-25),
        lambda x: x * np.float32(1e25),
        lambda x: np.hstack([x, x, np.zeros_like(x)]),
        lambda x: np.where(np.arange(len(x))[:, None] % 100, x * 1000, 0).astype(np.float16),
    ],
    ids=["offset", "tiny", "huge", "singular", "float16 with zero rows"],
)
def test_awkward_features_are_learned_all_the_same(world, change, options):
    found = predicted(world, changed(world.train, change), changed(world.new, change), **options)
    assert np.isfinite(found["novelty"]).all()
    assert (found["label"] == world.new["label"]).mean() > 0.65


@pytest.mark.parametrize("options", METHODS)
def test_tiny_classes_of_identical_rows_are_recognised(world, options):
    _, first = np.unique(world.train["label"], return_index=True)
    few = world.train.isel(image=first[[1, 1, 1, 2, 2, 3]]).assign_coords(image=list("abcdef"))
    found = predicted(world, few, few, **options)
    assert found["seen_label"].values.tolist() == few["label"].values.tolist()
    assert np.isfinite(found[["novelty", "confidence"]].to_array()).all()


def test_labels_that_differ_only_in_spelling_are_pointed_out(world, caplog):
    labels = world.train["label"].values.copy()
    labels[np.flatnonzero(labels == "truck")[:5]] = "Truck"
    model = images.fit(world.train.assign(label=("image", labels)))
    assert {"Truck", "truck"} <= set(model["seen_class"].values)
    assert '"Truck", "truck" differ only in spelling' in caplog.text


def test_labels_do_not_depend_on_chunks_or_company_and_stay_lazy(world):
    model = images.fit(world.train, world.words, unseen=world.unseen)
    whole = images.predict(world.new, model).compute()
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = images.predict(world.new.chunk(image=77, dim=5), model)
    xr.testing.assert_equal(lazy.compute(), whole)
    alone, among = (
        images.predict(rows, model, novel_share=0.2).compute()
        for rows in (world.new.isel(image=[7]), world.new)
    )
    xr.testing.assert_allclose(alone, among.isel(image=[7]), atol=1e-5)


def test_predict_updates_only_the_blocks_of_new_dumps(world, save, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "firstsight")
    features, model, out = (tmp_path / name for name in ("features", "model", "out"))
    many = world.new.isel(image=np.arange(17_000) % 1200).assign_coords(image=np.arange(17_000).astype(str))
    fitted = images.fit(world.train, world.words, model, unseen=world.unseen)
    for name, rows in (("a", slice(16_500)), ("b", slice(16_500, None))):
        images.ingest(save(tmp_path / f"{name}.npz", many.isel(image=rows)), features)
        images.predict(features, model, out)
    assert "out: computed 1 of 2 blocks" in caplog.text
    stored = xr.open_zarr(out).compute()
    expected = images.predict(many.assign(batch=stored["batch"]), fitted).compute()
    xr.testing.assert_allclose(stored, expected, atol=1e-4)
    assert stored["batch"].values[[0, -1]].tolist() == ["a.npz", "b.npz"]
    with pytest.raises(InputError, match="--overwrite"):
        images.predict(features, images.fit(world.train), out)


def test_the_steps_run_on_a_cluster_from_s3_to_s3(world, bucket, scheduler, save, tmp_path):
    import s3fs

    s3fs.S3FileSystem().put_file(str(save(tmp_path / "a.npz", world.train)), f"{bucket}/dumps/a.npz")
    images.ingest(f"{bucket}/dumps", f"{bucket}/f", scheduler=scheduler)
    images.fit(f"{bucket}/f", world.words, f"{bucket}/m", unseen=world.unseen, scheduler=scheduler)
    found = images.predict(f"{bucket}/f", f"{bucket}/m", f"{bucket}/p", scheduler=scheduler)
    expected = predicted(world, new=world.train)
    assert found["label"].values.tolist() == expected["label"].values.tolist()
    xr.testing.assert_allclose(
        images.evaluate(f"{bucket}/p", scheduler=scheduler), images.evaluate(expected), atol=1e-5
    )


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda d: d, {"unseen": "truck", "text_encoder": "none"}, "need vectors for the names"),
        (lambda d: d, {"words": {}, "unseen": "truck,Truck"}, "more than once"),
        (lambda d: d, {"gate": "loop"}, "--gate applies only to --method paper"),
        (lambda d: d, {"keep_seen": 95}, "--keep-seen 95"),
        (lambda d: d, {"sample": 20}, "give at least 24"),
        (lambda d: d.drop_vars("label"), {}, "has no labels"),
        (lambda d: d.isel(image=[0]), {}, "only one class"),
        (lambda d: d.assign(label=("image", d["image"].values)), {}, "one image of each class"),
        (lambda d: changed(d, np.ones_like), {}, "every training image has the same features"),
        (lambda d: d.assign(feature=d["feature"].where(d["image"] != "a3")), {}, 'NaN.* image "a3"'),
    ],
)
def test_what_cannot_be_learned_is_refused(world, tmp_path, change, options, message):
    with pytest.raises(InputError, match=message):
        images.fit(change(world.train), out=tmp_path / "model", **options)
    assert not (tmp_path / "model").exists()


def test_predict_refuses_other_dimensions_bad_rows_and_the_wrong_store(world, tmp_path):
    model = images.fit(world.train)
    with pytest.raises(InputError, match=r"have 5 features.* fitted on 24"):
        images.predict(world.new.isel(dim=slice(5)), model)
    with pytest.raises(InputError, match='image "b3"'):
        images.predict(world.new.where(world.new["image"] != "b3"), model, tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="holds image model, not features"):
        images.predict(model, model)

"""`ZeroShotClassifier` among scikit-learn's tools."""

import pickle

import dask.array as da
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from firstsight import InputError, ZeroShotClassifier, images


def arrays(dataset):
    return dataset["feature"].values, dataset["label"].values


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_it_gives_the_pipelines_results(world, method):
    share = {"novel_share": 0.3} if method == "auto" else {}
    classifier = ZeroShotClassifier(world.words, world.unseen, method, **share).fit(*arrays(world.train))
    model = images.fit(world.train, world.words, unseen=world.unseen, method=method)
    expected, features = images.predict(world.new, model, **share).compute(), world.new["feature"].values
    assert classifier.predict(features).tolist() == expected["label"].values.tolist()
    assert classifier.predict_unseen(features).tolist() == expected["unseen_label"].values.tolist()
    np.testing.assert_array_equal(classifier.novelty(features), expected["novelty"])
    probabilities = classifier.predict_proba(features)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-5)
    likeliest, labels = classifier.classes_[probabilities.argmax(axis=1)], expected["label"].values
    assert likeliest[labels != "unknown"].tolist() == labels[labels != "unknown"].tolist()
    np.testing.assert_allclose(classifier.confidence(features), expected["confidence"], rtol=1e-6)


def test_it_works_in_a_pipeline_after_clone_and_pickle(world):
    pipeline = clone(make_pipeline(StandardScaler(), ZeroShotClassifier(world.words, world.unseen)))
    restored = pickle.loads(pickle.dumps(pipeline.fit(*arrays(world.train))))
    assert restored.score(*arrays(world.new)) > 0.9


def test_numbers_as_labels_come_back_as_numbers(world):
    number = {name: 3 * at for at, name in enumerate(world.words)}
    vectors = {number[name]: vector for name, vector in world.words.items()}
    (features, labels), (new, truth) = arrays(world.train), arrays(world.new)
    classifier = ZeroShotClassifier(vectors, [30, 33]).fit(features, [number[name] for name in labels])
    assert classifier.score(new, [number[name] for name in truth]) > 0.9


def test_dask_and_xarray_are_answered_in_kind(world):
    features, labels = arrays(world.train)
    classifier = ZeroShotClassifier(world.words, world.unseen).fit(da.from_array(features, 100), labels)
    expected = (
        ZeroShotClassifier(world.words, world.unseen).fit(features, labels).predict(arrays(world.new)[0])
    )
    lazy = classifier.predict(world.new["feature"].chunk(image=500))
    assert isinstance(lazy.data, da.Array)
    assert lazy.to_series().to_dict() == dict(zip(world.new["image"].values, expected, strict=True))
    assert classifier.embed(world.new["feature"].chunk(image=500)).compute().sizes == {
        "image": 1200,
        "semantic": 6,
    }


def test_with_no_names_it_says_unknown_and_cannot_name(world):
    features, labels = arrays(world.train)
    classifier = ZeroShotClassifier().fit(features, np.where(labels == "truck", None, labels))
    assert set(classifier.predict(features[labels == "truck"])) == {"unknown"}
    with pytest.raises(InputError, match="no names to choose from"):
        classifier.predict_unseen(features)


def test_unknown_is_no_class_of_those_labelled_minus_one_and_one():
    features = np.random.default_rng(0).normal(size=(3, 50, 8)) * 0.1 + 3 * np.eye(3, 8)[:, None]
    classifier = ZeroShotClassifier().fit(np.vstack(features[:2]), np.repeat([-1, 1], 50))
    assert classifier.classes_.tolist() == [-1, 1]
    assert set(classifier.predict(features[2])) == {-2}


def test_it_passes_scikit_learns_checks():
    results = check_estimator(ZeroShotClassifier(), on_skip=None, on_fail=None)
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []

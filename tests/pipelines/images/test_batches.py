"""What keeps the defaults right on real collections: rare novelty, drift, bursts and few images."""

import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score

from firstsight import InputError, ZeroShotClassifier, images
from firstsight.pipelines.images.predict import survey

NAMES = np.array([f"kind {number}" for number in range(20)] + ["otter", "tractor"])
SEEN, UNSEEN = NAMES[:20], ["otter", "tractor"]
VECTORS = np.random.default_rng(3).normal(size=(22, 5))
MEANS = VECTORS @ np.random.default_rng(4).normal(size=(5, 48)) / 2
MEANS += 0.7 * np.random.default_rng(5).normal(size=MEANS.shape)
WORDS = dict(zip(NAMES.tolist(), VECTORS, strict=True))


def dataset(features, labels, prefix=""):
    return xr.Dataset(
        {"feature": (("image", "dim"), np.float32(features)), "label": ("image", labels)},
        {"image": [f"{prefix}{name}/{row}" for row, name in enumerate(labels)]},
    )


def draw(seed, each=40, novel=0, noise=1.3, means=MEANS):
    classes = np.repeat(np.arange(22), [each] * 20 + [novel] * 2)
    scatter = noise * np.random.default_rng(seed).normal(size=(len(classes), 48))
    return dataset(means[classes] + scatter, NAMES[classes], f"{seed}/")


def predicted(batch, model, **options):
    return images.predict(batch, model, **options).compute()


@pytest.fixture(scope="module")
def model():
    return images.fit(draw(0), WORDS, unseen=UNSEEN)


def test_each_batch_gets_a_threshold_from_its_own_share_of_novel_images(model):
    rare, common = draw(1, novel=8), draw(2, novel=300)
    both = xr.concat([rare.assign(batch="rare"), common.assign(batch="common")], "image", data_vars="all")
    found = predicted(both, model)
    np.testing.assert_array_equal(found["is_novel"], found["novelty"] > found["threshold"])
    for batch in (rare, common):
        own, is_novel = found.sel(image=batch["image"]), np.isin(batch["label"], UNSEEN)
        np.testing.assert_allclose(own["novel_share"], is_novel.mean(), atol=0.05)
        np.testing.assert_allclose(own["threshold"], predicted(batch, model)["threshold"], atol=1e-5)
        as_seen, as_novel = (
            own[name].values == batch["label"].values for name in ("seen_label", "unseen_label")
        )
        novelty, as_novel = own["novelty"].values, as_novel & own["fits_name"].values
        best = max(np.where(novelty > cut, as_novel, as_seen).mean() for cut in novelty)
        assert (own["label"].values == batch["label"].values).mean() > best - 0.02


def test_a_sample_of_a_large_batch_gives_its_share_whatever_the_order_and_chunks(
    model, monkeypatch, tmp_path
):
    batch = draw(1, each=150, novel=500)
    whole = predicted(batch, model)["novel_share"].values[0]
    monkeypatch.setattr(survey, "_SAMPLE", 1000)
    lazy = predicted(batch.isel(image=slice(None, None, -1)).chunk(image=1333), model)["novel_share"]
    stored = images.predict(batch, model, tmp_path / "out")["novel_share"]
    assert set(lazy.values) == set(stored.values) != {whole}
    assert lazy.values[0] == pytest.approx(whole, abs=0.04)


def test_a_given_share_moves_the_flags_with_no_refit_and_keep_seen_wins_over_it(model):
    batch, fixed = draw(1, novel=40), images.fit(draw(0), WORDS, unseen=UNSEEN, keep_seen=0.8)
    few, many = (predicted(batch, model, novel_share=share) for share in (0.01, 0.5))
    assert few["is_novel"].sum() < 0.7 * many["is_novel"].sum()
    assert (few["confidence"] < many["confidence"])[few["is_novel"].values].all()
    few, many = (predicted(batch, fixed, novel_share=share) for share in (0.01, 0.5))
    np.testing.assert_array_equal(few["is_novel"], many["is_novel"])
    with pytest.raises(InputError, match="give a share from 0 to 1"):
        images.predict(batch, model, novel_share="2%%")


def test_a_very_small_batch_leans_on_the_default_share(model):
    assert predicted(draw(1, each=0, novel=1), model)["novel_share"].max() < 0.15


def test_a_batch_that_has_drifted_is_named_and_not_flagged(model):
    usual, drifted = (predicted(draw(1, noise=noise), model) for noise in (1.3, 1.8))
    assert (usual["drift"].max(), drifted["drift"].min() > 0.5) == (0, True)
    fixed = images.fit(draw(0), WORDS, keep_seen=0.95)
    found = predicted(draw(1, noise=1.8), fixed)
    assert found["is_novel"].mean() < 0.5 * (found["novelty"] > float(fixed["threshold"])).mean()
    assert "has drifted" in images.prediction_summary(drifted)


@pytest.mark.parametrize(("jitter", "is_named"), [(0.15, False), (1.0, True)])
def test_bursts_stay_in_one_fold_so_known_images_are_not_flagged(jitter, is_named):
    scenes = draw(0, each=12, noise=(1.3**2 - jitter**2) ** 0.5)
    rows = np.repeat(np.arange(240), 5)
    features = scenes["feature"].values[rows] + jitter * np.random.default_rng(9).normal(size=(1200, 48))
    train = dataset(features, scenes["label"].values[rows])
    fitted = images.fit(
        train.assign(group=("image", rows.astype(str))) if is_named else train, WORDS, keep_seen=0.9
    )
    flagged = (predicted(draw(1), fitted)["novelty"] > float(fitted["threshold"])).mean()
    assert flagged == pytest.approx(0.1, abs=0.07)


@pytest.mark.parametrize("seed", range(3))
def test_with_few_images_and_unseen_names_far_images_are_still_flagged(seed):
    random, classes = np.random.default_rng(seed), np.repeat(np.arange(4), 6)
    means = 2.5 * random.normal(size=(5, 40))
    train = dataset(means[classes] + random.normal(size=(24, 40)), NAMES[classes])
    far = dataset(means[4] + random.normal(size=(20, 40)), np.full(20, ""))
    assert predicted(far, images.fit(train, WORDS, unseen=UNSEEN))["is_novel"].all()


def test_seen_labels_match_a_logistic_regression_where_class_means_mislead():
    def two_looks(seed):
        """Each class has a rare second look, far from its mean."""
        parts = draw(seed, each=48, noise=0.8), draw(seed + 1, each=12, noise=0.8, means=np.roll(MEANS, 7, 1))
        return xr.concat(parts, "image")

    train, test = two_looks(0), two_looks(2)
    peer = LogisticRegression(max_iter=500).fit(train["feature"], train["label"])
    found = predicted(test, images.fit(train, WORDS))["seen_label"].values
    assert (found == test["label"].values).mean() > peer.score(test["feature"], test["label"]) - 0.005


def test_features_in_the_names_own_space_are_named_as_well_as_by_their_cosines():
    words = dict(zip(NAMES.tolist(), means := np.random.default_rng(0).normal(size=(22, 48)), strict=True))
    fitted = images.fit(draw(0, noise=1.8, means=means), words, unseen=UNSEEN)
    # The seen classes tell nothing of these two, so only the cosines can name them.
    batch = draw(1, each=0, novel=100, noise=1.8, means=means)
    cosines = batch["feature"].values @ (means[20:] / np.linalg.norm(means[20:], axis=1, keepdims=True)).T
    alone = (np.array(UNSEEN)[cosines.argmax(axis=1)] == batch["label"].values).mean()
    assert (predicted(batch, fitted)["unseen_label"].values == batch["label"].values).mean() > alone - 0.01


def test_a_group_keeps_its_id_while_its_rank_and_members_change(tmp_path):
    def ids(batch):
        found = images.discover(batch, fitted, tmp_path / "groups")
        leaders = [example.split("/")[1] for example in found["example"].values[:, 0]]
        return dict(zip(leaders, found["cluster_id"].values, strict=True))

    def week(seed, otters, tractors):
        batch = draw(seed, novel=90, noise=0.8)
        return batch.isel(image=np.r_[: 800 + otters, 890 : 890 + tractors])

    fitted = images.fit(draw(0, noise=0.8), WORDS)
    first, without_otters, third = ids(week(1, 90, 40)), ids(week(2, 0, 40)), ids(week(3, 40, 90))
    assert (list(first), list(third)) == (UNSEEN, UNSEEN[::-1])
    assert (third, without_otters) == (first, {"tractor": first["tractor"]})


def test_a_known_class_that_looks_different_is_told_from_a_new_one():
    fitted, moved = images.fit(draw(0, noise=0.8), WORDS), MEANS.copy()
    moved[0] += 0.9 * np.random.default_rng(1).normal(size=48)
    found = images.discover(draw(1, novel=40, noise=0.8, means=moved), fitted)
    leaders = [example.split("/")[1] for example in found["example"].values[:, 0]]
    groups = found[["known_probability", "nearest_class"]].to_dataframe().set_axis(leaders)
    assert groups.loc["kind 0", "nearest_class"] == "kind 0"
    assert groups.loc[UNSEEN, "known_probability"].max() + 0.2 < groups.loc["kind 0", "known_probability"]


@pytest.mark.parametrize("scoring", ["accuracy", "f1_macro", "neg_log_loss", "roc_auc_ovr"])
def test_the_estimator_works_with_scikit_learns_scorers(scoring):
    train = draw(0, each=10, noise=0.5).isel(image=slice(50))
    scores = cross_val_score(
        ZeroShotClassifier(),
        train["feature"].values,
        train["label"].values,
        scoring=scoring,
        cv=2,
        error_score="raise",
    )
    assert (scores > (-0.5 if scoring == "neg_log_loss" else 0.7)).all()

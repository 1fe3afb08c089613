"""The figures of `evaluate`, on predictions small enough to work out by hand."""

import json

import numpy as np
import pytest
import xarray as xr
from sklearn.metrics import roc_auc_score

from firstsight import InputError, images

ROWS = [  # true label, seen_label, unseen_label, novelty
    ("dog", "dog", "cat", 1),
    ("dog", "dog", "cat", 2),
    ("dog", "ship", "cat", 2),
    ("dog", "dog", "cat", 6),
    ("ship", "ship", "fire truck", 3),
    ("cat", "dog", "cat", 3),
    ("cat", "dog", "cat", 7),
    ("Fire_Truck", "ship", "fire truck", 8),
    ("Fire_Truck", "ship", "cat", 9),
    ("frog", "dog", "cat", 5),
    ("", "dog", "cat", 0),
]


def predictions(rows=ROWS, unseen=("cat", "fire truck")):
    truth, seen_label, unseen_label, novelty = map(np.array, zip(*rows, strict=True))
    columns = {
        "true_label": truth,
        "seen_label": seen_label,
        "unseen_label": unseen_label,
        "novelty": novelty,
    }
    columns |= {"is_novel": novelty > 4, "label": np.where(novelty > 4, unseen_label, seen_label)}
    return xr.Dataset(
        {name: ("image", values) for name, values in columns.items()} | {"threshold": 4},
        {"image": range(len(rows)), "seen_class": ["dog", "ship"], "unseen_class": list(unseen)},
    )


def test_accuracies_are_means_over_classes():
    result = images.evaluate(predictions())
    assert result["accuracy"].to_series().to_dict() == {
        "cat": 0.5,
        "dog": 0.5,
        "fire truck": 0.5,
        "frog": 1,
        "ship": 1,
    }
    assert result["seen_accuracy"] == 0.75
    assert result["unseen_accuracy"] == 0.5
    assert result["harmonic_mean"] == pytest.approx(0.6)
    assert result["zero_shot_accuracy"] == 0.75


def test_the_curve_and_the_auroc_treat_ties_fairly():
    result = images.evaluate(predictions())
    assert result["curve_seen"].values.tolist() == [0, 0.125, 0.25, 0.75, 0.75, 0.875, 0.875, 0.875, 0.875]
    assert result["curve_unseen"].values.tolist() == [0.75, 0.75, 0.75, 0.5, 0.5, 0.5, 0.25, 0, 0]
    assert result["curve_area"] == pytest.approx(0.25 * 0.75 + 0.5 * 0.625 + 0.125 * 0.5)
    assert result["auroc"] == pytest.approx(roc_auc_score([0] * 5 + [1] * 5, [row[3] for row in ROWS[:-1]]))


def test_with_no_names_an_unseen_image_is_right_when_flagged():
    result = images.evaluate(predictions([(a, b, "", d) for a, b, _, d in ROWS], unseen=()))
    assert result["unseen_accuracy"] == pytest.approx((0.5 + 1 + 1) / 3)
    assert np.isnan(result["zero_shot_accuracy"])


def test_figures_that_need_unseen_images_are_absent_without_them():
    result = images.evaluate(predictions(ROWS[:5]))
    figures = json.loads(images.evaluation_json(result))
    assert (figures["seen_accuracy"], figures["auroc"], figures["harmonic_mean"]) == (0.75, None, None)
    assert "Novelty AUROC - " in " ".join(images.evaluation_table(result).split())


def test_predictions_without_true_labels_are_refused():
    for unlabelled in (predictions().drop_vars("true_label"), predictions(ROWS[-1:])):
        with pytest.raises(InputError, match="has no true labels"):
            images.evaluate(unlabelled)

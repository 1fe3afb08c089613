"""`ZeroShotClassifier`."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    assert_all_finite,
    check_array,
    check_consistent_length,
    column_or_1d,
    validate_data,
)

from firstsight.estimators.rows import FLOATS, is_dask_array, learn_axes, map_rows
from firstsight.pipelines.images.fit.training import TrainingSet, train
from firstsight.pipelines.images.model.model import UNKNOWN
from firstsight.pipelines.images.model.profile import BatchEstimate
from firstsight.pipelines.images.predict.refine import check_refinable, refine
from firstsight.pipelines.images.samples import content_hashes, sample_rows
from firstsight.pipelines.images.settings import Descriptions, ImageFitSettings, NovelShare, PredictSettings
from firstsight.storage.errors import InputError
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.axes import Axes
from firstsight.storage.matrices.class_names import as_text

_DEFAULTS = ImageFitSettings()


class ZeroShotClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Classifies images of the classes that it was fitted on, and of others that it knows only by name.

    Args:
        word_vectors: A file of word vectors or attributes, or a mapping from label to vector.
            Without it, a sentence encoder embeds the labels.
        unseen: The classes to know by name. `fit` leaves out their rows, and those with no label.
            A novel image that fits none of them is labelled ``"unknown"``, or -1 among numbers.
            Where -1 is a class, the number is one less than the least label.
        novel_share: The share of novel images to expect, which sets the threshold and the confidence. Each
            row is judged alone, so ``"auto"`` is the default share, 0.05. `keep_seen` wins over it.
        refine: Adapt the unseen classes to the images of each call, which then should be a whole batch.

    The other arguments are the options of `firstsight images fit`.

    Attributes:
        classes_: The seen and unseen classes, sorted. The label for an unknown image is not among them.
        unknown_label_: That label.
        model_: What `firstsight images fit` would store; see its ``to_dataset``.
    """

    axes_: Axes

    def __init__(
        self,
        word_vectors: Words | None = None,
        unseen: Sequence[Any] = (),
        method: str = _DEFAULTS.method,
        *,
        keep_seen: float | None = _DEFAULTS.keep_seen,
        keep_named: float = _DEFAULTS.keep_named,
        novel_share: NovelShare = "auto",
        refine: bool = False,
        text_encoder: str = _DEFAULTS.text_encoder,
        descriptions: Descriptions = None,
        sample: int = _DEFAULTS.sample,
        layers: int = _DEFAULTS.layers,
        gate: str = _DEFAULTS.gate,
        decision: str = _DEFAULTS.decision,
    ) -> None:
        self.word_vectors, self.unseen, self.method = word_vectors, unseen, method
        self.keep_seen, self.keep_named, self.refine, self.sample = keep_seen, keep_named, refine, sample
        self.text_encoder, self.descriptions, self.novel_share = text_encoder, descriptions, novel_share
        self.layers, self.gate, self.decision = layers, gate, decision

    def fit(self, X: Any, y: Any) -> Self:
        """Of a Dask array, only the sampled rows are held in memory."""
        options = {
            name: getattr(self, name) for name in self.get_params() if name in ImageFitSettings.model_fields
        }
        if self.text_encoder == _DEFAULTS.text_encoder and not (len(self.unseen) or self.descriptions):
            options["text_encoder"] = "none"  # no label depends on the vectors
        unseen = None if isinstance(self.unseen, str) else np.array(list(self.unseen))
        settings = ImageFitSettings.parse(
            options | ({} if unseen is None else {"unseen": as_text(unseen, "unseen").tolist()})
        )
        X, y = learn_axes(self, X, y)
        X = X.data if isinstance(X, xr.DataArray) else X
        if not is_dask_array(X):
            X = validate_data(self, X, dtype=FLOATS, ensure_min_samples=2)
        if y is None:
            raise InputError("fit requires y to be passed, but the target y is None")
        y = column_or_1d(y, warn=True)
        check_consistent_length(X, y)
        assert_all_finite(known := y[~pd.isna(y)], input_name="y")
        check_classification_targets(known)

        labels = as_text(y, "y")
        chosen = TrainingSet.choose(np.arange(len(y)), labels, self.word_vectors, settings, "y")
        rows = X[chosen.rows]
        if is_dask_array(X):
            rows = validate_data(self, rows.compute(), dtype=FLOATS)
        self.model_ = train(rows, None, chosen, settings)
        self._batch()
        if self.refine:
            check_refinable(self.model_)

        seen = np.array(y[chosen.rows[np.unique(chosen.classes, return_index=True)[1]]].tolist())
        if not settings.unseen:
            unseen = seen[:0]
        elif unseen is None:
            unseen = np.array(settings.unseen)
        if (seen.dtype.kind == "U") != (unseen.dtype.kind == "U"):
            raise InputError(f"y has labels such as {seen[0]!r}, and unseen {unseen[0]!r}: give both as text")
        labels = np.concatenate([seen, unseen])
        self.classes_, self.unknown_label_ = np.unique(labels), _unknown_label(labels)
        self.labels_ = np.append(labels, self.unknown_label_)  # by the model's class numbers
        return self

    def predict(self, X: Any) -> Any:
        """The label of each image: seen, unseen or unknown."""
        return map_rows(self._for_batch(X), partial(_labels, "label"), X)

    def predict_unseen(self, X: Any) -> Any:
        """The likeliest of the unseen names, for images that are known to be novel."""
        if not len(self.unseen):
            raise InputError("predict_unseen has no names to choose from: set `unseen`, and fit again")
        return map_rows(self._for_batch(X), partial(_labels, "unseen_label"), X)

    def predict_proba(self, X: Any) -> Any:
        """Shape (image, class), in the order of `classes_`, given that the image is of one of them.

        The likeliest is the label, unless that is unknown. `confidence` is calibrated, and these are not.
        """
        return map_rows(self._for_batch(X), _probabilities, X, "class")

    def confidence(self, X: Any) -> Any:
        """The probability that `predict` is right."""
        return map_rows(self._for_batch(X), partial(_variable, "confidence"), X)

    def novelty(self, X: Any) -> Any:
        """Higher is more novel. By default, an image is flagged above ``model_.threshold``."""
        return map_rows(self._for_batch(X), partial(_variable, "novelty"), X)

    def embed(self, X: Any) -> Any:
        """Shape (image, semantic): each image among the unit vectors of the class names."""
        return map_rows(self, partial(_variable, "embedding"), X, "semantic")

    def _batch(self) -> BatchEstimate:
        """It is read at each call, so that `novel_share` can change with no new fit."""
        return self.model_.given_share(PredictSettings.parse({"novel_share": self.novel_share}).novel_share)

    def _for_batch(self, X: Any) -> Self:
        """This estimator, or with `refine` a copy adapted to X. Of a Dask array, only a sample is loaded."""
        if not self.refine:
            return self
        hashes = np.asarray(map_rows(self, lambda _, rows: content_hashes(rows), X))
        X = self.axes_.arrange(X).data if isinstance(X, xr.DataArray) else X
        rows = sample_rows(hashes, len(self.model_.center))
        sample = X[rows].compute() if is_dask_array(X) else check_array(X, dtype=FLOATS)[rows]
        refined = copy(self)
        refined.model_ = refine(self.model_, sample)
        return refined


def _unknown_label(labels: NDArray[Any]) -> Any:
    if labels.dtype.kind == "U":
        return UNKNOWN
    return labels.min() - 1 if -1 in labels else -1


def _variable(name: str, classifier: ZeroShotClassifier, features: NDArray[Any]) -> NDArray[Any]:
    return classifier.model_.predict(features, [name], [classifier._batch()])[name]


def _labels(name: str, classifier: ZeroShotClassifier, features: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(classifier.labels_[_variable(name, classifier, features)])


def _probabilities(classifier: ZeroShotClassifier, features: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(
        _variable("class_probabilities", classifier, features)[:, np.argsort(classifier.labels_[:-1])]
    )

"""`series classify`: label series by a vote of labelled ones."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from firstsight.kernels.checks import with_channels
from firstsight.pipelines.runtime.cluster import Shared, run_tasks
from firstsight.pipelines.series.lengths import Array
from firstsight.pipelines.series.settings import ClassifySettings
from firstsight.pipelines.series.sides import SeriesSet, as_series_set, deliver_with_parts, part_values
from firstsight.pipelines.series.tuning import fit_voter
from firstsight.pipelines.series.voter import SeriesVoter, probabilities
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.matrices.axes import labels_for, matched
from firstsight.storage.matrices.class_names import as_array, as_text
from firstsight.storage.matrices.labels import read_labels
from firstsight.storage.matrices.series import LabelHints
from firstsight.storage.schemas.series import SERIES_LABELS
from firstsight.storage.store.plans import Block, Grid, Plan

_INTEGER_AS_FLOAT = re.compile(r"[+-]?\d+\.0*|[+-]?\d\.\d{6,}[eE]\+\d\d")


def classify(
    train: PathLike | ArrayLike,
    test: PathLike | ArrayLike,
    out: PathLike | None = None,
    labels: PathLike | ArrayLike | None = None,
    **options: Any,
) -> xr.Dataset:
    """`ShiftVotingClassifier` as a dataset. With an `out`, the test series do not have to fit in memory.

    Args:
        train: Files of labelled series, a row each, or a NumPy, Dask or xarray array.
        test: Likewise. Any labels that these have are kept as ``true_label``.
        out: Where to write the result. With none, it is lazy.
        labels: The training labels or their file, if `train` does not hold them.
        options: The fields of `ClassifySettings`.
    """
    settings = ClassifySettings.parse(options)
    test, train = matched(test, train)
    labels = labels_for(train, labels)

    def plan(folder: Location | None) -> tuple[Plan, Sequence[SeriesSet]]:
        layout = LabelHints("label" if labels is None else settings.first_column)
        known = as_series_set(train, "training series", layout, None)
        named = _training_labels(known, labels, train)
        new = as_series_set(test, "test series", LabelHints(settings.first_column, known.shape[-1]), folder)
        return _plan(known, named, new, settings), [new]

    return deliver_with_parts(plan, SERIES_LABELS, settings, out, "Classifying")


def classify_summary(result: xr.Dataset) -> str:
    """What was chosen, and the error if the series had labels."""
    attrs = result.attrs
    sizes = f"{result.sizes['series']:,} series, {result.sizes['class']} classes"
    lines = [f"{sizes}, max_shift {attrs['max_shift']}"]
    if attrs.get("views", 1) > 1:
        lines[0] += f", {attrs['views']} views"
    elif "gamma" in attrs:
        lines[0] += f", gamma {attrs['gamma']:.3g}"
    if "loo_error" in attrs:
        lines.append(f"Leave-one-out error on the training series: {attrs['loo_error']:.4f}")
    if "true_label" in result:
        truth, label = result["true_label"].values, result["label"].values
        wrong = (truth != label)[truth != ""]
        lines.append(f"Error: {wrong.mean():.4f} ({wrong.sum():,} of {len(wrong):,})")
        if unseen := sorted(set(truth.tolist()) - {"", *result["class"].values.tolist()}):
            lines.append(f"No training series has the label {format_list(unseen)}")
    return "\n".join(lines)


def _training_labels(known: SeriesSet, given: Any, train: Any) -> Array:
    """Each training series' label: from `given`, a file or an array, or else from the series' own file."""
    where = train if isinstance(train, str | os.PathLike) else "the training array"
    if isinstance(given, str | os.PathLike):
        ids, labels = read_labels(Location.of(given), None, None, known.shape[0])
        if ids is not None:
            table = pd.DataFrame({"id": ids.tolist(), "label": labels.tolist()}).drop_duplicates()
            if len(twice := table["id"][table["id"].duplicated()]):
                raise InputError(f"{given} gives {format_list(twice.tolist())} two labels: keep one")
            by_id = table.set_index("id")["label"]
            labels = by_id.reindex(as_text(known.labels, "ids").tolist(), fill_value="").to_numpy()
    elif given is not None:
        labels = as_text(as_array(given).ravel(), "labels")
    elif known.classes is not None:
        labels = known.classes
    else:
        raise InputError(f'{where} has no labels: add a column called "label", or pass --labels')
    if len(labels) != known.shape[0]:
        raise InputError(f"{where} has {known.shape[0]:,} series and {len(labels):,} labels: give one each")
    if (missing := labels == "").any():
        raise InputError(
            f"{where} has no label for series {format_list(as_text(known.labels[missing], 'ids'))}: "
            "label or delete it"
        )
    if len(labels) > 2 and len(set(labels.tolist())) == len(labels) and "." in "".join(_canonical(labels)):
        raise InputError(
            f"{where}: the labels {format_list(labels.tolist(), 3)} all differ, and look like values: "
            "start each row with its label, or pass --labels"
        )
    return _canonical(labels)


def _canonical(labels: Array) -> Array:
    """The labels with whole numbers in one spelling: 1.0 and 1.0000000e+00 become 1."""
    codes, names = pd.factorize(labels.astype(object))
    whole = [_INTEGER_AS_FLOAT.fullmatch(name) and float(name).is_integer() for name in names]
    plain = [str(int(float(name))) if is_whole else name for name, is_whole in zip(names, whole, strict=True)]
    return np.array(plain, object)[codes]


def _sorted_classes(labels: Array) -> Array:
    """The distinct labels, sorted as numbers if they all are."""
    names = sorted(set(labels))
    try:
        return np.array(sorted(names, key=float), object)
    except ValueError:
        return np.array(names, object)


def _plan(known: SeriesSet, labels: Array, new: SeriesSet, settings: ClassifySettings) -> Plan:
    names = _sorted_classes(labels)
    series = with_channels(np.concatenate([np.asarray(part) for _, part in known.parts]))
    classes = pd.Categorical(labels, names).codes.astype(np.intp)
    (voter,) = run_tasks([(fit_voter, (series, classes, settings))], "Fitting")
    training = voter.training
    training.check_channels(math.prod(new.shape[1:-1]))
    if new.shape[-1] > known.shape[-1] == training.lengths.min() and not settings.window:
        raise InputError(
            f"the test series have {new.shape[-1]} steps and the training series {known.shape[-1]}: "
            f"take out columns that are not steps, or pass --window {known.shape[-1]} to use only the first"
        )
    views = len(voter.view_vote.medians) if voter.view_vote else 1
    model = Shared((voter, names, known.labels, labels))
    model_key = fingerprint(series, labels, known.labels, voter.max_shift, voter.gamma, views)
    blocks = {
        str(row): Block(model_key + part_key, _label, (part, model, settings.neighbors))
        for row, (part_key, part) in enumerate(new.parts)
    }
    attrs = {"max_shift": voter.max_shift, "gamma": voter.gamma, "loo_error": voter.error, "views": views}
    frame = SERIES_LABELS.dataset(
        {"series": new.labels, "class": names}
        | ({} if new.classes is None else {"true_label": _canonical(new.classes)}),
        **{name: value for name, value in attrs.items() if math.isfinite(value)},
    )
    sizes = {"series": new.shape[0], "neighbor": min(settings.neighbors, len(series))}
    types: dict[str, Any] = {
        **dict.fromkeys(["label", "neighbor_label"], object),
        **dict.fromkeys(["confidence", "vote", "probability", "neighbor_distance"], np.float64),
        "neighbor_reference": known.labels.dtype,
        "neighbor_shift": np.int64,
    }
    return Plan(SERIES_LABELS, settings.recorded(), frame, Grid(sizes, {"series": new.rows}), types, blocks)


def _label(part: Any, model: tuple[SeriesVoter, Array, Array, Array], neighbors: int) -> dict[str, Array]:
    voter, names, ids, labels = model
    result = voter.vote(with_channels(part_values(part)), neighbors)
    shares = probabilities(result.votes, voter.settings.theta)
    return {
        "label": names[shares.argmax(axis=1)],
        "confidence": shares.max(axis=1),
        "vote": result.votes,
        "probability": shares,
        "neighbor_reference": ids[result.neighbors],
        "neighbor_label": labels[result.neighbors],
        "neighbor_distance": result.distances,
        "neighbor_shift": result.shifts,
    }

"""Predictions and their evaluation, as text."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

_FIGURES = {
    "seen_accuracy": "Seen accuracy",
    "unseen_accuracy": "Unseen accuracy",
    "harmonic_mean": "Harmonic mean (H)",
    "zero_shot_accuracy": "Zero-shot accuracy",
    "curve_area": "Area under the curve",
    "auroc": "Gate AUROC",
}


def prediction_summary(predictions: xr.Dataset) -> str:
    flags = predictions["is_novel"].values
    return f"Flagged {flags.sum():,} of {len(flags):,} images as novel ({_percent(flags.mean())})."


def evaluation_table(evaluation: xr.Dataset) -> str:
    """The figures and the classes, as text."""
    figures = [f"{title:<22}{_percent(float(evaluation[name])):>7}" for name, title in _FIGURES.items()]
    classes = evaluation[["role", "images", "accuracy", "zero_shot", "flagged"]].to_dataframe().reset_index()
    table = classes.sort_values("role", ascending=False, kind="stable").to_string(
        index=False, float_format=_percent, na_rep="-"
    )
    return "\n".join([*figures, "", table])


def evaluation_json(evaluation: xr.Dataset) -> str:
    """The figures, the classes and the curve. A figure that could not be measured is null."""
    content: dict[str, Any] = {name: float(evaluation[name]) for name in _FIGURES}
    for key, dim in (("classes", "class"), ("curve", "point")):
        names = [name for name in evaluation if evaluation[name].dims == (dim,)]
        content[key] = evaluation[names].to_dataframe().reset_index().to_dict("records")
    return pd.Series(content).to_json()


def _percent(share: float) -> str:
    return "-" if np.isnan(share) else f"{share:.1%}"

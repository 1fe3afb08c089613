"""Predictions and their evaluation, as text."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.storage.errors import format_list

_FIGURES = {
    "seen_accuracy": "Seen accuracy",
    "unseen_accuracy": "Unseen accuracy",
    "harmonic_mean": "Their harmonic mean",
    "zero_shot_accuracy": "Zero-shot accuracy",
    "curve_area": "Seen-unseen curve area",
    "auroc": "Novelty AUROC",
}


def prediction_summary(predictions: xr.Dataset) -> str:
    """How many images were flagged as novel, and what was estimated of their batches."""
    flags = predictions["is_novel"].values
    lines = [f"Flagged {flags.sum():,} of {len(flags):,} images as novel ({_percent(flags.mean())})."]
    if "novel_share" in predictions and "given_novel_share" not in predictions.attrs:
        share, drift = float(predictions["novel_share"].values.mean()), predictions["drift"].values
        cautious = " Only the likeliest are flagged." * bool(0 < flags.mean() < share)
        lines.append(f"About {share:.0%} of the images seem to be novel.{cautious}")
        if drift.any():
            names = sorted(set(predictions["batch"].values[drift > 0])) if "batch" in predictions else []
            lines.append(_drift_note(format_list(names) if names else "The batch", float(drift.max())))
    return "\n".join(lines)


def cluster_summary(clusters: xr.Dataset) -> str:
    """A few lines for each discovered group."""
    count, named = clusters.sizes["cluster"], clusters.attrs.get("explained_by_name")
    found = f"Found {count} new group{'s' * (count > 1)}" if count else "Found nothing new"
    among = f"among {(images := clusters.attrs['images']):,} image{'s' * (images > 1)}"
    lines = [f"{found} {among}{f', apart from {format_list(named)}' if named else ''}."]
    if drift := clusters.attrs.get("drift"):
        lines.append(_drift_note("The batch", drift))
    if known := clusters.attrs.get("explained_by_class"):
        lines.append(
            f"Left out groups that seem to be known classes looking different: {format_list(known, 20)}."
        )
    for row in cluster_rows(clusters).to_dict("records"):
        lines.append(
            f"{row['cluster']:>3}. {row['size']:,} images where {row['expected']:,.0f} were expected, "
            f"nearest to {row['nearest_class']}"
        )
        if "cluster_id" in row:
            chance = (
                f"{row['known_probability']:.0%} likely to be {row['nearest_class']} that looks different"
            )
            lines.append(f"     id: {row['cluster_id']}; {chance}")
        lines += [f"     {name}: {row[name]}" for name in ("words", "examples") if row[name]]
    return "\n".join(lines)


def _drift_note(batch: str, drift: float) -> str:
    return (
        f"{batch} has drifted: its known classes look different from the training images, by up to "
        f"{drift:.1f} standard deviations. The results allow for that, and labelling some images helps more."
    )


def cluster_table(clusters: xr.Dataset, examples: int, words: int | None = None) -> pd.DataFrame:
    """A row for each discovered group, with lists of its first `examples` and `words`."""
    names = (
        "cluster",
        "cluster_id",
        "size",
        "expected",
        "excess",
        "surprise",
        "nearest_class",
        "known_probability",
    )
    rows = pd.DataFrame({name: clusters[name].values.tolist() for name in names if name in clusters})
    for name, most in (("word", words), ("example", examples)):
        rows[f"{name}s"] = [list(filter(None, row[:most])) for row in clusters[name].values.tolist()]
    return rows


def cluster_rows(clusters: xr.Dataset) -> pd.DataFrame:
    """`cluster_table` for a terminal or a spreadsheet, with a few words and examples as text."""
    rows = cluster_table(clusters, examples=3, words=5)
    return rows.assign(**{name: list(map(", ".join, rows[name])) for name in ("words", "examples")})


def evaluation_table(evaluation: xr.Dataset) -> str:
    """The figures and the classes, as text."""
    figures = [f"{title:<24}{_percent(float(evaluation[name])):>7}" for name, title in _FIGURES.items()]
    columns = ["role", "images", "accuracy", "zero_shot", "flagged", "unknown"]
    classes = evaluation[columns].to_dataframe().sort_values("role", ascending=False, kind="stable")
    table = (
        classes.reset_index()
        .rename(columns={"zero_shot": "zero-shot"})
        .to_string(index=False, float_format=_percent, na_rep="-")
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

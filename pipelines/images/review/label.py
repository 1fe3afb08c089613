"""`images label`: keep a curator's verdicts in a run folder, and bring the folder up to date with them."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.model.model import UNKNOWN
from firstsight.pipelines.images.review.refresh import refresh
from firstsight.pipelines.images.review.run_stores import RunStores
from firstsight.pipelines.images.review.verdicts import (
    CONFIRM,
    CORRECT,
    DISMISS,
    EXCLUDE,
    UNDO,
    Verdict,
    read_verdicts,
)
from firstsight.pipelines.images.reviews import review_rows, write_reviews
from firstsight.pipelines.images.samples import content_hashes
from firstsight.pipelines.images.settings import LabelSettings
from firstsight.pipelines.runtime.cluster import use_cluster
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import PathLike
from firstsight.storage.images.class_vectors import Words
from firstsight.storage.matrices.class_names import name_key, spelled_like
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.inputs import Input
from firstsight.storage.store.outputs import open_output

log = logging.getLogger(__name__)


def label(
    run: PathLike, table: PathLike | pd.DataFrame, words: Words | None = None, **options: Any
) -> xr.Dataset:
    """Confirm, correct or dismiss images and groups, and return all the reviews of the run folder.

    They are kept in ``reviews.zarr``, which every later fit in that folder learns from.

    Args:
        run: The folder of `run` or of the deployments.
        table: A file or DataFrame with the columns `image` or `group`, and `label` or `verdict`.
        words: Stands in for word vectors that have moved since the fit, or for a mapping.
        options: The fields of `LabelSettings`.
    """
    settings, folder = LabelSettings.parse(options), RunFolder(run)
    with use_cluster(settings):
        stores = RunStores(folder)
        verdicts, where = read_verdicts(table, set(stores.classes))
        with open_output(folder.store("reviews"), FEATURES) as output:
            held = review_rows(
                Input(folder.store("reviews"), FEATURES) if output.attrs else None, stores.like
            )
            # Ranks change as soon as a group is reviewed. A table that is given again means the same groups.
            given = fingerprint([vars(verdict) for verdict in verdicts], stores.version)
            last = (output.attrs or {}).get("last_table", {})
            ranks = last["ranks"] if last.get("fingerprint") == given else stores.group_ranks()
            changes = _on_images(verdicts, stores, held, ranks, where)
            rows = _updated(held, changes, stores.classes)
            reviews = write_reviews(
                output, rows, stores.like, last_table={"fingerprint": given, "ranks": ranks}
            )
        if settings.refit:
            refresh(stores, words, settings)
    return reviews


def review_summary(reviews: xr.Dataset) -> str:
    """A line on what a run folder's reviews hold."""
    counts = Counter(reviews["label"].values.tolist())
    dismissed = counts.pop("", 0)
    classes = f", as {format_list([name for name, _ in counts.most_common()], 10)}" if counts else ""
    return f"Reviewed images in all: {dismissed:,} dismissed and {counts.total():,} labelled{classes}."


def _on_images(
    verdicts: Sequence[Verdict], stores: RunStores, held: pd.DataFrame, ranks: Mapping[str, str], where: str
) -> pd.DataFrame:
    """A row of the reviews for each image that the verdicts touch, with its `verdict`.

    A verdict on an image wins over one on its group.
    """
    groups = stores.groups(held)
    on_groups, on_images = [], []
    for verdict in verdicts:
        # A single column of ids may hold those of groups too.
        group = verdict.image if verdict.image in groups else "" if verdict.image else verdict.group
        if not group:
            on_images.append(verdict)
            continue
        key = (
            group
            if group in groups
            else ranks.get(group.lower().removeprefix("group").strip(), group.lower())
        )
        if key not in groups:
            raise InputError(
                f'{where} names the group "{group}", and {stores.folder.path} has '
                f"{format_list(ranks.values()) if ranks else 'no groups now'}: "
                "give an id from the latest report, or a row for each image"
            )
        members, nearest = groups[key]
        name = verdict.label or (nearest if verdict.verdict == CONFIRM else "")
        log.info("Group %s of %s images: %s", key, f"{len(members):,}", name or verdict.verdict)
        on_groups += [Verdict(image, key, name, verdict.verdict) for image in members]

    wanted = [*on_images, *on_groups]
    rows = stores.images([verdict.image for verdict in wanted], held, where)
    rows["verdict"] = [verdict.verdict for verdict in wanted]
    rows["cluster_id"] = [verdict.group if verdict.group in groups else "" for verdict in wanted]
    rows["label"] = [
        verdict.label or (current if verdict.verdict == CONFIRM else "")
        for verdict, current in zip(wanted, rows["label"], strict=True)
    ]
    unlabelled = rows["image"][(rows["verdict"] == CONFIRM) & (rows["label"] == "")]
    if len(unlabelled):
        raise InputError(f"{where} confirms {format_list(unlabelled)}, which has no label yet: give one")
    if UNKNOWN not in stores.classes:  # it is no class to learn
        rows.loc[rows["label"].map(name_key) == UNKNOWN, ["label", "verdict"]] = "", DISMISS

    is_own = np.arange(len(rows)) < len(on_images)
    rows = rows[is_own | ~rows["image"].isin(rows["image"][is_own])]
    meanings = rows.assign(
        label=rows["label"].map(name_key), verdict=rows["verdict"].replace(CONFIRM, CORRECT)
    )
    rows = rows[~meanings.duplicated(["image", "label", "verdict"])]
    if len(twice := rows["image"][rows["image"].duplicated()]):
        raise InputError(f"{where} gives different verdicts on {format_list(twice.unique())}: keep one")
    return rows


def _updated(held: pd.DataFrame, changes: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """The reviews after the changes. An image is known by its features, since its id may change."""
    old, new = _keys(held), _keys(changes)
    excluded = changes["verdict"] == EXCLUDE
    # Taking an image out of a group leaves a verdict that was given on the image itself.
    replaced = old.isin(new[~excluded]) | (old.isin(new[excluded]) & (held["cluster_id"] != ""))
    kept, added = held[~replaced], changes[~excluded & (changes["verdict"] != UNDO)]
    # A later batch may use an id again, as rows that are only numbered do.
    reused = kept["image"].isin(added["image"])
    kept = kept.assign(image=kept["image"].mask(reused, kept["image"] + "#" + old[~replaced]))
    spellings = {name_key(name): name for name in [*added["label"][::-1], *kept["label"]]}
    names = [name if name in classes else spellings[name_key(name)] for name in added["label"]]
    added = added.assign(label=spelled_like(names, classes)).drop(columns="verdict")
    return pd.concat([kept, added], ignore_index=True)


def _keys(rows: pd.DataFrame) -> "pd.Series[str]":
    hashes: Any = content_hashes(np.stack(rows["feature"].tolist())) if len(rows) else []
    return pd.Series([f"{own:016x}" for own in hashes], rows.index, object)

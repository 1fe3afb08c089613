"""The trend models of a folder: a refit adds one if it validates, and an update uses the latest."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pandas as pd
import xarray as xr

from firstsight.pipelines.production.settings import RefitSettings
from firstsight.pipelines.production.upgrade import BUDGETS, had_onsets, inherited
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.faults import NoSchedulerError
from firstsight.pipelines.runtime.run_folder import RunFolder, recorded_settings
from firstsight.pipelines.runtime.settings import Settings, spell_seconds
from firstsight.pipelines.trends.accuracy import share, spell_rate
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.model.model import OutdatedModelError, TrendModel
from firstsight.pipelines.trends.run_steps import copy_model, is_outdated, with_verdicts
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.generations import ROOT
from firstsight.storage.store.inputs import open_any

log = logging.getLogger(__name__)

Figures = dict[str, Any]


@dataclass(frozen=True)
class Refit:
    """What a refit came to: the path of the model now in use, and the new model's validation figures.

    `objection` says why the new model was rejected, if it was.
    """

    model: str
    figures: Figures
    objection: str | None

    def __str__(self) -> str:
        found = self.figures
        decision = f"Rejected: {self.objection}" if self.objection else "Accepted"
        return (
            f"{decision}.\nOn {found['trends']:,} held-out trends: {found['tpr'] or 0:.0%} flagged in time, "
            f"{found['late'] or 0:.0%} late, mean lead {spell_seconds(found['mean_lead_seconds'] or 0)}, "
            f"{spell_rate(found['false_alerts_per_day'] or 0)}.\nModel in use: {self.model}"
        )


def refit(counts: str, onsets: str | None, out: str, settings: RefitSettings) -> Refit:
    """Fit a model, and add it to ``models/`` if it validates. Earlier ones stay as long as the counts do."""
    _drop_expired(counts, out)
    folder, current = RunFolder(out), _current(out)
    options = with_verdicts(folder, settings.given(TrendFitSettings))
    if current and is_outdated(current):  # it cannot stay in use, so its successor has nothing to beat
        table, options = inherited(current, folder, onsets, options)
        fitted = fit(counts, table, **options)
        return Refit(_add(fitted, out), fitted.attrs["validation"], None)
    fitted = fit(counts, onsets, earlier=current, **options)
    figures, old = fitted.attrs["validation"], open_any(current).attrs if current else None
    if reason := objection(
        figures, old["validation"] if old and _comparable(fitted.attrs, old) else None, settings
    ):
        if not current:
            raise InputError(f"{out} has no model yet, and this one does not validate: {reason}")
        return Refit(current, figures, reason)
    if not current or TrendModel.read(current).fingerprint() != TrendModel.read(fitted).fingerprint():
        current = _add(fitted, out)
    return Refit(current, figures, None)


def objection(new: Figures, old: Figures | None, settings: RefitSettings) -> str | None:
    """Why a model with these validation figures should not be used, if there is a reason."""
    if new["trends"] < settings.min_trends:
        return (
            f"it was judged on {new['trends']} trends, and min_trends is {settings.min_trends}. "
            "Add history, or lower min_trends"
        )
    if (caught := new["tpr"] + new["late"]) < settings.min_caught:
        return (
            f"it alerts on {caught:.0%} of held-out trends, and min_caught is {settings.min_caught:.0%}. "
            "Check the onsets, allow more false alarms, or lower min_caught"
        )
    # The two were judged on different data, so only intervals that do not overlap tell them apart.
    if old and old["trends"] and _recall_interval(new)[2] < _recall_interval(old)[1]:
        return (
            f"it flags {new['tpr']:.0%} of trends by their onset, clearly less than the {old['tpr']:.0%} "
            "of the model in use. Check the onsets and the new dumps"
        )
    return None


def wanted_model(out: str, given: str | None) -> str:
    """The given model, or else the folder's latest that validated."""
    if (wanted := given or _current(out)) is None:
        raise InputError(
            f"{out} has no model: run the refit deployment on this folder first, or name a model"
        )
    return wanted


def renew_model(counts: str, onsets: str | None, out: str, outdated: str, settings: Settings) -> Refit:
    """Add a model like the outdated one. It learns from the same period, so later alerts are still news."""
    folder, until = RunFolder(out), open_any(outdated).attrs["period"][1]
    options = {"until": until} if pd.Timestamp(until) > open_any(counts).indexes["time"][0] else {}
    onsets = onsets if had_onsets(outdated) else None
    table, options = inherited(outdated, folder, onsets, with_verdicts(folder, options))
    try:
        fitted = fit(counts, table, **options | settings.given(Settings))
    except NoSchedulerError:
        raise
    except InputError as error:
        raise InputError(
            f"{outdated} is from an earlier release, and fitting it again failed: {error}"
        ) from None
    return Refit(_add(fitted, out), fitted.attrs["validation"], None)


def use_model(out: str, given: str | None) -> str | None:
    """Make the folder's ``model.zarr`` the `wanted_model`. If that is outdated, return its path instead.

    The folder's latest model stands in for a given one that is outdated.
    """
    wanted = wanted_model(out, given)
    for model in dict.fromkeys(filter(None, [wanted, _current(out)])):
        with suppress(OutdatedModelError):
            copy_model(model, RunFolder(out).store("model"), overwrite=True)
            if model != wanted:
                log.warning("%s is from an earlier release: using %s in its place", wanted, model)
            return None
    return wanted


def _add(fitted: xr.Dataset, out: str) -> str:
    number = int(latest.name.removesuffix(".zarr")) + 1 if (latest := _latest(out)) else 1
    store, fingerprint = RunFolder(out).store(f"models/{number:06}"), TrendModel.read(fitted).fingerprint()
    deliver_whole(lambda: fitted, MODEL, fitted.attrs["settings"], fingerprint, store, overwrite=False)
    return store


def _drop_expired(counts: str, out: str) -> None:
    """Follow the counts' ``keep``: delete the models that learned only from buckets that are gone.

    The latest model stays, and so does the one that updates use, which may have been named by hand.
    """
    if not (start := open_any(counts).attrs.get("dropped_before")):
        return
    in_use = recorded_settings(RunFolder(out).store("scores")).get("model")
    for store in _numbered(out):
        if store == _latest(out) or (attrs := read_attrs(store)) is None:
            continue
        if pd.Timestamp(attrs["period"][1]) > pd.Timestamp(start):
            break
        if is_outdated(store.url) or TrendModel.read(store.url).fingerprint() != in_use:
            (store / ROOT).remove()  # first, so that a crash leaves no half of a model
            store.remove()
            log.info("Deleted %s, which is older than all the counts that are kept", store)


def _comparable(new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether the figures mean the same: the same trends, at the same budget of alerts.

    They do not if stray times had stretched the old period.
    """
    return (
        all(new[name] == old[name] for name in ("outcome", "horizon", "bin_seconds"))
        and all(new["settings"].get(name) == old["settings"].get(name) for name in ("baseline", *BUDGETS))
        and bool(old["period"][1] <= new["period"][1])
    )


def _recall_interval(figures: Figures) -> tuple[float, float, float]:
    """The share of trends flagged by their onset, and the ends of its 95% Wilson interval."""
    return share(figures["tpr"] * figures["trends"], figures["trends"])


def _numbered(out: str) -> list[Location]:
    """The stores in ``models/``, oldest first."""
    folder = Location.of(out) / "models"
    return [folder / name for name in folder.children() if name.removesuffix(".zarr").isdecimal()]


def _latest(out: str) -> Location | None:
    return next((store for store in reversed(_numbered(out)) if read_attrs(store) is not None), None)


def _current(out: str) -> str | None:
    """The model in use: the latest in ``models/``, or else one that `trends run` left in the folder."""
    store = _latest(out) or Location(RunFolder(out).store("model"))
    return None if read_attrs(store) is None else store.url

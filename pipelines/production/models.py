"""The trend models of a folder: a refit adds one if it validates, and an update uses the latest."""

from dataclasses import dataclass
from typing import Any

from firstsight.pipelines.production.settings import RefitSettings
from firstsight.pipelines.runtime.blocks import deliver_whole
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.fit.figures import share
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.run_steps import copy_model
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import open_any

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
            f"{found['false_alarms'] or 0:.2g} false alerts per topic and day.\nModel in use: {self.model}"
        )


def refit(counts: str, onsets: str | None, out: str, settings: RefitSettings) -> Refit:
    """Fit a model, and add it to ``models/`` if it validates. Earlier ones stay, so no reader loses one."""
    fitted, current = fit(counts, onsets, **settings.given(TrendFitSettings)), _current(out)
    figures, fingerprint = fitted.attrs["validation"], TrendModel.read(fitted).fingerprint()
    if reason := objection(figures, open_any(current).attrs["validation"] if current else None, settings):
        if not current:
            raise InputError(f"{out} has no model yet, and this one does not validate: {reason}")
        return Refit(current, figures, reason)
    if not current or TrendModel.read(current).fingerprint() != fingerprint:
        latest = _latest(out)
        number = int(latest.name.removesuffix(".zarr")) + 1 if latest else 1
        current = RunFolder(out).store(f"models/{number:06}")
        deliver_whole(lambda: fitted, MODEL, fitted.attrs["settings"], fingerprint, current, overwrite=False)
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


def use_model(out: str, given: str | None) -> str:
    """Make the folder's ``model.zarr`` the given model, or else the latest that validated."""
    own, wanted = RunFolder(out).store("model"), given or _current(out)
    if wanted is None:
        raise InputError(
            f"{out} has no model: run the refit deployment on this folder first, or name a model"
        )
    copy_model(wanted, own, overwrite=True)
    return own


def _recall_interval(figures: Figures) -> tuple[float, float, float]:
    """The share of trends flagged by their onset, and the ends of its 95% Wilson interval."""
    return share(figures["tpr"] * figures["trends"], figures["trends"])


def _latest(out: str) -> Location | None:
    folder = Location.of(out) / "models"
    stores = (folder / name for name in reversed(folder.children()) if name.removesuffix(".zarr").isdecimal())
    return next((store for store in stores if read_attrs(store) is not None), None)


def _current(out: str) -> str | None:
    """The model in use: the latest in ``models/``, or else one that `trends run` left in the folder."""
    store = _latest(out) or Location(RunFolder(out).store("model"))
    return None if read_attrs(store) is None else store.url

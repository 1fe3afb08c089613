"""Fitting a successor to a trend model from an earlier release, which can no longer scan."""

import logging
from collections.abc import Mapping
from typing import Any

import pandas as pd
import xarray as xr

from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.trends.fit.past.outcomes import OnsetsLike
from firstsight.pipelines.trends.model.model import fitted_with
from firstsight.pipelines.trends.run_steps import last_onsets
from firstsight.pipelines.trends.settings import TrendFitSettings
from firstsight.storage.files.locations import Location
from firstsight.storage.store.inputs import open_any

log = logging.getLogger(__name__)

BUDGETS = {"false_alarms", "alerts_per_day", "stories_per_day", "theta"}
"""The options that say how many alerts a model may raise."""

_GIVEN = "the onsets given"  # a model's attribute `outcome`, if it was fitted with a table of onsets
_OUTCOMES = {"onset_rate", "onset_rank", "onset_multiple"}


def inherited(
    outdated: str, folder: RunFolder, onsets: str | None, given: Mapping[str, Any]
) -> tuple[OnsetsLike, dict[str, Any]]:
    """The onsets and the options that fit a model like the outdated one, except as `given` otherwise."""
    log.warning("%s is from an earlier release, and can no longer scan: fitting it again", outdated)
    old = open_any(outdated)
    options = fitted_with(old.attrs)
    if given.get("method", options.get("method")) != options.get("method"):
        options = {name: options[name] for name in options.keys() & (_OUTCOMES | BUDGETS) - {"theta"}}
    is_redefined = bool(onsets or given.keys() & _OUTCOMES)
    replaced = (_OUTCOMES if is_redefined else set()) | (BUDGETS if given.keys() & BUDGETS else set())
    options = {
        name: options[name] for name in options.keys() & TrendFitSettings.model_fields.keys() - replaced
    }
    if is_redefined or not had_onsets(outdated):
        return onsets, {**options, **given}
    if (table := last_onsets(folder)) and Location(table).exists():
        return table, {**options, **given}
    # A list of onsets must be complete, and the model's own is so only for the period that it was fitted on.
    return _own_onsets(old), {**options, **given, "until": old.attrs["period"][1]}


def had_onsets(model: str) -> bool:
    return bool(open_any(model).attrs["outcome"] == _GIVEN)


def _own_onsets(model: xr.Dataset) -> pd.DataFrame | None:
    """The past trends that a model holds, unless they are only a sample of those that it was given."""
    table = pd.DataFrame({name: model[name].values for name in ("topic", "onset")}).dropna().drop_duplicates()
    if len(table) >= model.attrs["sample"]["trends"]:
        return table
    log.warning("Its table of onsets is gone, so trends are found in the counts. Refit with the table")
    return None

"""What the report says of the model's accuracy. It quotes the backtest, or else the fit, and never both."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.accuracy import backtest_answer, detector_title, spell_rate
from firstsight.pipelines.trends.report.plots import false_alert_unit

Spell = Callable[[float], str]

_PERCENT = "{:.0%}".format


def answer(model: xr.Dataset, backtest: xr.Dataset | None) -> str:
    if backtest is not None:
        return backtest_answer(backtest)
    found = model.attrs["validation"]
    if found["tpr"] is None:
        return "The model was not checked on any trend that it had not learned from."
    rate = found.get("false_alerts_per_day")
    return (
        f"When it was fitted, the model flagged {found['tpr']:.0%} of {found['trends']:,} held-out trends in "
        f"time, with {spell_seconds(found['mean_lead_seconds'])} of mean lead"
        + ("." if rate is None else f" and {spell_rate(rate)}.")
    )


def table(backtest: xr.Dataset) -> list[dict[str, Any]]:
    """A row for each detector, whose ``cells`` give each heading a value and its interval."""
    topics, scope = false_alert_unit(backtest)
    per_day = backtest.get("false_alerts_per_day", backtest["false_alarms"] * topics)
    rows = []
    for at, detector in enumerate(backtest["detector"].values):
        row, name = backtest.isel(detector=at), detector_title(str(detector))
        cells = {
            "Flagged in time": _cell(row["tpr"], _PERCENT),
            "Mean lead": _cell(row["mean_lead"], spell_seconds),
            f"False alerts{scope}": _cell(per_day[at], spell_rate, _decimal, " a day"),
            "Flagged late": _cell(row["late"], _PERCENT),
            "Right alerts": _cell(row["precision"], _PERCENT),
        }
        rows.append({"name": name[0].upper() + name[1:], "cells": cells})
    return rows


def _cell(figure: xr.DataArray, spell: Spell, spell_end: Spell | None = None, unit: str = "") -> list[str]:
    value, low, high = figure.values
    interval = "" if np.isnan(low) else " to ".join(map(spell_end or spell, (low, high))) + unit
    return ["unknown" if np.isnan(value) else spell(value), interval]


def _decimal(number: float) -> str:
    """Two digits, and no exponent."""
    return np.format_float_positional(number, 2, fractional=False, trim="-")

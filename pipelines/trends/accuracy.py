"""Figures of accuracy with their 95% intervals, and how the terminal and the report put them in words."""

import math
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import gammaincinv

from firstsight.pipelines.runtime.settings import spell_seconds

Figure = tuple[float, float, float]
"""A value, and the low and high ends of its interval."""

_Z = 1.96  # standard errors either side, for 95%
_MIN_DIFFERENCES = 6  # trends that differ; with fewer, even a clean sweep fails a sign test at 5%
_UNKNOWN = (np.nan, np.nan, np.nan)
_TITLES = {
    "auto": "the model",
    "paper": "the paper's method",
    "no vote": "the model without its vote",
    "boosting": "gradient boosting",
}


def share(count: float, total: float) -> Figure:
    """With Wilson's interval."""
    if not total:
        return _UNKNOWN
    value, spread = min(count / total, 1.0), _Z**2 / total
    centre, radius = value + spread / 2, math.sqrt(spread * (value * (1 - value) + spread / 4))
    low, high = ((centre + sign * radius) / (1 + spread) for sign in (-1, 1))
    return value, float(np.clip(low, 0, value)), float(np.clip(high, value, 1))


def rate(count: int, exposure: float) -> Figure:
    """With the exact Poisson interval."""
    if not exposure:
        return _UNKNOWN
    low, high = gammaincinv(count, 0.025) if count else 0.0, gammaincinv(count + 1, 0.975)
    return count / exposure, low / exposure, high / exposure


def mean(values: Any) -> Figure:
    """With the normal interval, cut off at 0."""
    if len(values) < 2:
        return (values[0], np.nan, np.nan) if len(values) else _UNKNOWN
    radius = _Z * values.std(ddof=1) / np.sqrt(len(values))
    return values.mean(), max(values.mean() - radius, 0), values.mean() + radius


def spell_rate(per_day: float) -> str:
    """A rate of false alerts over all topics, for people.

    >>> spell_rate(4.7), spell_rate(0.1), spell_rate(0)
    ('about 5 false alerts a day', 'about one false alert in 10 days', 'no false alerts')
    """
    if not per_day > 0:
        return "no false alerts"
    if round(per_day) > 1:
        return f"about {float(f'{round(per_day):.2g}'):,.0f} false alerts a day"
    days = round(1 / per_day)
    return f"about one false alert {f'in {days:,} days' if days > 1 else 'a day'}"


def detector_title(name: str) -> str:
    """What a sentence calls a detector of a backtest."""
    return _TITLES.get(name, f"the {name} rule")


def backtest_answer(dataset: xr.Dataset) -> str:
    """Which detector is best, and whether there are enough trends to tell, in two sentences.

    The first detector is the model. It is compared, trend by trend, with the peer that gives the most
    warning. More false alerts would buy more warning, so both are compared at the rate that was asked for. A
    detector wins if it is clearly ahead in lead or in trends caught, and clearly behind in neither.
    """
    names, value = [str(name) for name in dataset["detector"].values], dataset.sel(bound="value")
    is_matched = "matched_lead" in dataset  # an earlier release's backtest lacks it
    found = dataset["matched_lead" if is_matched else "lead"]
    leads, caught = found.fillna(0).clip(0).values, (found.values >= 0).astype(float)
    peers = [at for at, name in enumerate(names) if at and name != "no vote"]

    def name(at: int) -> str:
        return detector_title(names[at])

    def outcome(at: int) -> str:
        row = value.isel(detector=at)
        rate = (
            f" and {spell_rate(row['false_alerts_per_day'].item())}" if "false_alerts_per_day" in row else ""
        )
        lead = spell_seconds(row["mean_lead"].item())
        return f"{row['tpr'].item():.0%} of trends flagged in time, {lead} of mean lead{rate}"

    if not peers:
        return f"No peer was tried. Here {name(0)} has {outcome(0)}."
    rival = max(peers, key=lambda at: leads[at].mean())
    first, second = (0, rival) if leads[0].mean() >= leads[rival].mean() else (rival, 0)
    is_earlier = _is_clear(leads[first] - leads[second])
    misses_more = _is_clear(caught[second] - caught[first])
    if misses_more and not is_earlier:
        first, second = second, first
    trends = f"{dataset.sizes['event']:,} held-out trends"
    if is_earlier and misses_more:
        verdict = (
            f"neither wins: {name(first)} gives more warning, and {name(second)} flags more trends in time"
        )
    elif is_earlier or _is_clear(caught[first] - caught[second]):
        verdict = f"{name(first)} wins, and {trends} are enough to tell"
    else:
        verdict = f"{name(first)} is ahead of or level with {name(second)}, but {trends} are too few to tell"
    verdict = f"at the same rate of false alerts, {verdict}" if is_matched else verdict
    return (
        f"{verdict[0].upper()}{verdict[1:]}. With their own thresholds, {name(first)} has {outcome(first)}; "
        f"{name(second)} has {outcome(second)}."
    )


def _is_clear(gains: Any) -> bool:
    """Whether gains, one for each trend, are over 0 by more than chance."""
    return bool(mean(gains)[1] > 0 and np.count_nonzero(gains) >= _MIN_DIFFERENCES)

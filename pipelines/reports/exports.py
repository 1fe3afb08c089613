"""Rows as a table, CSV or JSON, in which users' text stays text."""

import re

import pandas as pd

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.storage.tables.text import FORMULA

_CONTROL = r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"  # these move the cursor, or reverse text


def as_text(rows: pd.DataFrame, form: str) -> str:
    """The rows as "csv", "json" or "table", with a line break at the end."""
    return f"{as_table(rows)}\n" if form == "table" else {"csv": as_csv, "json": as_json}[form](rows)


def as_csv(rows: pd.DataFrame) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    rows = _in_seconds(rows)
    guarded = {name: column.str.replace(FORMULA, "'", regex=True) for name, column in _texts(rows).items()}
    return rows.assign(**guarded).to_csv(index=False, date_format="%Y-%m-%dT%H:%M:%SZ", lineterminator="\r\n")


def as_json(rows: pd.DataFrame) -> str:
    rows = _in_seconds(rows)
    zoned = {str(name): rows[name].dt.tz_localize("UTC") for name in rows.select_dtypes("datetime")}
    return rows.assign(**zoned).to_json(orient="records", date_format="iso", date_unit="s") + "\n"


def as_table(rows: pd.DataFrame) -> str:
    """For a terminal: the columns that fit in one, and no control characters."""
    if "time_to_onset" in rows:
        rows = rows.drop(columns=["id", "time_to_onset_low", "time_to_onset_high"])
    plain = {name: column.str.replace(_CONTROL, "?", regex=True) for name, column in _texts(rows).items()}
    waits = {str(name): rows[name].map(_format_wait) for name in rows.select_dtypes("timedelta")}
    with pd.option_context("display.unicode.east_asian_width", True):
        return rows.assign(**plain, **waits).to_string(index=False, float_format=_format_number)


def printable(line: str) -> str:
    """A line of users' text for a terminal."""
    return re.sub(_CONTROL, "?", line)


def _format_number(number: float) -> str:
    """Three digits, but a large number whole and not with an exponent.

    >>> _format_number(0.12345), _format_number(12345.6)
    ('0.123', '12346')
    """
    return f"{number:.0f}" if abs(number) >= 100 else f"{number:.3g}"


def _format_wait(wait: pd.Timedelta) -> str:
    return "" if pd.isna(wait) else spell_seconds(wait.total_seconds())


def _in_seconds(rows: pd.DataFrame) -> pd.DataFrame:
    waits = list(rows.select_dtypes("timedelta"))
    seconds = rows.assign(**{str(name): rows[name].dt.total_seconds() for name in waits})
    return seconds.rename(columns={name: f"{name}_seconds" for name in waits})


def _texts(rows: pd.DataFrame) -> dict[str, "pd.Series[str]"]:
    # As Python strings: Arrow's regular expressions cannot look ahead.
    return {str(name): rows[name].astype(object) for name in rows.select_dtypes(["object", "string"])}

"""Numbers as spreadsheets write them: with a decimal point or comma, and with marks between thousands."""

from typing import Literal

from firstsight.storage.sql import Database

Decimal = Literal["point", "comma"]

_SPACES = r"[\p{Zs}''\x{2019}]"
_FORMS: dict[Decimal, tuple[str, str]] = {"point": (".", ","), "comma": (",", ".")}


def number_sql(text: str, decimal: Decimal) -> str:
    """SQL for a text's number, as a double: null if it is not one."""
    mark, thousands = _FORMS[decimal]
    plain = f"replace(regexp_replace({text}, '{_SPACES}|[{thousands}]', '', 'g'), '{mark}', '.')"
    return f"""CASE
        WHEN regexp_full_match({text}, '\\d+') THEN try_cast({text} AS DOUBLE)
        WHEN {_fits(text, decimal)} THEN try_cast({plain} AS DOUBLE) END"""


def settle_decimal(db: Database, source: str, text: str, usual: Decimal | None) -> Decimal | None:
    """The decimal mark that a column's numbers bear out; None if it matters and they do not.

    `usual` is for a column where numbers such as 1.234 are the only evidence.
    """
    point, comma = _fits(text, "point"), _fits(text, "comma")
    marked = f"contains({text}, '.') OR contains({text}, ',')"
    query = f"""SELECT count_if(p AND NOT c), count_if(c AND NOT p), count_if(p AND c),
            count_if(p AND c AND contains({text}, ',')), count_if(p AND c AND suffix({text}, '0'))
        FROM (SELECT {text}, {point} AS p, {comma} AS c FROM {source} WHERE {marked})"""
    points, commas, doubtful, with_comma, round_ones = (n or 0 for n in db.execute(query).fetchall()[0])
    if points or commas or not doubtful:
        return "comma" if commas > points else "point"
    # A program that writes 700 with no decimals would not write 1.4 as 1,400.
    query = f"SELECT max(try_cast({text} AS DOUBLE)) BETWEEN 1 AND 999 FROM {source} WHERE NOT ({marked})"
    groups_thousands = with_comma == doubtful and round_ones and db.execute(query).fetchall()[0][0]
    return usual if groups_thousands or not with_comma else None


def _fits(text: str, decimal: Decimal) -> str:
    mark, thousands = _FORMS[decimal]
    gap = f"([{thousands}]|{_SPACES})"
    whole = rf"(\d*|[1-9]\d{{0,2}}({gap}\d{{3}})+|[1-9]\d?({gap}\d\d)+{gap}\d{{3}})"  # the last as in India
    return rf"regexp_full_match({text}, '[-+]?{whole}([{mark}]\d*)?([eE][-+]?\d+)?')"

"""The names of a table's columns: finding the one for a role, and keeping them apart."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Literal, overload

from firstsight.storage.errors import InputError, format_list


@overload
def find_column(
    columns: Sequence[str],
    usual: Sequence[str],
    file: object,
    given: str | None = None,
    option: str | None = None,
    *,
    required: Literal[True] = True,
) -> str: ...
@overload
def find_column(
    columns: Sequence[str],
    usual: Sequence[str],
    file: object,
    given: str | None = None,
    option: str | None = None,
    *,
    required: bool,
) -> str | None: ...
def find_column(
    columns: Sequence[str],
    usual: Sequence[str],
    file: object,
    given: str | None = None,
    option: str | None = None,
    *,
    required: bool = True,
) -> str | None:
    """The column that the user named, or else the first of the `usual` names that the table has.

    Case, spaces and punctuation do not matter. `option` is how the user can name another.

    >>> find_column(["Created At", "Text"], ["time", "created_at"], "posts.csv")
    'Created At'
    """
    plain = {plain_name(column): column for column in reversed(columns)}
    keys = map(plain_name, [given] if given else usual)
    found = given if given in columns else next((plain[key] for key in keys if key in plain), None)
    if found is None and (required or given):
        cure = f"name it with {option}" if option else f'call it "{usual[0]}" in the header'
        raise InputError(
            f'{file} has no "{given or usual[0]}" column, only {format_list(columns, 12)}: {cure}'
        )
    if found and f"{found} " in columns:  # see `distinct_names`
        raise InputError(f'{file} has two columns called "{found}": rename or delete one')
    return found


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.casefold())


def distinct_names(header: Sequence[str]) -> list[str]:
    """DuckDB needs names that differ in more than case. A repeated one gets spaces at its end."""
    names, seen = [], Counter[str]()
    for at, cell in enumerate(header):
        name = cell or f"column{at}"
        names.append(name + " " * seen[name.lower()])
        seen[name.lower()] += 1
    return names

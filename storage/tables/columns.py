"""Finding a column by its name, and giving every column a name of its own."""

import re
from collections import Counter
from collections.abc import Sequence

from firstsight.storage.errors import InputError, format_list


def find_column(
    columns: Sequence[str], usual: Sequence[str], file: object, given: str | None = None, option: str = ""
) -> str | None:
    """The column that the user has `given`, or else the first of the `usual` names, or else None.

    Case, spaces and punctuation do not matter. `option` is how the user can name another column.

    >>> find_column(["Created At", "Text"], ["time", "created_at"], "posts.csv")
    'Created At'
    """
    plain = {plain_name(column): column for column in reversed(columns)}
    keys = map(plain_name, [given] if given else usual)
    found = given if given in columns else next((plain[key] for key in keys if key in plain), None)
    if found is None and given:
        raise _missing(columns, given, file, option)
    if found and f"{found} " in columns:  # see `distinct_names`
        raise InputError(f'{file} has two columns called "{found}": rename or delete one')
    return found


def require_column(
    columns: Sequence[str], usual: Sequence[str], file: object, given: str | None = None, option: str = ""
) -> str:
    """As `find_column`, but a table without the column is refused."""
    if (found := find_column(columns, usual, file, given, option)) is None:
        raise _missing(columns, usual[0], file, option)
    return found


def _missing(columns: Sequence[str], name: str, file: object, option: str) -> InputError:
    cure = f"name it with {option}" if option else f'call it "{name}" in the header'
    return InputError(f'{file} has no "{name}" column, only {format_list(columns, 12)}: {cure}')


def plain_name(name: str) -> str:
    """A name without its case, spaces and punctuation, unless those are all that it has."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def distinct_names(header: Sequence[str]) -> list[str]:
    """DuckDB needs names that differ in more than case. A repeated one gets spaces at its end."""
    names, seen = [], Counter[str]()
    for at, cell in enumerate(header):
        name = cell or f"column{at}"
        names.append(name + " " * seen[name.lower()])
        seen[name.lower()] += 1
    return names

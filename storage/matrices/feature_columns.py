"""Which columns of a table hold the features, the ids and the labels."""

import logging
import re
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any

from numpy.typing import NDArray

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.table import Table, open_table

log = logging.getLogger(__name__)

# In order of preference. Case and punctuation do not matter.
FEATURES = (
    "features",
    "feature",
    "embeddings",
    "embedding",
    "vectors",
    "vector",
    "feats",
    "feat",
    "emb",
    "x",
    "data",
)
IDS = (
    *("id", "ids", "image_id", "image_ids", "img_id", "image", "image_name", "image_path", "image_files"),
    *("filename", "filenames", "filepath", "file", "files", "path", "paths", "key", "keys", "url"),
)
LABELS = ("label", "labels", "class", "class_name", "category", "target", "targets", "y")

_SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
_NUMBERED = re.compile(r"(.*?)(\d+)")
_NUMBERS = re.compile(r"[\[(]?(\s*[+-]?(\d+[.,]?\d*|\.\d+)([eE][+-]?\d+)?[,;]?(?![^\s\])]))+\s*[\])]?")


def has_header(file: Location) -> bool:
    """False if the first row of delimited text is mostly numbers, other than pandas' 0, 1, 2 and so on."""
    if file.name.lower().endswith((".parquet", ".jsonl")):  # spares a remote file a second download
        return True
    with open_table(file) as table:
        cells = table.dialect.header if table.dialect else ()
    numbers = [cell for cell in cells if _NUMBERS.fullmatch(cell) or cell.lower() == "nan"]
    counting = [[str(start + at) for at in range(len(numbers))] for start in (0, 1)]
    return numbers in counting or (2 * len(numbers) < len(cells) and all(map(str.isdecimal, numbers)))


def choose_columns(
    table: Table, given: str | None, ids: str | None, labels: str | None
) -> tuple[str | None, list[str], bool]:
    """The column of ids, those of features, and whether the latter are just whatever was left."""
    index = pandas_index(table)
    if ids is None and index and not all(map(str.isdecimal, table.sample(index))):
        ids = index
    columns = filled_columns(table)
    rest = [column for column in columns if column not in (ids, labels, index)]
    if given and given not in rest and (matches := [c for c in rest if fnmatchcase(c, given)]):
        return ids, _numbered(matches) if len(_numbered(matches)) == len(matches) else matches, False
    lists = [column for column in rest if table.types[column].endswith("]")]
    named = find_column(rest, FEATURES, table.file, given, "--feature-column", required=len(lists) > 1)
    # Two separators tell a list in a cell from one number, as in a table of x, y and z.
    if named and (given or named in lists or re.search(r"[\[ ]|,.*,", "".join(table.sample(named)[:1]))):
        return ids, [named], False
    if lists:
        return ids, lists[:1], False
    if not rest:
        raise InputError(
            f"{table.file} has no features, only {format_list(table.columns)}: pass it with --labels"
        )
    numbered = _numbered(rest)
    if 2 * len(numbered) <= len(rest) or rest[-1] == f"column{len(columns) - 1}" or "column0" in rest:
        return ids, rest, len(rest) > 1
    if ignored := sorted(set(rest) - set(numbered)):
        log.warning(
            "%s: the features are %s; ignored %s", table.file, format_list(numbered, 2), format_list(ignored)
        )
    return ids, numbered, False


def filled_columns(table: Table) -> list[str]:
    """Without the nameless, empty ones that separators at the end of each line make."""
    columns = table.columns
    while len(columns) > 1 and columns[-1] == f"column{len(columns) - 1}" and not table.sample(columns[-1]):
        columns = columns[:-1]
    return columns


def refuse_summary_row(names: NDArray[Any] | None, table: Table, row: int) -> None:
    """`names` are the ids or labels of a spreadsheet's last rows, which end at `row`."""
    if (
        names is not None
        and names[-1].casefold() in _SUMMARIES
        and (names == names[-1]).sum() == 1 < len(names)
    ):
        raise InputError(f'{table.place(row)}: "{names[-1]}" reads as a summary: delete or rename the row')


def pandas_index(table: Table) -> str | None:
    unnamed = table.dialect and not table.dialect.header[0] and table.columns[1:2] != ["column1"]
    names = [table.columns[0]] if unnamed else ["Unnamed: 0", "__index_level_0__"]
    return next((name for name in names if name in table.types), None)


def _numbered(columns: list[str]) -> list[str]:
    """The columns that belong to a series such as f0, f1, f2, each series in the order of its numbers."""
    parts = {column: match.groups() for column in columns if (match := _NUMBERED.fullmatch(column))}
    stems = [stem for stem, count in Counter(stem for stem, _ in parts.values()).items() if count > 1]
    series = [column for column, (stem, _) in parts.items() if stem in stems]
    return sorted(series, key=lambda column: (stems.index(parts[column][0]), int(parts[column][1])))

"""The table that `images label` takes: a row for each verdict on an image or a group."""

import logging
import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd
import pyarrow as pa

from firstsight.pipelines.images.model.model import UNKNOWN
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.matrices.class_names import as_text
from firstsight.storage.matrices.features import IDS
from firstsight.storage.matrices.reader import HEADER_WORDS, LABELS, column_text
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.table import read_table
from firstsight.storage.tables.text import as_names, unguard_formula

log = logging.getLogger(__name__)

CONFIRM, CORRECT, DISMISS, EXCLUDE, UNDO = VERDICTS = ("confirm", "correct", "dismiss", "exclude", "undo")

_COLUMNS = {
    "image": ("image", *IDS),
    "group": ("cluster_id", "group_id", "cluster", "group"),
    "label": (*LABELS, "name"),
    "verdict": ("verdict", "action", "decision"),
}
_EXPORTED = ("is_novel", "fits_name", "seen_label", "unseen_label")  # they tell an export's own label
_TRUTH = {"true": True, "1": True, "false": False, "0": False}
_SPELLINGS = {verdict + ending: verdict for verdict in VERDICTS for ending in ("", "d", "ed")}
_BLANKS = ("NA", "NaN", "nan", "N/A", "n/a", "#N/A")  # as R, pandas and spreadsheets write an empty cell


@dataclass(frozen=True)
class Verdict:
    """A row of the table. It is about its `image` if it names one, and otherwise about its `group`."""

    image: str
    group: str
    label: str
    verdict: str


def read_verdicts(table: PathLike | pd.DataFrame, classes: Container[str]) -> tuple[list[Verdict], str]:
    """The rows that say something, and what to call the table in a message. `classes` are the known ones."""
    where, columns = _columns(table)
    if not (columns.keys() & {"image", "group"} and columns.keys() & {"label", "verdict"}):
        raise InputError(
            f'{where} needs a column "image" or "group", and a column "label" or "verdict": name them so'
        )
    blank = [""] * len(next(iter(columns.values())))
    cells = {
        name: [cell if cell in classes else _plain(cell) for cell in column]
        for name, column in columns.items()
    }
    if cells.keys() >= {"label", "novelty"}:
        cells["label"] = _edited_labels(cells, cells.get("verdict", blank), where)
    typed = zip(*(cells.get(name, blank) for name in _COLUMNS), strict=True)
    rows = [_checked(Verdict(*row), classes, where) for row in typed if any(row)]
    verdicts = list(dict.fromkeys(row for row in rows if row.verdict))
    if not verdicts:
        raise InputError(f"{where} has no row with a label or a verdict: fill some in")
    if skipped := sum(not row.verdict for row in rows):
        log.info("%s: skipped %s rows with neither a label nor a verdict", where, f"{skipped:,}")
    return verdicts, where


def _columns(table: PathLike | pd.DataFrame) -> tuple[str, dict[str, list[str]]]:
    cells: Any
    if isinstance(table, pd.DataFrame):
        file, frame = Location("the table"), table.reset_index() if table.index.name else table
        cells = pa.table({str(n): as_text(c.to_numpy(object), file).tolist() for n, c in frame.items()})
    else:
        file = Location.of(table)
        if not file.is_file():
            raise InputError(f"{file}: no such file")
        cells = read_table(file, header_words=(*HEADER_WORDS, "group", "cluster", "verdict"))
    found = {role: find_column(cells.column_names, usual, file) for role, usual in _COLUMNS.items()}
    found |= {name: name for name in ("novelty", *_EXPORTED) if name in cells.column_names}
    tidy = {role: (as_names,) if role.endswith("label") else () for role in found}
    columns = {role: column_text(cells, name, file, *tidy[role]) for role, name in found.items() if name}
    return str(file), {role: column.tolist() for role, column in columns.items()}


def _edited_labels(cells: Mapping[str, list[str]], verdicts: list[str], where: str) -> list[str]:
    """The labels in a table from `images export`, less those that are still the model's own guesses."""

    def is_guess(row: int) -> bool:
        try:
            is_novel, fits_name = (_TRUTH[cells[name][row].lower()] for name in _EXPORTED[:2])
            seen, unseen = (cells[name][row] for name in _EXPORTED[2:])
        except KeyError:
            raise InputError(
                f"{where} seems to be an export, and it is unclear which labels are yours and which the "
                f"model's: keep the columns {format_list(_EXPORTED)} as they were, or keep only your rows "
                'and take out the column "novelty"'
            ) from None
        return cells["label"][row] == (seen if not is_novel else unseen if fits_name else UNKNOWN)

    return [
        "" if label and not verdicts[row] and is_guess(row) else label
        for row, label in enumerate(cells["label"])
    ]


def _plain(cell: str) -> str:
    """A cell as it was meant. pandas writes a whole number as ``3.0`` in a column that has empty cells."""
    return "" if cell in _BLANKS else re.sub(r"^(\d+)\.0$", r"\1", unguard_formula(cell))


def _checked(row: Verdict, classes: Container[str], where: str) -> Verdict:
    """The row with its verdict spelled out. A label alone corrects, unless it is itself a verdict."""
    name = row.image or row.group
    if not name:
        raise InputError(
            f'{where} has a row with "{row.label or row.verdict}" and no image or group: add one'
        )
    if not row.verdict and row.label.casefold() in _SPELLINGS and row.label not in classes:
        row = Verdict(row.image, row.group, "", row.label)
    verdict = _SPELLINGS.get(row.verdict.casefold()) if row.verdict else CORRECT if row.label else ""
    if verdict is None:
        raise InputError(f'{where}: "{name}" has the verdict "{row.verdict}": give {format_list(VERDICTS)}')
    if verdict == CORRECT and not row.label:
        raise InputError(f'{where} corrects "{name}" without a label: give one, or the verdict "confirm"')
    if verdict == EXCLUDE and not row.image:
        raise InputError(f'{where}: "exclude" takes an image out of a group: name the image, not "{name}"')
    return Verdict(row.image, row.group, row.label if verdict in (CONFIRM, CORRECT) else "", verdict)

"""Parquet as Hugging Face's datasets write it: labels as numbers, and images as structs of bytes and path."""

import json
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table
from firstsight.storage.tables.text import tidy_name


def label_names(table: Table, column: str | None) -> dict[str, str]:
    """The name of each number in a ``ClassLabel`` column, where -1 is no label. Empty for any other."""
    if table.format != "parquet" or table.types.get(column or "") in (None, "VARCHAR"):
        return {}
    try:
        names = json.loads(pq.read_schema(table.path).metadata[b"huggingface"])["info"]["features"][column]
        return {"-1": "", "": ""} | {str(at): tidy_name(name) for at, name in enumerate(names["names"])}
    except (TypeError, KeyError, ValueError):
        return {}


def named_labels(labels: NDArray[Any], names: dict[str, str], file: object) -> NDArray[Any]:
    """The labels with their numbers replaced by the `names` from `label_names`, if there are any."""
    if not names:
        return labels
    try:
        return np.array([names[label] for label in labels.tolist()], TEXT)
    except KeyError as error:
        raise InputError(f"{file} has the label {error}, which its list of classes lacks: mend it") from None


def path_field(table: Table, column: str) -> str | None:
    """The Parquet field with a column's ids. For images it is their path, or None if those are no ids."""
    if not (
        table.types[column].startswith("STRUCT") and "path VARCHAR" in table.types[column].replace('"', "")
    ):
        return column
    query = f"SELECT count(DISTINCT {identifier(column)}.path) = count(*) FROM rows"
    return f"{column}.path" if table.db.execute(query).fetchall()[0][0] else None

"""Labels, ids and class names as text, and when two spellings name the same class."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.tables.text import tidy_name

TEXT = np.dtypes.StringDType()

_GAPS = re.compile(r",?[\s_]+|(?<=\w)[+,-](?=\w)")


def name_words(name: str) -> list[str]:
    return [word for word in _GAPS.split(unicodedata.normalize("NFKC", name)) if word]


def name_key(name: str) -> str:
    """A key that is the same for every spelling of a name.

    >>> name_key("Lawn Mower") == name_key("lawn_mower") == name_key("lawn+mower")
    True
    """
    return " ".join(name_words(name)).casefold()


def spelled_like(names: Iterable[str], classes: Collection[str]) -> list[str]:
    """Each name as `classes` spell it. An exact match wins, as two classes may differ only in case.

    >>> spelled_like(["Lawn Mower", "A", "otter"], ["lawn_mower", "A", "a"])
    ['lawn_mower', 'A', 'otter']
    """
    exact, spellings = set(classes), {name_key(name): name for name in classes}
    return [name if name in exact else spellings.get(name_key(name), name) for name in names]


def as_array(values: Any) -> NDArray[Any]:
    """`numpy.asarray`, except that a list of text stays objects, in place of being padded to its longest."""
    is_text = isinstance(values, list | tuple) and values and all(isinstance(v, str) for v in values)
    return np.array(values, object) if is_text else np.asarray(values)


def every_label(labels: Any) -> NDArray[Any]:
    """The labels as an array, if none is missing. NumPy would turn a NaN among texts into the text nan."""
    if (missing := pd.isna(np.asarray(labels, object).ravel())).any():
        raise ValueError(f"reference {missing.argmax()} has no label")
    return np.asarray(labels)


def as_text(values: NDArray[Any], where: object) -> NDArray[Any]:
    """Labels or ids of any type as text. A missing one is empty, and 3.0 becomes ``3``."""
    if values.dtype.kind in "UTiub":
        return values.astype(TEXT)
    codes, distinct = pd.factorize(values.astype(object))
    try:
        return np.array([*map(_text, distinct), ""], TEXT)[codes]
    except UnicodeDecodeError as error:
        raise InputError(
            f"{where} holds {error.object!r}, which is not UTF-8 text: save it as UTF-8"
        ) from None


def tidy_labels(labels: NDArray[Any]) -> NDArray[Any]:
    """Labels from an array, spelled as they would be from a table."""
    codes, distinct = pd.factorize(labels.astype(object))
    return np.array(list(map(tidy_name, distinct)), TEXT)[codes]


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)

"""The error for a user's mistake, and how it lists things."""

from collections.abc import Collection
from itertools import islice


class InputError(ValueError):
    """Something that the user can mend. The message names the place, the value and the cure."""


def format_list(items: Collection[object], most: int = 5) -> str:
    """The first few items for a message, text in quotes.

    >>> format_list(["a", "b", "c"], most=2)
    '"a", "b" and 1 more'
    """
    shown = ", ".join(f'"{item}"' if isinstance(item, str) else str(item) for item in islice(items, most))
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"

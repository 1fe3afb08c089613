"""Where in time a dump's rows lie, in few enough numbers to keep in the manifest."""

import numpy as np

from firstsight.storage.tables.sql import Database
from firstsight.storage.trends.stored.steps import Step

Stretch = tuple[int, int, int]
"""A run of rows with no pause between them: its first time, its last, and its weight in posts."""

PAUSE = 450  # seconds; a judgement. Only longer gaps can set stray times apart from the rest

# A table's rows for one time are right or wrong together, so they weigh as a few posts. A judgement.
_STAMP_WEIGHT = 4
_MAX_STRETCHES = 1024  # a judgement: the longest pauses are the ones that matter


def find_stretches(db: Database, part: str, is_table: bool, step: Step) -> list[Stretch]:
    """The stretches of the rows that the SQL `part` names. In a table, one `step` is no pause."""
    weight = f"{_STAMP_WEIGHT} * count(DISTINCT time)" if is_table else "count(*)"
    query = f"""SELECT min(time), max(time), {weight} FROM {part} WHERE time IS NOT NULL
        GROUP BY time // {PAUSE} ORDER BY 1"""
    first, last, weights = (
        np.asarray(column, np.int64) for column in db.execute(query).fetchnumpy().values()
    )
    if not len(first):
        return []
    gaps = first[1:] - last[:-1]
    longest = np.argsort(-gaps, kind="stable")[: _MAX_STRETCHES - 1]
    starts = np.sort([0, *longest[gaps[longest] > max(PAUSE, 1.5 * step.seconds * (step.seen > 1))] + 1])
    columns = first[starts], np.maximum.reduceat(last, starts), np.add.reduceat(weights, starts)
    return list(zip(*(column.tolist() for column in columns), strict=True))

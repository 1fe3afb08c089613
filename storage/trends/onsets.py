"""The table of past trends: which topic took off, and when."""

import tempfile
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.tables.columns import require_column
from firstsight.storage.tables.sql import identifier
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.tables.text import as_names
from firstsight.storage.tables.times import TIME_NAMES, TimeOptions, not_a_time, time_sql
from firstsight.storage.trends.column_names import TOPIC_NAMES

HEADER_WORDS = ("topic", "hashtag", "onset")  # these tell a header from a title above it


def read_onsets(source: PathLike | pd.DataFrame, clock: TimeOptions | None = None) -> pd.DataFrame:
    """Columns ``topic`` (text) and ``onset`` (naive UTC), in the order of the file or the data frame."""
    if isinstance(source, pd.DataFrame):
        return _read_frame(source, clock)

    def read(table: Table) -> pd.DataFrame:
        topic = require_column(table.columns, (*TOPIC_NAMES, "name"), table.file)
        onset = require_column(table.columns, ("onset", "onset_time", *TIME_NAMES, "start"), table.file)
        time = time_sql(table, onset, clock or TimeOptions())
        rows = f"""SELECT {table.text(topic)} AS topic, {time} AS onset,
            {identifier(onset)}::VARCHAR AS written FROM rows"""
        query = f"SELECT topic, onset, CASE WHEN onset IS NULL THEN written END FROM ({rows})"
        found = table.db.sql(query).to_arrow_table()
        cells, times, unread = (column.combine_chunks() for column in found.columns)
        names, given = as_names(cells.fill_null("")), times.is_valid()
        # A topic that is listed with no onset never trended.
        if (row := pc.index(pc.not_equal(pc.utf8_trim_whitespace(unread), ""), True).as_py()) >= 0:
            raise InputError(f'{table.place(row)}: "{unread[row]}" in "{onset}" {not_a_time(table, onset)}')
        if (row := pc.index(pc.and_(given, pc.equal(names, "")), True).as_py()) >= 0:
            raise InputError(f'{table.place(row)}: "{topic}" is empty: name the topic, or delete the row')
        frame: pd.DataFrame = pa.table({"topic": names, "onset": times}).filter(given).to_pandas()
        return frame.astype({"onset": "datetime64[ns]"})

    return scan_table(Location.of(source), read, header_words=HEADER_WORDS)


def _read_frame(frame: pd.DataFrame, clock: TimeOptions | None) -> pd.DataFrame:
    """Read a data frame by way of CSV, so that both follow the same rules."""
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
        frame.to_csv(path := Path(scratch, "onsets.csv"), index=any(frame.index.names))
        try:
            return read_onsets(path, clock)
        except InputError as error:
            raise InputError(str(error).replace(str(Location.of(path)), "the onsets table")) from None

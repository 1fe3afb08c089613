"""The table of past trends: which topic took off, and when."""

import pandas as pd

from firstsight.storage.errors import InputError
from firstsight.storage.locations import Location, PathLike
from firstsight.storage.sql import identifier
from firstsight.storage.tables import Table, find_column, scan_table
from firstsight.storage.times import NOT_A_TIME, TIME_NAMES, Clock, time_sql
from firstsight.storage.topics import name_sql

TOPIC_NAMES = ("topic", "hashtag", "tag", "term", "keyword", "query", "trend", "page", "article", "ticker")


def read_onsets(path: PathLike, clock: Clock | None = None) -> pd.DataFrame:
    """Columns ``topic`` (text) and ``onset`` (naive UTC), in the file's order."""

    def read(table: Table) -> pd.DataFrame:
        topic = find_column(table.columns, (*TOPIC_NAMES, "name"), table.file)
        onset = find_column(table.columns, ("onset", "onset_time", *TIME_NAMES, "start"), table.file)
        rows: pd.DataFrame = table.db.sql(
            f"""SELECT nullif({name_sql(table.text(topic))}, '') AS topic,
                    {time_sql(table, onset, clock or Clock())} AS onset,
                    nullif(trim({identifier(onset)}::VARCHAR), '') AS written FROM rows"""
        ).df()
        # A topic that is listed with no onset never trended.
        rows = rows[rows["written"].notna()]
        for row in rows.index[rows["onset"].isna()]:
            raise InputError(f'{table.place(row)}: "{rows["written"][row]}" in "{onset}" {NOT_A_TIME}')
        for row in rows.index[rows["topic"].isna()]:
            raise InputError(f'{table.place(row)}: "{topic}" is empty: name the topic, or delete the row')
        return rows[["topic", "onset"]].astype({"onset": "datetime64[ns]"}).reset_index(drop=True)

    return scan_table(Location.of(path), read)

"""The table of an editor's verdicts: which alerts were right, and which were wrong."""

import pandas as pd

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.tables.columns import require_column
from firstsight.storage.tables.table import Table, scan_table
from firstsight.storage.tables.text import tidy_name, unguard_formula
from firstsight.storage.tables.times import TIME_NAMES, TimeOptions, not_a_time, time_sql
from firstsight.storage.trends.column_names import TOPIC_NAMES
from firstsight.storage.trends.text.topics import fold

HEADER_WORDS = ("topic", "verdict")

_TYPES = {"topic": "str", "time": "M8[ns]", "right": "bool"}


def is_blank(file: Location) -> bool:
    """Whether someone has emptied the file, to take back every verdict."""
    return (content := file.read()) is not None and not content.strip(b"\xef\xbb\xbf \t\r\n")


def read_verdicts(path: PathLike) -> pd.DataFrame:
    """Columns ``topic``, ``time`` (naive UTC) and ``right``. An alert's last row counts."""
    if is_blank(file := Location.of(path)):
        return pd.DataFrame({"topic": [], "time": [], "right": []}).astype(_TYPES)

    def read(table: Table) -> pd.DataFrame:
        topic, time, verdict = (
            require_column(table.columns, names, table.file)
            for names in (TOPIC_NAMES, TIME_NAMES, ("verdict",))
        )
        rows: pd.DataFrame = table.db.sql(
            f"""SELECT coalesce({table.text(topic)}, '') AS topic,
                {time_sql(table, time, TimeOptions())} AS time,
                coalesce({table.text(verdict)}, '') AS verdict FROM rows"""
        ).df()
        rows["topic"] = rows["topic"].map(tidy_name).map(unguard_formula).astype(str)
        rows["verdict"] = rows["verdict"].map(lambda word: fold(word).strip().rstrip(".!"))
        for row in rows.index[~rows["verdict"].isin(["right", "wrong", ""])][:1]:
            raise InputError(
                f'{table.place(row)}: "{rows["verdict"][row]}" is no verdict: write right or wrong'
            )
        for row in rows.index[rows["time"].isna() & (rows["verdict"] != "")][:1]:
            raise InputError(f'{table.place(row)}: the value in "{time}" {not_a_time(table, time)}')
        rows = rows.drop_duplicates(["topic", "time"], keep="last").query("verdict != ''")
        return rows[["topic", "time"]].assign(right=rows["verdict"] == "right").reset_index(drop=True)

    return scan_table(file, read, header_words=HEADER_WORDS).astype(_TYPES)

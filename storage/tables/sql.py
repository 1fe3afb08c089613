"""DuckDB connections that download nothing and use bounded memory, and quoting for SQL."""

import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection

_BASE_MB, _THREAD_MB = 400, 200  # a judgement: it bounds each task, and several tasks run at once


def connect(threads: int = 1) -> Database:
    """An empty database in UTC. It reads local files only."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "threads": threads,
            "temp_directory": str(Path(tempfile.gettempdir(), f"firstsight-{uuid.uuid4().hex}")),
        }
    )
    db.execute("SET TimeZone = 'UTC'")
    with suppress(duckdb.InvalidInputException):  # a notebook with no ipywidgets has no bar, and refuses this
        db.execute("SET enable_progress_bar = false")
    limit_memory(db)
    return db


def thread_count(db: Database) -> int:
    return int(db.execute("SELECT current_setting('threads')").fetchall()[0][0])


def limit_memory(db: Database, columns: int = 0, extra_mb: int = 0) -> None:
    """Make DuckDB spill to disk past a limit, which allows for each thread's vector of each column."""
    db.execute(
        f"SET memory_limit = '{_BASE_MB + extra_mb + thread_count(db) * (_THREAD_MB + columns // 2)}MB'"
    )


def identifier(name: str) -> str:
    """A column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    """A string in SQL."""
    quoted = "'" + str(text).replace("'", "''") + "'"
    return "(" + quoted.replace("\0", "' || chr(0) || '") + ")" if "\0" in quoted else quoted


def copy_to(db: Database, query: str, path: Path) -> int:
    """Write a query's result as Parquet, in order, and give its number of rows."""
    return int(db.execute(f"COPY ({query}) TO {literal(path)} (FORMAT parquet)").fetchall()[0][0])

"""DuckDB, set up so that it fetches nothing and holds little, and users' text made safe for it."""

import tempfile
import uuid
from pathlib import Path

import duckdb

Database = duckdb.DuckDBPyConnection

_MEGABYTES = 400, 200  # for a connection, and more for each thread; past that, DuckDB spills to disk


def connect(threads: int = 1) -> Database:
    """An empty database in UTC. It reads local files only."""
    db = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "enable_external_file_cache": False,
            "threads": threads,
            "memory_limit": f"{_MEGABYTES[0] + _MEGABYTES[1] * threads}MB",
            "temp_directory": str(Path(tempfile.gettempdir(), f"firstsight-{uuid.uuid4().hex}")),
        }
    )
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def identifier(name: str) -> str:
    """A column's name in SQL."""
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    """A string in SQL."""
    return "'" + str(text).replace("'", "''") + "'"


def copy_to(db: Database, query: str, path: Path, rows_per_group: int = 122_880) -> None:
    """Write a query's result as Parquet, in order."""
    db.execute(f"COPY ({query}) TO {literal(path)} (FORMAT parquet, ROW_GROUP_SIZE {rows_per_group})")

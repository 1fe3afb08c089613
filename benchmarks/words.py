"""`trends ingest --topics words` beside DuckDB splitting the same posts and grouping them by word and bucket.

    uv run python benchmarks/words.py DATA/streams/headlines/posts.parquet --copies 10 --days 14

The posts need the columns time, author and text. As they are, the headlines are a thin stream, for which most
of the work is writing zeros. `--copies` and `--days` make a busier one of them: each copy has its own authors
and times. Each figure comes from a process of its own, and leaves out the time that Python takes to import.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import duckdb
from timing import in_process, machine, table

USES = r"""SELECT unnest(list_distinct(regexp_extract_all(lower(text), '\pL[\pL\pN]{{2,}}'))) AS word,
    epoch(time)::BIGINT // 900 AS bucket, author FROM '{folder}/dumps/*.parquet'"""
QUERIES = {
    "DuckDB: posts": f"SELECT word, bucket, count(*) FROM ({USES}) GROUP BY ALL",
    "DuckDB: posts and authors": f"""SELECT word, bucket, count(*), count_if(gap > 24 OR gap IS NULL) FROM (
        SELECT *, bucket - lag(bucket) OVER (PARTITION BY word, author ORDER BY bucket) AS gap FROM ({USES}))
        GROUP BY ALL""",
}


def timed(call):
    start, cpu = time.perf_counter(), time.process_time()
    call()
    return [time.perf_counter() - start, time.process_time() - cpu]


def run(name, folder, workers):
    if name in QUERIES:
        db = duckdb.connect(config={"threads": workers, "temp_directory": f"{folder}/spill"})
        db.execute("SET enable_progress_bar = false")
        return timed(lambda: db.execute(f"CREATE TABLE counts AS {QUERIES[name].format(folder=folder)}"))
    import dask.array  # noqa: F401  (xarray and Dask import these two on first use)
    import distributed  # noqa: F401

    from firstsight.trends import ingest

    options = {"topics": "words", "bin": "15min", "workers": workers}
    return timed(lambda: ingest(f"{folder}/dumps", f"{folder}/counts.zarr", **options))


def write_dumps(source, folder, copies, days):
    """One dump for each copy, which fills its share of the days."""
    db = duckdb.connect(config={"threads": 1})
    first, last, rows = db.sql(
        f"SELECT epoch(min(time)), epoch(max(time)), count(*) FROM '{source}'"
    ).fetchall()[0]
    seconds = days * 86_400 / copies if days else last - first
    for copy in range(copies):
        moment = f"to_timestamp({first} + ({copy} + (epoch(time) - {first}) / {last - first}) * {seconds})"
        posts = f"SELECT {moment} AS time, author || '{copy}' AS author, text FROM '{source}'"
        db.execute(f"SET enable_progress_bar = false; COPY ({posts}) TO '{folder}/{copy:03}.parquet'")
    return rows * copies


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("posts")
    parser.add_argument("--copies", type=int, default=1)
    parser.add_argument("--days", type=float)
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options, rows = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder:
        (dumps := Path(folder, "dumps")).mkdir()
        posts = write_dumps(options.posts, dumps, options.copies, options.days)
        for name in [*QUERIES, "ingest"]:
            code = "import words, json, sys; print(json.dumps(words.run(*sys.argv[1:])))"
            line, peak = in_process(
                code, name, folder, options.workers, PYTHONPATH=str(Path(__file__).parent)
            )
            rows.append([name, *(round(value, 2) for value in json.loads(line)), round(peak)])
    rows = [[*row, round(rows[-1][1] / row[1], 2)] for row in rows]
    header = ["", "seconds", "CPU seconds", "peak MB", "ingest's time over this"]
    table(f"{posts:,} posts, {options.workers} workers, on {machine()}", header, rows)


if __name__ == "__main__":
    main()

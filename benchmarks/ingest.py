"""`trends ingest` beside a bare DuckDB grouping of the same files by tag and bucket.

    uv run python benchmarks/ingest.py --posts 50000000

The posts are generated: a week of them in order of time, with ids, over long-tailed hashtags. Each figure
comes from a process of its own, and leaves out the time that Python takes to import.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
from timing import in_process, machine, table

WEEK = 7 * 86_400
STAGES = {
    "take_in": "files to parts",
    "tally": "tallies",
    "assign_rows": "rows",
    "merge_tallies": "cells",
    "write": "blocks",
}


def generate(path: Path, start: int, stop: int, options: argparse.Namespace) -> None:
    """Posts `start` to `stop`. A tag's share falls as 1 / rank, and a post has up to three."""

    def tag(slot: int, percent: int) -> str:
        rank = f"pow({options.topics}, (hash(hash(n + {slot} * 2 ** 40)) % 1000003) / 1000003)::INT"
        return f"CASE WHEN hash(hash(n, {slot})) % 100 < {percent} THEN ' #Tag' || {rank} END"

    moment = f"TIMESTAMP '2024-03-04' + to_seconds(n * {WEEK} // {options.posts})"
    # A child's peak memory starts from its parent's, so this process stays small.
    duckdb.connect(config={"threads": 1, "memory_limit": "150MB"}).execute(
        f"""SET enable_progress_bar = false; COPY (
            SELECT (1764000000000000000 + n * 4194304 + (hash(n) % 4194304)::BIGINT)::VARCHAR AS id,
                strftime({moment}, '%Y-%m-%dT%H:%M:%SZ') AS created_at,
                concat('just saw this and had to share it with everyone ', n % 997,
                    {tag(1, 75)}, {tag(2, 25)}, {tag(3, 8)}) AS text
            FROM range({start}, {stop}) AS posts(n)
        ) TO '{path}' (FORMAT {options.format.replace("jsonl", "json")})"""
    )


def bare(folder: str, workers: str) -> dict[str, float]:
    """No checks, no ids, no Unicode folding and nothing written."""
    db = duckdb.connect(config={"threads": workers, "temp_directory": f"{folder}/spill"})
    db.execute("SET enable_progress_bar = false")
    suffix = next(Path(folder, "dumps").iterdir()).suffix
    start, cpu = time.perf_counter(), time.process_time()
    db.execute(
        rf"""CREATE TABLE counts AS SELECT tag, bucket, count(*) AS count FROM (
            SELECT unnest(list_distinct(regexp_extract_all(lower(text), '#[\pL\pM\pN_]+'))) AS tag,
                epoch(created_at::TIMESTAMP)::BIGINT // 120 AS bucket
            FROM '{folder}/dumps/*{suffix}') GROUP BY ALL"""
    )
    return {"seconds": time.perf_counter() - start, "cpu": time.process_time() - cpu}


def ours(folder: str, workers: str) -> dict[str, float]:
    from firstsight.pipelines.trends.ingest import step

    seconds: dict[str, float] = {}

    def timed(label: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **options: Any) -> Any:
            start = time.perf_counter()
            result = function(*args, **options)
            seconds[label] = time.perf_counter() - start
            return result

        return call

    for name, label in STAGES.items():
        setattr(step, name, timed(label, getattr(step, name)))
    cpu = time.process_time()
    timed("seconds", step.ingest)(f"{folder}/dumps", f"{folder}/counts.zarr", workers=workers)
    return seconds | {"cpu": time.process_time() - cpu}


def measure(name: str, function: str, folder: Path, workers: int) -> list[Any]:
    """A row of the table, from a new process."""
    code = f"import ingest, json, sys; print(json.dumps(ingest.{function}(*sys.argv[1:])))"
    line, megabytes = in_process(code, folder, workers, PYTHONPATH=str(Path(__file__).parent))
    seconds = json.loads(line)
    stages = (round(seconds[label], 2) if label in seconds else "" for label in STAGES.values())
    return [name, round(seconds["seconds"], 2), round(seconds["cpu"], 2), round(megabytes), *stages]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--posts", type=int, default=5_000_000)
    parser.add_argument("--topics", type=int, default=100_000)
    parser.add_argument("--files", type=int, default=8)
    parser.add_argument("--format", choices=["csv", "jsonl", "parquet"], default="jsonl")
    parser.add_argument("--workers", type=int, default=os.cpu_count())
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (dumps := folder / "dumps").mkdir()
        for n in range(options.files):
            ends = (options.posts * at // options.files for at in (n, n + 1))
            generate(dumps / f"{n:04}.{options.format}", *ends, options)
        size = sum(file.stat().st_size for file in dumps.iterdir())
        rows = [measure("bare DuckDB", "bare", folder, options.workers)]
        rows.append(measure("ingest", "ours", folder, options.workers))
        more = options.posts + max(options.posts * 600 // WEEK, 1)
        generate(dumps / f"new.{options.format}", options.posts, more, options)
        rows.append(measure("ingest of 10 more minutes", "ours", folder, options.workers))
    title = f"{options.posts:,} posts in {size / 1e6:,.0f} MB of {options.format}, {options.workers} workers"
    table(title, ["", "seconds", "CPU seconds", "peak MB", *STAGES.values()], rows)
    print(f"\nIngest takes {rows[1][1] / rows[0][1]:.2f} times as long as bare DuckDB on {machine()}")


if __name__ == "__main__":
    main()

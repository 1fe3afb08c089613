"""Each reader on a large file, beside its library's bare read of the same file, on one core.

    uv run python benchmarks/readers.py

The bare read checks nothing, and is told or guesses the types. It ends with what the reader ends with: a
Parquet file for counts and posts, and arrays in memory for the others.
"""

import argparse
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ingest import generate
from timing import machine, on_one_core, table

from firstsight.storage.files.locations import Location
from firstsight.storage.images.class_vectors import class_vectors
from firstsight.storage.matrices import features, series
from firstsight.storage.matrices.labels import read_labels
from firstsight.storage.trends.dumps.dump_reader import write_part
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.onsets import read_onsets

STAMP = "TIMESTAMP '2024-03-04' + to_minutes({})"


def database():
    db = duckdb.connect(config={"threads": 1})
    db.execute("SET enable_progress_bar = false")
    return db


def save(path, columns, rows, options=""):
    database().execute(f"COPY (SELECT {columns} FROM range({rows}) AS t(n)) TO '{path}' {options}")


def noise(count):
    return ", ".join(f"round(random() * 2 - 1, 5) AS f{at}" for at in range(count))


def dump(path, query):
    part = path.with_name("part.parquet")
    return (
        lambda: write_part(Location.of(path), Location.of(part), ReadOptions(hash_key="0" * 16), None, 1),
        lambda: database().execute(f"COPY ({query.format(repr(str(path)))}) TO '{part}'"),
    )


def long_counts(path, scale):
    columns = f"{STAMP.format('n // 1000')} AS time, 'topic' || n % 1000 AS topic, hash(n) % 500 AS count"
    save(path, columns, 5000 * scale)
    return dump(path, "FROM {}")


def wide_counts(path, scale):
    counts = ", ".join(f"hash(n, {at}) % 500 AS topic{at}" for at in range(200))
    save(path, f"{STAMP.format('n')} AS time, {counts}", 40 * scale)
    return dump(path, "UNPIVOT {} ON COLUMNS(* EXCLUDE time)")


def posts(path, scale):
    generate(
        path, 0, 1500 * scale, argparse.Namespace(posts=20_000_000, topics=100_000, format=path.suffix[1:])
    )
    return dump(path, r"SELECT id, created_at, regexp_extract_all(text, '#[\pL\pM\pN_]+') FROM {}")


def onsets(path, scale):
    save(path, f"'topic' || n AS topic, {STAMP.format('n')} AS onset", 2000 * scale)
    return lambda: read_onsets(path), lambda: database().execute(f"FROM '{path}'").df()


def labels(path, scale):
    save(path, "'image' || n || '.jpg' AS id, 'class' || hash(n) % 1000 AS label", 2000 * scale)
    return (
        lambda: read_labels(Location.of(path), None, None),
        lambda: database().execute(f"FROM '{path}'").fetchnumpy(),
    )


def image_features(path, scale):
    if path.suffix == ".csv":
        save(path, f"'image' || n AS id, {noise(384)}", 30 * scale)
    else:
        values = np.random.default_rng(0).random((300 * scale, 384), np.float32)
        if path.suffix == ".npy":
            np.save(path, values)
        else:
            pq.write_table(
                pa.table({"features": pa.FixedSizeListArray.from_arrays(values.ravel(), 384)}), path
            )
    bare = {
        ".csv": lambda: database().execute(f"FROM '{path}'").fetchnumpy(),
        ".npy": lambda: np.load(path),
        ".parquet": lambda: pq.read_table(path, use_threads=False),
    }
    return lambda: features.scan_features(Location.of(path), features.ColumnOptions(), drain), bare[
        path.suffix
    ]


def word_vectors(path, scale):
    save(path, f"'word' || n, {noise(100)}", 100 * scale, "(FORMAT csv, HEADER false, DELIMITER ' ')")
    names = [f"word{n}" for n in range(0, 100 * scale, scale)]
    query = f"FROM read_csv('{path}', sep = ' ', quote = '', header = false) WHERE column000 IN {names}"
    return lambda: class_vectors(path, names), lambda: database().execute(query).fetchnumpy()


def time_series(path, scale):
    def ours():
        return series.scan_series(Location.of(path), series.LabelHints("label"), drain)

    if path.suffix == ".tsv":
        save(path, f"n % 3, {noise(256)}", 40 * scale, "(FORMAT csv, HEADER false, DELIMITER '\t')")
        return ours, lambda: database().execute(f"FROM '{path}'").fetchnumpy()
    save(path, noise(256), 20 * scale, "(FORMAT csv, HEADER false)")
    path.write_text("@problemName noise\n@data\n" + path.read_text())
    return ours, lambda: np.loadtxt(path, delimiter=",", skiprows=2)


def drain(pieces):
    return sum(len(piece[0]) for piece in pieces)


CASES = [
    ("counts, long", "csv", "DuckDB", long_counts),
    ("counts, long", "parquet", "DuckDB", long_counts),
    ("counts, wide", "csv", "DuckDB", wide_counts),
    ("posts", "jsonl", "DuckDB", posts),
    ("posts", "csv", "DuckDB", posts),
    ("onsets", "csv", "DuckDB", onsets),
    ("labels", "csv", "DuckDB", labels),
    ("features", "npy", "NumPy", image_features),
    ("features", "parquet", "Arrow", image_features),
    ("features", "csv", "DuckDB", image_features),
    ("word vectors", "txt", "DuckDB", word_vectors),
    ("series", "tsv", "DuckDB", time_series),
    ("series", "ts", "NumPy", time_series),
]


def cpu_seconds(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def rows(only, scale, rounds):
    for name, suffix, library, make in CASES:
        if only in f"{name} {suffix}":
            with tempfile.TemporaryDirectory() as scratch:
                calls = make(path := Path(scratch, f"large.{suffix}"), scale)
                ours, bare = np.min([list(map(cpu_seconds, calls)) for _ in range(rounds)], axis=0)
                size = f"{path.stat().st_size / 1e6:.0f}"
            yield name, suffix, size, f"{ours:.2f}", f"{bare:.2f}", library, f"{ours / bare:.2f}"


if __name__ == "__main__":
    on_one_core()
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", default="", help='such as "posts" or "features csv"')
    parser.add_argument("--scale", type=int, default=1000, help="the files grow with it")
    parser.add_argument("--rounds", type=int, default=2, help="the best counts")
    options = parser.parse_args()
    print(machine())
    header = ["Reader", "Format", "MB", "CPU seconds", "Bare", "Library", "Ratio"]
    table("Readers", header, rows(**vars(options)))

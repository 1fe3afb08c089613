"""The first stage of ingest: each new file is converted, once, into a Parquet file called a part."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from firstsight.pipelines.runtime.cluster import check_visible, current_client, run_tasks, thread_count
from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import file_fingerprint, fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import compression_suffix, unpacked_fingerprint
from firstsight.storage.store.manifest import Dump
from firstsight.storage.tables.bad_rows import HEADER
from firstsight.storage.trends.dump_reader import write_part
from firstsight.storage.trends.layouts import ReadOptions
from firstsight.storage.trends.parts import DumpSummary
from firstsight.storage.trends.steps import Step

_MAX_SIZED = 100  # files. A judgement: with more, each gets one thread, so their sizes are not looked up


@dataclass(frozen=True)
class Source:
    """A dump that has been read. Its files in the store's folder of parts start with `name`."""

    file: Location
    name: str
    part: DumpSummary


def read_dumps(
    stamps: Mapping[Location, str], folder: Location, reading: ReadOptions, set_aside: bool
) -> dict[Location, Dump]:
    """Read the files on Dask, and write their parts into `folder`."""
    check_visible(*stamps)
    threads = share_threads([file.fs.size(file.url) if len(stamps) < _MAX_SIZED else 1 for file in stamps])
    tasks = [(_read, (file, folder, reading, set_aside, n)) for file, n in zip(stamps, threads, strict=True)]
    results = run_tasks(tasks, "Reading")
    return {file: Dump(stamps[file], *result) for file, result in zip(stamps, results, strict=True)}


def match_compressed(
    dumps: Mapping[Location, Dump], new: Mapping[Location, Dump], named: Collection[Location]
) -> dict[Location, Dump]:
    """The dumps, with a compressed copy given the digest of its original, as after a log's rotation.

    Decompressing is slow, so it is done only for the files `named` in this run that have the same number of
    rows and the same first and last time as another.
    """

    def outline(dump: Dump) -> tuple[int, ...]:
        return tuple(dump.facts["part"][name] for name in ("rows", "first", "last"))

    alike: dict[tuple[int, ...], set[str]] = {outline(dump): set() for dump in new.values()}
    for dump in dumps.values():
        alike.get(outline(dump), set()).add(dump.digest)
    packed = {
        dumps[file].digest: file
        for file in named
        if len(alike.get(outline(dumps[file]), ())) > 1 and compression_suffix(file)
    }
    tasks = [(unpacked_fingerprint, (file,)) for file in packed.values()]
    digests = dict(zip(packed, run_tasks(tasks, "Comparing"), strict=True))
    return {file: replace(dump, digest=digests.get(dump.digest, dump.digest)) for file, dump in dumps.items()}


def as_source(file: Location, dump: Dump) -> Source:
    facts = dump.facts["part"]
    return Source(file, dump.facts["name"], DumpSummary(**facts | {"step": Step(**facts["step"])}))


def distinct_sources(dumps: Mapping[Location, Dump]) -> list[Source]:
    """The dumps that have rows, with copies left out, in an order that does not depend on their arrival."""
    sources = {
        (dump.digest, dump.facts["part"]["topic"] or ""): as_source(file, dump)
        for file, dump in sorted(dumps.items(), reverse=True)
    }
    return [source for _, source in sorted(sources.items()) if source.part.rows]


def share_threads(sizes: Sequence[float]) -> list[int]:
    """DuckDB's threads for each task, so that one large task can use the cores that others leave idle."""
    client, total, whole = current_client(), thread_count(), sum(sizes) or 1
    most = min(client.nthreads().values(), default=1) if client else total
    return [max(1, min(most, round(total * size / whole))) for size in sizes]


def check_set_aside(target: Location) -> None:
    if target.exists() and not (
        target.fs.isfile(target.url) and target.fs.head(target.url, len(HEADER)) == HEADER
    ):
        raise InputError(f"{target} exists and is not a list of bad rows: choose another --set-aside")


def write_set_aside(target: Location, sources: Sequence[Source], folder: Location) -> None:
    """List the bad rows of all the store's files."""
    lists = [(folder / f"{source.name}.bad").read() or b"" for source in sources if source.part.set_aside]
    target.write(b"".join([HEADER, *lists]))


def _read(
    file: Location, folder: Location, reading: ReadOptions, set_aside: bool, threads: int
) -> tuple[str, dict[str, Any]]:
    digest = file_fingerprint(file)
    name = fingerprint(digest, file.name, asdict(reading), set_aside)
    # The facts are written last, so a run that was cut short finds the parts that it finished.
    if (content := (facts := folder / f"{name}.json").read()) is None:
        aside = folder / f"{name}.bad" if set_aside else None
        part = write_part(file, folder / f"{name}.parquet", reading, aside, threads)
        facts.write(content := json.dumps(asdict(part)).encode())
    return digest, {"name": name, "part": json.loads(content)}

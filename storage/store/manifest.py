"""The manifest: the files that a store has read, so that each is read once and counts once.

A file is known by its content. Its path and stamp only spare opening it again.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Generic, Literal, Self, TypeVar

import pyarrow as pa

from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.contents import prefix_digests
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.ledger import read_record
from firstsight.storage.store.outputs import Output

UNMEASURED = -1
"""The size of a dump from format version 1, which kept only a digest of its bytes as they were packed."""

_RECORD = "manifest.parquet"
_V1_DUMPS, _V1_PICTURES = "dumps.json", "pictures.parquet"
_ANY_BYTES = ("path", "origin", "problem")  # the name of a dump need not be UTF-8
_LIST_FROM = 20  # files in a remote folder. A judgement of where one listing beats a request for each


@dataclass(slots=True)
class FileRecord:
    """A file that has been read.

    Attributes:
        path: Where it was last seen.
        stamp: A fingerprint of its size and times there, or empty once another file has taken its path.
            While the stamp holds, the file is not opened again.
        size: The number of unpacked bytes that were taken in, and `digest` their fingerprint.
        problem: Why it, or the rest of it, could not be read.
    """

    path: str
    stamp: str
    size: int
    digest: str = ""
    problem: str = ""

    @property
    def gave_rows(self) -> bool:
        return not self.problem


@dataclass(slots=True)
class Dump(FileRecord):
    """A file of many rows, which may grow.

    Attributes:
        marks: Digests of its first lines, which tell what other dumps it may be the beginning of.
        within: The digest of a longer dump that holds all its rows.
        is_copy: Whether another dump stands for it, so that it does not count.
        origin: The path at which its first rows were first seen.
        facts: JSON values that the reader learned, such as the name of its part and its time span.
    """

    marks: list[str] = field(default_factory=list)
    within: str = ""
    is_copy: bool = False
    origin: str = ""
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def gave_rows(self) -> bool:
        return bool(self.facts) or not self.problem

    @property
    def file(self) -> Location:
        return Location(self.path)


@dataclass(frozen=True)
class Problem:
    """Something in a file that the latest ingest left out.

    Attributes:
        is_new: Whether the ingest before did not have it.
        attempt: For a file that gave nothing, a fingerprint of its stamp and of how it was read.
    """

    file: str
    kind: Literal["unfinished", "bad file", "bad rows", "stray times"]
    message: str
    is_new: bool = True
    attempt: str = ""


Record = TypeVar("Record", bound=FileRecord)


@dataclass
class Manifest(Generic[Record]):
    """A store's files in the order of their rows. They stay in it even if they are never named again.

    `facts` are JSON values that hold for all of them.
    """

    files: list[Record] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    facts: list[Any] = field(default_factory=list)

    @classmethod
    def read(cls, store: Location, kind: type[Record]) -> Self:
        if (table := _read_table(store)) is None:
            listed = json.loads(read_record(store, _V1_DUMPS) or "[]")
            return cls([kind(url, size=UNMEASURED, origin=url, **dump) for url, dump in listed])  # type: ignore[call-arg]
        columns = {name: table[name].to_pylist() for name in table.column_names}
        if "facts" in columns:
            columns["facts"] = json.loads(f"[{','.join(columns['facts'])}]")
            for name in _ANY_BYTES:
                columns[name] = [text.decode(errors="surrogateescape") for text in columns[name]]
        names = [column.name for column in fields(kind) if column.name in columns]
        files = [
            kind(**dict(zip(names, row, strict=True))) for row in zip(*map(columns.get, names), strict=True)
        ]
        return cls(files, _problems(table), json.loads(table.schema.metadata[b"facts"]))

    @classmethod
    def of(cls, output: Output, kind: type[Record]) -> Self:
        """That of the store at an output, even one that is to be overwritten."""
        return cls() if output.attrs is None else cls.read(output.store, kind)

    def as_records(self) -> dict[str, bytes]:
        """For `Plan.records`."""
        names = [column.name for column in fields(self.files[0] if self.files else FileRecord)]
        columns = {name: [getattr(file, name) for file in self.files] for name in names}
        if "facts" in columns:
            columns["facts"] = [json.dumps(facts, sort_keys=True) for facts in columns["facts"]]
            for name in _ANY_BYTES:
                columns[name] = [text.encode(errors="surrogateescape") for text in columns[name]]
        metadata = {"facts": json.dumps(self.facts), "problems": json.dumps(list(map(vars, self.problems)))}
        return {_RECORD: to_parquet(pa.table(columns, metadata=metadata))}


def read_problems(store: PathLike) -> list[Problem]:
    """What the latest ingest into a store left out."""
    table = _read_table(Location.of(store))
    return [] if table is None else _problems(table)


def mark_new(problems: Iterable[Problem], before: Iterable[Problem]) -> list[Problem]:
    known = {(problem.file, problem.kind, problem.message) for problem in before}
    return [replace(p, is_new=(p.file, p.kind, p.message) not in known) for p in problems]


def without_file(records: Sequence[Record]) -> list[Record]:
    """One record for each content that is no longer at any of the paths from which it was read."""
    read = [record for record in records if record.gave_rows]
    kept = {record.digest for record, found in zip(read, thread_map(_is_there, read), strict=True) if found}
    return list({record.digest: record for record in read if record.digest not in kept}.values())


def refuse_loss(store: Location, lost: Sequence[FileRecord], what: str) -> None:
    """`what` says how much the `lost` files gave the store, as in ``300 posts``."""
    if lost:
        names = format_list(list(dict.fromkeys(str(Location(record.path)) for record in lost)))
        raise InputError(
            f"{store} has the only copy of {what}, from {names}, since deleted or replaced. Starting afresh "
            "would erase them for good: choose another --out, or pass --overwrite --allow-loss"
        )


def stamp(info: Mapping[str, Any]) -> str:
    """A fingerprint of a file's metadata that changes whenever the file does."""
    # S3 gives times more exactly in a listing than for one object, so they cannot be part of its stamps.
    marks = (
        ("size", "ETag")
        if "ETag" in info
        else ("size", "mtime", "created", "etag", "generation", "last_modified")
    )
    return fingerprint([str(info.get(mark)) for mark in marks])


def stamp_now(file: Location) -> str | None:
    """A file's stamp, or None if it is gone."""
    return None if (info := file.info()) is None else stamp(info)


def stamps(files: Collection[Location]) -> dict[Location, str | None]:
    """`stamp_now` of each file, from one listing where many lie in a remote folder."""
    folders = Counter(file.url.rpartition("/")[0] for file in files if not file.is_local)
    listed = {
        f"{folder}/{name}": info
        for folder, count in folders.items()
        if count > _LIST_FROM
        for name, info in Location(folder).entries().items()
    }
    return {file: stamp(listed[file.url]) if file.url in listed else stamp_now(file) for file in files}


def sweep_parts(output: Output, keep: Collection[str]) -> None:
    """After a commit, delete the parts that no dump needs any more. `keep` may leave out suffixes."""
    stale = [
        name for name in output.parts.children() if name not in keep and name.rpartition(".")[0] not in keep
    ]
    # A JSON file marks the other files of its name as complete, so it is deleted first.
    for is_json in (True, False):
        output.parts.remove_inside([name for name in stale if name.endswith(".json") == is_json])


def _is_there(record: FileRecord) -> bool:
    """Whether a file's path still holds what was read from it, perhaps with more after it."""
    file = Location(record.path)
    if not record.stamp or (now := stamp_now(file)) is None:
        return False
    try:
        return now == record.stamp or (
            record.size > 0 and record.digest in prefix_digests(file, [record.size])
        )
    except InputError:
        return False


def _read_table(store: Location) -> Any:
    if not (content := read_record(store, _RECORD) or read_record(store, _V1_PICTURES)):
        return None
    return from_parquet(content)


def _problems(table: Any) -> list[Problem]:
    return [Problem(**problem) for problem in json.loads(table.schema.metadata.get(b"problems", "[]"))]

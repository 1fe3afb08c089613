"""Which dumps a store has taken in, so that ingest reads each file once."""

import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

from firstsight.storage.fingerprints import fingerprint
from firstsight.storage.locations import Location
from firstsight.storage.outputs import Output

_RECORD = "dumps.json"


@dataclass(frozen=True)
class Dump:
    """A file that has been read.

    Attributes:
        stamp: From `stamp`. While it holds, the file is not opened again.
        digest: A fingerprint of its bytes. Files with the same one count once.
        facts: JSON values that the reader learned, such as the name of its part and its time span.
    """

    stamp: str
    digest: str
    facts: Mapping[str, Any] = field(default_factory=dict)


def stamp(file: Location) -> str:
    """Changes whenever the file does, and costs one look at its metadata."""
    info = file.fs.info(file.url)
    marks = ("size", "mtime", "created", "ETag", "LastModified", "etag", "generation", "last_modified")
    return fingerprint([str(info.get(mark)) for mark in marks])


def known_dumps(output: Output) -> dict[Location, Dump]:
    """The files that the store holds, oldest first. They stay in it even if they are never named again."""
    return {Location(url): Dump(**dump) for url, dump in json.loads(output.record(_RECORD) or "[]")}


def unread(files: Iterable[Location], known: Mapping[Location, Dump]) -> dict[Location, str]:
    """The files that are new or have changed, each with its stamp from before it is read."""
    stamps = {file: stamp(file) for file in files}
    return {file: now for file, now in stamps.items() if file not in known or known[file].stamp != now}


def as_records(dumps: Mapping[Location, Dump]) -> dict[str, bytes]:
    """For `Plan.records`."""
    return {_RECORD: json.dumps([(file.url, asdict(dump)) for file, dump in dumps.items()]).encode()}


def sweep_parts(output: Output, keep: Collection[str]) -> None:
    """After a commit, delete the parts that no dump needs any more."""
    for name in output.parts.children():
        if name not in keep:
            (output.parts / name).remove()

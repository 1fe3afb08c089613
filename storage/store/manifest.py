"""Which dumps a store has taken in, so that ingest reads each file once."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.outputs import Output

_RECORD = "dumps.json"
_LIST_FROM = 20  # files in a remote folder. A judgement of where one listing beats a request for each


@dataclass(frozen=True)
class Dump:
    """A file that has been read.

    Attributes:
        stamp: A fingerprint of its size and times. While that stays, the file is not opened again.
        digest: A fingerprint of its bytes, compressed or not. Files with the same one count once.
        facts: JSON values that the reader learned, such as the name of its part and its time span.
    """

    stamp: str
    digest: str
    facts: Mapping[str, Any] = field(default_factory=dict)


def stamp(file: Location, info: Mapping[str, Any] | None = None) -> str:
    """Changes whenever the file does. It costs one look at its metadata, unless that is given as `info`."""
    info = info or file.fs.info(file.url)
    # S3 gives times more exactly in a listing than for one object, so they cannot be part of its stamps.
    marks = (
        ("size", "ETag")
        if "ETag" in info
        else ("size", "mtime", "created", "etag", "generation", "last_modified")
    )
    return fingerprint([str(info.get(mark)) for mark in marks])


def known_dumps(output: Output) -> dict[Location, Dump]:
    """The files that the store holds, oldest first. They stay in it even if they are never named again."""
    return {Location(url): Dump(**dump) for url, dump in json.loads(output.record(_RECORD) or "[]")}


def unread(files: Iterable[Location], known: Mapping[Location, Dump]) -> dict[Location, str]:
    """The files that are new or have changed, each with its stamp from before it is read."""
    files = list(files)
    folders = Counter(file.url.rpartition("/")[0] for file in files if not file.is_local)
    listed = {
        f"{folder}/{info['name'].rpartition('/')[2]}": info
        for folder, count in folders.items()
        if count > _LIST_FROM
        for info in Location(folder).fs.ls(folder, detail=True)
    }
    stamps = {file: stamp(file, listed.get(file.url)) for file in files}
    return {file: now for file, now in stamps.items() if file not in known or known[file].stamp != now}


def as_records(dumps: Mapping[Location, Dump]) -> dict[str, bytes]:
    """For `Plan.records`."""
    return {_RECORD: json.dumps([(file.url, vars(dump)) for file, dump in dumps.items()]).encode()}


def sweep_parts(output: Output, keep: Collection[str]) -> None:
    """After a commit, delete the parts that no dump needs any more. `keep` may leave out suffixes."""
    stale = [
        name for name in output.parts.children() if name not in keep and name.rpartition(".")[0] not in keep
    ]
    # A JSON file marks the other files of its name as complete, so it is deleted first.
    for is_json in (True, False):
        files = [output.parts / name for name in stale if name.endswith(".json") == is_json]
        list(thread_map(Location.remove, files))

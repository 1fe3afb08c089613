"""What a scheduled ingest left out, as events and as lines for people."""

from dataclasses import dataclass
from typing import Any

from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.store.manifest import read_problems


@dataclass(frozen=True)
class LeftOut:
    """One problem with a file. The `key` stays the same for as long as the problem does."""

    event: str
    key: str
    payload: dict[str, Any]


def left_out(store: str) -> list[LeftOut]:
    """The problems of the latest ingest. A file that is still being written is normal, so it stands apart."""
    return [
        LeftOut(
            "input.unfinished" if problem.kind == "unfinished" else "input.rejected",
            fingerprint(problem.file, problem.kind, problem.message, problem.attempt),
            {"file": _printable(problem.file), "kind": problem.kind, "message": _printable(problem.message)},
        )
        for problem in read_problems(store)
    ]


def _printable(text: str) -> str:
    """The name of a file need not be UTF-8, but JSON must be."""
    return text.encode(errors="backslashreplace").decode()

"""What a store remembers of its counts, so that an update needs only the buckets that have changed."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from firstsight.pipelines.trends.ingest.workspace import Range
from firstsight.storage.files.locations import Location
from firstsight.storage.store.ledger import read_record
from firstsight.storage.store.outputs import Output
from firstsight.storage.trends.stored.cells import COUNTS_RECORD


class PendingCounts(NamedTuple):
    """A file of ``topic, bucket, count`` for topics with no row. Its `recounted` buckets are out of date."""

    name: str
    size: int
    recounted: list[Range]


class SparseBlock(NamedTuple):
    """The file of a block's non-zero counts, the range of their buckets, and the largest of them."""

    name: str
    start: int
    stop: int
    peak: float


class LastReadings(NamedTuple):
    """A file with each running total's last value before a bucket, so that earlier parts stay unread."""

    name: str
    before: int


@dataclass(frozen=True)
class IngestState:
    """The files behind a counts store. Each is complete before it is recorded here, and never changes.

    Attributes:
        basis: A fingerprint of all that every count depends on, such as the time axis' `origin`.
        sources: The buckets of each part that is counted, by its name and the rounding of its times.
        topics: The file of the topics in the order of their rows.
        totals: The file of each bucket's total.
        waiting: The files of pending counts, oldest first.
        blocks: By key, for the blocks that are not empty.
    """

    basis: str = ""
    sources: dict[str, Range] = field(default_factory=dict)
    topics: str = ""
    totals: str = ""
    waiting: list[PendingCounts] = field(default_factory=list)
    blocks: dict[str, SparseBlock] = field(default_factory=dict)
    readings: LastReadings | None = None
    origin: int = 0

    @classmethod
    def read(cls, output: Output) -> Self:
        found = json.loads(output.record(COUNTS_RECORD) or "{}")
        waiting = [PendingCounts(*file) for file in found.pop("waiting", [])]
        blocks = {key: SparseBlock(*cells) for key, cells in found.pop("blocks", {}).items()}
        readings = LastReadings(*pair) if (pair := found.pop("readings", None)) else None
        return cls(**found, waiting=waiting, blocks=blocks, readings=readings)

    def as_records(self) -> dict[str, bytes]:
        return {COUNTS_RECORD: json.dumps(vars(self), sort_keys=True).encode()}

    def files(self) -> set[str]:
        named: list[PendingCounts | SparseBlock | LastReadings | None] = [
            *self.waiting,
            *self.blocks.values(),
            self.readings,
        ]
        return {self.topics, self.totals, *(file.name for file in named if file)}


def counted_parts(store: Location) -> set[str]:
    """The names of the parts from which a store's counts come."""
    sources = json.loads(read_record(store, COUNTS_RECORD) or "{}").get("sources", ())
    return {key.partition(" ")[0] for key in sources}

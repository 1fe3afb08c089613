"""What a store remembers of its counts, so that an update needs only the buckets that have changed."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from firstsight.pipelines.trends.ingest.workspace import Range
from firstsight.storage.store.outputs import Output

_RECORD = "counts.json"


class Waiting(NamedTuple):
    """A file of ``topic, bucket, count`` for topics that had no row. `void` buckets were counted again."""

    name: str
    size: int
    void: list[Range]


class Cells(NamedTuple):
    """The file of a block's counts that are not 0, their buckets, and the largest."""

    name: str
    start: int
    stop: int
    peak: float


class Readings(NamedTuple):
    """A part with each running total's last reading before a bucket. It stands for all earlier parts."""

    name: str
    before: int


@dataclass(frozen=True)
class State:
    """Every file that it names is whole before it is recorded, and never changes.

    Attributes:
        basis: A fingerprint of all that every count depends on, such as the time axis' origin.
        sources: The buckets of each part that is counted, by its name and snap.
        topics: The file of the topics in the order of their rows.
        totals: The file of each bucket's total.
        waiting: Oldest first.
        blocks: By key, for the blocks that are not empty.
    """

    basis: str = ""
    sources: dict[str, Range] = field(default_factory=dict)
    topics: str = ""
    totals: str = ""
    waiting: list[Waiting] = field(default_factory=list)
    blocks: dict[str, Cells] = field(default_factory=dict)
    readings: Readings | None = None

    @classmethod
    def read(cls, output: Output) -> Self:
        found = json.loads(output.record(_RECORD) or "{}")
        waiting = [Waiting(*file) for file in found.pop("waiting", [])]
        blocks = {key: Cells(*cells) for key, cells in found.pop("blocks", {}).items()}
        readings = Readings(*pair) if (pair := found.pop("readings", None)) else None
        return cls(**found, waiting=waiting, blocks=blocks, readings=readings)

    def as_records(self) -> dict[str, bytes]:
        return {_RECORD: json.dumps(vars(self), sort_keys=True).encode()}

    def files(self) -> set[str]:
        named: list[Waiting | Cells | Readings | None] = [*self.waiting, *self.blocks.values(), self.readings]
        return {self.topics, self.totals, *(file.name for file in named if file)}

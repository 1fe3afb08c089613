"""A store's record of which blocks it holds, and from what they were computed."""

import io
import json
import uuid
from dataclasses import asdict, dataclass, field
from typing import Self

import pandas as pd

from firstsight.storage.locations import Location

PRIVATE = "_firstsight"
"""The folder in a store that holds everything but the dataset itself."""

_UNSURE = "unsure-"


@dataclass
class Ledger:
    """Kept in ``_firstsight/ledger.json``.

    Attributes:
        layout: A fingerprint of the settings, variables, types and chunks.
        members: The variables and groups that are ours to delete.
        chunks: The size of a block along each dimension that is cut.
        axes: Each dimension's length, and a fingerprint of its labels.
        blocks: The fingerprint of each block that is not all fill.
    """

    layout: str = ""
    members: list[str] = field(default_factory=list)
    chunks: dict[str, int] = field(default_factory=dict)
    axes: dict[str, tuple[int, str]] = field(default_factory=dict)
    blocks: dict[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, store: Location) -> Self:
        content = json.loads((store / PRIVATE / "ledger.json").read() or "{}")
        return cls(**content | {"chunks": dict(content.get("chunks", []))})

    def write(self, store: Location) -> None:
        content = asdict(self) | {"chunks": list(self.chunks.items())}  # their order gives a key its meaning
        (store / PRIVATE / "ledger.json").write(json.dumps(content).encode())

    def doubt(self, keys: list[str]) -> None:
        """Mark blocks that are about to be rewritten: after a crash they may be old or new."""
        self.blocks |= dict.fromkeys(keys, _UNSURE + uuid.uuid4().hex)

    def collect(self, store: Location) -> None:
        """Enter the blocks that tasks have reported, with their rows, and clear the reports."""
        folder = store / PRIVATE / "done"
        reports = {name: name.rpartition("-") for name in folder.children() if not name.endswith(".partial")}
        if not reports:
            return
        done = {key: fingerprint for key, _, fingerprint in reports.values()}
        filled = [file["name"] for file in folder.fs.ls(folder.url, detail=True) if file["size"]]
        new = [(folder / name).read() for path in filled if (name := path.rpartition("/")[2]) in reports]
        old = read_rows(store)
        tables = [old[~old["block"].isin(done)], *(pd.read_parquet(io.BytesIO(rows)) for rows in new if rows)]
        if len(old) or new:
            rows = pd.concat([table for table in tables if len(table)] or tables, ignore_index=True)
            (store / PRIVATE / "rows.parquet").write(rows.to_parquet(index=False))
        self.blocks = {key: value for key, value in (self.blocks | done).items() if value}
        self.write(store)
        folder.remove()


def report_done(store: Location, key: str, fingerprint: str, rows: pd.DataFrame | None) -> None:
    """A task's last act. An empty fingerprint says that the block is all fill."""
    content = rows.assign(block=key).to_parquet(index=False) if rows is not None and len(rows) else b""
    (store / PRIVATE / "done" / f"{key}-{fingerprint}").write(content)


def read_record(store: Location, name: str) -> bytes | None:
    return (store / PRIVATE / "records" / name).read()


def read_rows(store: Location) -> pd.DataFrame:
    """The rows that the store's blocks returned, with each one's block."""
    content = (store / PRIVATE / "rows.parquet").read()
    return pd.read_parquet(io.BytesIO(content)) if content else pd.DataFrame({"block": []})

"""The copy of each dump that ingest keeps with the store: its features as raw rows, and their names."""

import io
import json
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import file_fingerprint, fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.features import Layout, Pieces, scan_features
from firstsight.storage.matrices.labels import Benchmark


@dataclass(frozen=True)
class Part:
    """What a dump became.

    Attributes:
        name: Its folder among the store's parts.
        columns: A fingerprint of the features' names, if only their order ties them to other dumps'.
    """

    name: str
    digest: str
    rows: int
    dims: int
    dtype: str
    columns: str

    def features(self, parts: Location, start: int, stop: int) -> NDArray[Any]:
        file, size = parts / self.name / "features", self.dims * np.dtype(self.dtype).itemsize
        content = file.fs.cat_file(file.url, start=start * size, end=stop * size)
        return np.frombuffer(content, self.dtype).reshape(stop - start, self.dims)


@dataclass(frozen=True)
class Names:
    """The ids and labels of some images. Either may be absent."""

    ids: NDArray[Any] | None
    labels: NDArray[Any] | None

    @classmethod
    def read(cls, folder: Location) -> "Names":
        table = pq.ParquetFile(io.BytesIO((folder / "names.parquet").read() or b"")).read()
        found = {name: np.asarray(table[name].to_numpy(), TEXT) for name in table.column_names}
        return cls(found.get("ids"), found.get("labels"))

    def write(self, folder: Location) -> None:
        columns = {
            name: pa.array(v.astype(object), pa.string()) for name, v in vars(self).items() if v is not None
        }
        pq.write_table(pa.table(columns), content := io.BytesIO())
        (folder / "names.parquet").write(content.getvalue())


def make_part(file: Location, layout: Layout, benchmark: Benchmark | None, parts: Location) -> Part:
    """Read a dump into a part, unless a run that was cut short already has."""
    digest = file_fingerprint(file)
    name = fingerprint(digest, vars(layout), benchmark and (benchmark.names, benchmark.rows))
    folder = parts / name
    if done := (folder / "part.json").read():
        return Part(**json.loads(done))

    def copy(pieces: Pieces) -> Part:
        rows, ids, labels = 0, [], []
        with folder.fs.open((folder / "features").url, "wb") as target:
            for piece in _benchmark_rows(pieces, benchmark, file) if benchmark else pieces:
                target.write(piece.features.tobytes())
                rows += len(piece.features)
                ids += [] if piece.ids is None else [piece.ids]
                labels += [] if piece.labels is None else [piece.labels]
        Names(*(np.concatenate(texts) if texts else None for texts in (ids, labels))).write(folder)
        columns = fingerprint(piece.columns) if piece.columns else ""
        return Part(name, digest, rows, piece.features.shape[1], piece.features.dtype.name, columns)

    part = scan_features(file, layout, copy)
    (folder / "part.json").write(json.dumps(asdict(part)).encode())
    return part


def _benchmark_rows(pieces: Pieces, benchmark: Benchmark, file: Location) -> Pieces:
    start = 0
    for piece in pieces:
        rows = np.arange(start, start := start + len(piece.features))
        kept = slice(None) if benchmark.rows is None else np.isin(rows, benchmark.rows)
        ids = None if piece.ids is None else piece.ids[kept]
        yield piece._replace(
            features=piece.features[kept], ids=ids, labels=benchmark.name(piece.labels, file)[kept]
        )
    if benchmark.rows is not None and benchmark.rows[-1] >= start:
        raise InputError(
            f"{benchmark.file} names image {benchmark.rows[-1] + 1:,}, and {file} has {start:,}: "
            "name the benchmark's own files"
        )

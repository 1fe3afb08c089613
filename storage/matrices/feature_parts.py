"""A part is what ingest keeps of a dump: its ids and labels, and its raw rows until the store has them."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.files.parquet import from_parquet, to_parquet
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.features import ColumnOptions, scan_features
from firstsight.storage.matrices.labels import Benchmark, has_column, read_groups
from firstsight.storage.matrices.reader import Rows


@dataclass(frozen=True)
class FeaturePart:
    """The description of a part.

    Attributes:
        name: Its folder among the store's parts.
        columns: A fingerprint of the columns' names, if nothing but their order matches them to other dumps'.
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

    def has_rows(self, parts: Location) -> bool:
        """Whether its file of features is there and whole.

        The description is written last, to show that. Its size is checked too, as a power cut may shorten it.
        """
        folder, size = parts / self.name, self.rows * self.dims * np.dtype(self.dtype).itemsize
        return (folder / "part.json").exists() and ((folder / "features").info() or {}).get("size") == size

    def write_rows(self, parts: Location, pieces: Iterable[NDArray[Any]]) -> None:
        file = parts / self.name / "features"
        with file.fs.open(file.url, "wb") as target:
            for piece in pieces:
                target.write(piece.tobytes())
        file.sync()
        (parts / self.name / "part.json").write(json.dumps(asdict(self)).encode())

    def drop_rows(self, parts: Location) -> None:
        """Delete its features, and keep its ids and labels."""
        for name in ("part.json", "features"):
            (parts / self.name / name).remove()


@dataclass(frozen=True)
class Names:
    """The ids, labels and groups of some images. Any may be absent."""

    ids: NDArray[Any] | None
    labels: NDArray[Any] | None
    groups: NDArray[Any] | None = None

    @classmethod
    def read(cls, folder: Location) -> "Names":
        table = from_parquet((folder / "names.parquet").read() or b"")
        found = {name: np.asarray(table[name].to_numpy(), TEXT) for name in table.column_names}
        return cls(found.get("ids"), found.get("labels"), found.get("groups"))

    def write(self, folder: Location) -> None:
        columns = {
            name: pa.array(v.astype(object), pa.string()) for name, v in vars(self).items() if v is not None
        }
        (folder / "names.parquet").write(to_parquet(pa.table(columns)))


def make_part(
    file: Location, digest: str, options: ColumnOptions, benchmark: Benchmark | None, parts: Location
) -> FeaturePart:
    """Read a dump into a part, unless a run that was cut short already has. `digest` is its content's."""
    name = fingerprint(digest, vars(options), benchmark and (benchmark.names, benchmark.rows))
    folder = parts / name
    if (done := (folder / "part.json").read()) and (part := FeaturePart(**json.loads(done))).has_rows(parts):
        return part

    groups = _groups(file, options)

    def copy(batches: Iterator[Rows]) -> FeaturePart:
        rows, ids, labels = 0, [], []
        with folder.fs.open((folder / "features").url, "wb") as target:
            for batch in benchmark.select(batches, file) if benchmark else batches:
                target.write(batch.values.tobytes())
                rows += len(batch.values)
                ids += [] if batch.ids is None else [batch.ids]
                labels += [] if batch.labels is None else [batch.labels]
        if groups is not None and len(groups) != rows:
            raise InputError(
                f'{file} has {rows:,} images and {len(groups):,} in "{options.groups}": give one each'
            )
        own_ids, own_labels = (np.concatenate(texts) if texts else None for texts in (ids, labels))
        Names(own_ids, own_labels, groups).write(folder)
        columns = fingerprint(batch.columns) if batch.columns else ""
        return FeaturePart(name, digest, rows, batch.values.shape[1], batch.values.dtype.name, columns)

    part = scan_features(file, options, copy)
    (folder / "part.json").write(json.dumps(asdict(part)).encode())
    return part


def _groups(file: Location, options: ColumnOptions) -> NDArray[Any] | None:
    """A dump's own groups, if they are asked for. With a side table, that may have them in its place."""
    if not options.groups:
        return None
    if not has_column(file, [options.groups]):
        if options.aside:
            return None
        raise InputError(
            f'{file} has no "{options.groups}" for --group-column: name a column or array that it has, '
            "or one in the table of --labels"
        )
    return read_groups(file, options.ids, options.groups)[1]

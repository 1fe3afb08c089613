"""Files of named arrays: NumPy, HDF5 and MATLAB. Large arrays are read a piece at a time."""

import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.staging import open_bytes, stage
from firstsight.storage.matrices.class_names import as_text

SOLE = "array"
"""The name of the array in a .npy file."""

_SUFFIXES = {".npy", ".npz", ".h5", ".hdf5", ".hdf", ".mat"}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}
_UNPICKLE = "pickled, and loading that could run code: save numbers as floats and text with .astype(str)"


@dataclass(frozen=True)
class Stored:
    """An array in a file. ``read(index)`` gives part of it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], NDArray[Any]]

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "fiub"

    def transposed(self) -> "Stored":
        def read(rows: Any) -> NDArray[Any]:
            return self.read((..., rows) if rows is not ... else ...).T

        return Stored(self.shape[::-1], self.dtype, read)

    def text(self, where: str) -> NDArray[Any]:
        """The array as a list of labels or ids."""
        if sum(size != 1 for size in self.shape) > 1:
            raise InputError(
                f"{where} has shape {self.shape}: give one name or number per image, not one-hot"
            )
        return as_text(self.read(...).ravel(), where)


@dataclass(frozen=True)
class Arrays:
    """The arrays of a file, by name. Each is opened when called for."""

    members: Mapping[str, Callable[[], Stored]]
    is_matlab: bool = False


def holds_arrays(file: Location) -> bool:
    """Whether the file's name is that of an array file, compressed or not, rather than a table."""
    suffixes = PurePath(file.name.lower()).suffixes
    if _PICKLES.intersection(suffixes[-1:]):
        raise InputError(f"{file} is {_UNPICKLE}, using numpy.savez")
    if suffixes[-1:] and suffixes[-1] in (".gz", ".zst", ".bz2", ".xz"):
        suffixes.pop()
    return bool(_SUFFIXES.intersection(suffixes[-1:]))


@contextmanager
def open_arrays(file: Location) -> Iterator[Arrays]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="firstsight-")))
        path = stage(file, scratch)
        if path.suffix:
            with open_bytes(file, path) as source, (path := scratch / "unpacked").open("wb") as target:
                shutil.copyfileobj(source, target)
        with path.open("rb") as source:
            start = source.read(16)
        if not start:
            raise InputError(f"{file} is empty: fetch it again, or leave it out")
        if start.startswith(b"\x80"):
            raise InputError(f"{file} is {_UNPICKLE}")
        try:
            if start.startswith(b"\x93NUMPY"):
                yield Arrays({SOLE: partial(_npy, path, str(file))})
            elif start.startswith(b"PK"):
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [name for name in archive.namelist() if name.endswith(".npy")]
                yield Arrays({name[:-4]: partial(_unzipped, archive, name, scratch, file) for name in names})
            elif start.startswith((b"\x89HDF", b"MATLAB 7.3")):
                import h5py

                yield _hdf5(stack.enter_context(h5py.File(path)), start.startswith(b"MATLAB"))
            elif start.startswith(b"MATLAB"):
                yield _matlab(path)
            else:
                raise InputError(
                    f"{file} is not NumPy, HDF5 or MATLAB data: it starts {start!r}. Fetch it again"
                )
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            if isinstance(error, InputError) or getattr(
                error, "errno", None
            ):  # the latter is the disk's fault
                raise
            raise InputError(f"{file} is damaged or cut short ({error}): fetch it again") from None


def _npy(path: Path, where: str) -> Stored:
    with path.open("rb") as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{where} is {_UNPICKLE}")
    # Mapped afresh for each piece, so that the pages of earlier ones do not stay with the process.
    return Stored(shape, dtype, lambda index: np.array(np.load(path, mmap_mode="r")[index]))


def _unzipped(archive: zipfile.ZipFile, name: str, scratch: Path, file: Location) -> Stored:
    path = scratch / f"member{archive.namelist().index(name)}"
    if not path.exists():
        with archive.open(name) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
    return _npy(path, f'{file}: "{name[:-4]}"')


def _hdf5(root: Any, is_matlab: bool) -> Arrays:
    import h5py

    def characters(codes: NDArray[Any]) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def member(dataset: Any) -> Stored:
        if not is_matlab:
            return Stored(dataset.shape, dataset.dtype, dataset.__getitem__)
        if h5py.check_ref_dtype(dataset.dtype):  # a cell array
            cells = [root[reference][...] for reference in dataset[...].ravel()]
            return _held(np.array([characters(c) if c.dtype == "u2" else c.flat[0] for c in cells], object))
        if dataset.attrs.get("MATLAB_class") == b"char":
            return _held(np.array([characters(row) for row in dataset[...].T]))
        return Stored(dataset.shape, dataset.dtype, dataset.__getitem__).transposed()

    paths: list[str] = []
    root.visit(paths.append)
    datasets = [path for path in paths if not path.startswith("#") and isinstance(root[path], h5py.Dataset)]
    return Arrays({path: partial(member, root[path]) for path in datasets}, is_matlab)


def _matlab(path: Path) -> Arrays:
    """Before version 7.3 an array is read whole; the format limits it to 2 GB."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    def member(name: str) -> Stored:
        array = np.asarray(loadmat(path, variable_names=[name])[name])
        if array.dtype.kind == "U":  # the rows of a character matrix are padded to one length
            array = np.strings.rstrip(array)
        elif array.dtype.kind == "O":
            array = np.array([next(np.asarray(cell).flat, None) for cell in array.flat], object)
        return _held(array)

    try:
        return Arrays({name: partial(member, name) for name, *_ in whosmat(path)}, is_matlab=True)
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError(error) from None


def _held(array: NDArray[Any]) -> Stored:
    return Stored(array.shape, array.dtype, array.__getitem__)

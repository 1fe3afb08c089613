"""Files of named arrays: NumPy, safetensors, HDF5 and MATLAB. Large arrays are read a piece at a time."""

import json
import math
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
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

NPY_NAME = "array"  # for the one array of a .npy file

_SUFFIXES = {".npy", ".npz", ".h5", ".hdf5", ".hdf", ".mat", ".safetensors"}
_PICKLES = {".pkl", ".pickle", ".pt", ".pth", ".joblib"}
_PICKLED = "pickled, and loading that could run code: save numbers as floats and text with .astype(str)"


@dataclass(frozen=True)
class StoredArray:
    """An array in a file. ``read(index)`` gives part of it."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Callable[[Any], NDArray[Any]]
    is_matlab: bool = False

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "fiub"

    def transposed(self) -> "StoredArray":
        def read(index: Any) -> NDArray[Any]:
            if index is not ...:  # some rows, or some columns if this is transposed again
                index = index[::-1] if isinstance(index, tuple) else (..., index)
            return self.read(index).T

        return StoredArray(self.shape[::-1], self.dtype, read, self.is_matlab)

    def text(self, where: str) -> NDArray[Any]:
        """The array as a list of labels or ids."""
        if sum(size != 1 for size in self.shape) > 1:
            raise InputError(
                f"{where} has shape {self.shape}: give one name or number per image, not one-hot"
            )
        return as_text(self.read(...).ravel(), where)


Arrays = dict[str, Callable[[], StoredArray]]
"""A function that opens each array of a file, by name."""


def in_memory(array: NDArray[Any], is_matlab: bool = False) -> StoredArray:
    return StoredArray(array.shape, array.dtype, array.__getitem__, is_matlab)


def array_text(arrays: Arrays, name: str | None, file: Location) -> NDArray[Any] | None:
    """The labels or ids in the array of this name, if there is one."""
    return arrays[name]().text(f'{file}: "{name}"') if name else None


def holds_arrays(file: Location) -> bool:
    """Whether the file's name is that of an array file, compressed or not, rather than a table."""
    suffixes = PurePath(file.name.lower()).suffixes
    if _PICKLES.intersection(suffixes[-1:]):
        raise InputError(f"{file} is {_PICKLED}, using numpy.savez")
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
        is_safetensors = start[4:9] == b"\0\0\0\0{"  # the length of a JSON header, and then its start
        if start.startswith(b"\x80") and not is_safetensors:
            raise InputError(f"{file} is {_PICKLED}")
        try:
            if is_safetensors:
                yield _safetensors(path, file)
            elif start.startswith(b"\x93NUMPY"):
                yield {NPY_NAME: partial(_npy, path, str(file))}
            elif start.startswith(b"PK"):
                archive = stack.enter_context(zipfile.ZipFile(path))
                names = [name for name in archive.namelist() if name.endswith(".npy")]
                yield {name[:-4]: partial(_unzipped, archive, name, scratch, file) for name in names}
            elif start.startswith((b"\x89HDF", b"MATLAB 7.3")):
                import h5py

                yield _hdf5(stack.enter_context(h5py.File(path)), start.startswith(b"MATLAB"))
            elif start.startswith(b"MATLAB"):
                yield _matlab(path)
            else:
                raise InputError(
                    f"{file} is not NumPy, HDF5 or MATLAB data, nor safetensors: it starts {start!r}. "
                    "Fetch it again"
                )
        except (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            if isinstance(error, InputError) or getattr(error, "errno", None):  # errno blames the disk
                raise
            raise InputError(f"{file} is damaged or cut short ({error}): fetch it again") from None


def _npy(path: Path, where: str) -> StoredArray:
    with path.open("rb") as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(f"{where} is {_PICKLED}")
    # The file is mapped afresh for each read, so that pages read earlier do not stay in memory.
    return StoredArray(shape, dtype, lambda index: np.array(np.load(path, mmap_mode="r")[index]))


def _unzipped(archive: zipfile.ZipFile, name: str, scratch: Path, file: Location) -> StoredArray:
    path = scratch / f"member{archive.namelist().index(name)}"
    if not path.exists():
        with archive.open(name) as source, path.open("wb") as target:
            shutil.copyfileobj(source, target, 1 << 20)
    return _npy(path, f'{file}: "{name[:-4]}"')


def _safetensors(path: Path, file: Location) -> Arrays:
    """The format's own library gives bfloat16 only through PyTorch, so the file is mapped here."""
    with path.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        header = json.loads(stream.read(length))

    def member(name: str) -> StoredArray:
        try:
            kind, shape, (start, stop) = (header[name][key] for key in ("dtype", "shape", "data_offsets"))
        except (KeyError, TypeError) as error:
            raise ValueError(f"its header lacks {error}") from None
        if not (found := re.fullmatch(r"[FIU](16|32|64)|[IU]8", kind.replace("BF16", "U16"))):
            raise InputError(f'{file}: "{name}" has the type {kind}: save it as float32')
        dtype = np.dtype(f"<{found[0][0].lower()}{int(found[0][1:]) // 8}")
        if stop - start != math.prod(shape) * dtype.itemsize:
            raise ValueError(f'the size of "{name}" does not match its shape')

        def read(index: Any) -> NDArray[Any]:
            values = np.array(np.memmap(path, dtype, "r", 8 + length + start, tuple(shape))[index])
            # A bfloat16 is the upper half of a float32.
            return (values.astype("<u4") << 16).view("<f4") if kind == "BF16" else values

        return StoredArray(tuple(shape), np.dtype("f4") if kind == "BF16" else dtype, read)

    return {name: partial(member, name) for name in header if name != "__metadata__"}


def _hdf5(root: Any, is_matlab: bool) -> Arrays:
    import h5py

    def characters(codes: NDArray[Any]) -> str:
        return codes.astype("<u2").tobytes().decode("utf-16-le").rstrip("\0 ")

    def member(dataset: Any) -> StoredArray:
        array = StoredArray(dataset.shape, dataset.dtype, dataset.__getitem__, is_matlab)
        if not is_matlab:
            return array
        if h5py.check_ref_dtype(dataset.dtype):  # a cell array
            cells = [root[reference][...] for reference in dataset[...].ravel()]
            values = [characters(cell) if cell.dtype == "u2" else cell.flat[0] for cell in cells]
            return in_memory(np.array(values, object))
        if dataset.attrs.get("MATLAB_class") == b"char":
            return in_memory(np.array([characters(row) for row in dataset[...].T]))
        return array.transposed()  # MATLAB stores columns first

    paths: list[str] = []
    root.visit(paths.append)
    datasets = [path for path in paths if not path.startswith("#") and isinstance(root[path], h5py.Dataset)]
    return {path: partial(member, root[path]) for path in datasets}


def _matlab(path: Path) -> Arrays:
    """Before version 7.3 an array is read whole; the format limits it to 2 GB."""
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatReadError

    def member(name: str) -> StoredArray:
        array = np.asarray(loadmat(path, variable_names=[name])[name])
        if array.dtype.kind == "U":  # the rows of a character matrix are padded to one length
            array = np.strings.rstrip(array)
        elif array.dtype.kind == "O":
            array = np.array([next(np.asarray(cell).flat, None) for cell in array.flat], object)
        return in_memory(array, is_matlab=True)

    try:
        return {name: partial(member, name) for name, *_ in whosmat(path)}
    except (MatReadError, IndexError, TypeError) as error:
        raise ValueError(error) from None

"""One chunk of a Zarr array, to and from its bytes.

Zarr does the same with the same codecs, but copies the chunk several times, hands it from thread to thread,
and converts all text twice. A block is one chunk of each variable, so it needs none of that.
"""

import threading
from functools import partial
from typing import Any

import numcodecs
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, ZstdCodec

from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map

_SHUFFLES = {"noshuffle": 0, "shuffle": 1, "bitshuffle": 2}
# Judgements. A large chunk is left uncompressed if a sample of its rows would keep this share of its size.
_LARGE_BYTES, _SAMPLE_STEP, _INCOMPRESSIBLE = 1 << 20, 61, 0.9

_per_thread = threading.local()


def is_python_text(values: Any) -> bool:
    """Whether this is an array of objects, each of which is a string."""
    is_objects = isinstance(values, np.ndarray) and values.dtype.kind == "O"
    return is_objects and pd.api.types.infer_dtype(values.ravel(), skipna=False) == "string"


def as_chunk_type(metadata: Any, values: Any) -> NDArray[Any]:
    """The values in the array's type, with text as Python strings."""
    dtype = metadata.dtype.to_native_dtype()
    if dtype.kind != "T":
        return np.asarray(values, dtype)
    return values if is_python_text(values) else np.asarray(values, dtype).astype(object)


def first_chunk_key(metadata: Any, index: tuple[slice, ...]) -> str:
    """The key of the chunk in which the region `index` starts."""
    place = tuple((part.start or 0) // size for part, size in zip(index, metadata.chunks, strict=True))
    return str(metadata.encode_chunk_key(place))


def encode_chunk(metadata: Any, values: Any, shuffle: bool = True) -> bytes:
    """The bytes of one chunk. `values` is one value for all of it, or else fills it from its first corner."""
    chunk = as_chunk_type(metadata, values)
    if chunk.shape != metadata.chunks:
        part, chunk = chunk, np.full(metadata.chunks, metadata.fill_value, chunk.dtype)
        chunk[tuple(map(slice, part.shape))] = part
    compressors = _compressors(metadata)
    content = numcodecs.VLenUTF8().encode(chunk.ravel()) if chunk.dtype.kind == "O" else chunk.ravel()
    if isinstance(blosc := compressors[0], numcodecs.Blosc):  # its header tells readers what it did
        if not shuffle:
            blosc.shuffle, blosc.clevel = blosc.NOSHUFFLE, 9
        elif chunk.dtype.kind == "f" and chunk.nbytes > _LARGE_BYTES:
            sample = chunk[::_SAMPLE_STEP].ravel()
            if len(blosc.encode(sample)) > _INCOMPRESSIBLE * sample.nbytes:
                blosc.clevel = 0
    for compressor in compressors:
        content = compressor.encode(content)
    return bytes(content)


def encode_sparse_chunk(metadata: Any, at: tuple[NDArray[np.intp], ...], values: NDArray[Any]) -> bytes:
    """The bytes of a chunk that has its fill value but at the index `at`.

    Filling new memory takes longer than compressing it, so a thread keeps its blank chunks. Floats are not
    shuffled, which would part each lone value into four, at twice the time and size.
    """
    fill, blanks = as_chunk_type(metadata, metadata.fill_value), vars(_per_thread)
    if (chunk := blanks.pop(kind := f"{metadata.chunks} {fill.dtype} {fill}", None)) is None:
        chunk = np.full(metadata.chunks, fill)
    chunk[at] = values
    content = encode_chunk(metadata, chunk, shuffle=fill.dtype.kind != "f")
    chunk[at] = fill
    blanks[kind] = chunk
    return content


def is_in_one_chunk(metadata: Any, index: tuple[Any, ...]) -> bool:
    """Whether the region lies in one chunk of a variable that blocks fill in, as `read_chunk` needs."""
    if not all(isinstance(part, slice) and part.step is None for part in index):
        return False
    return any(isinstance(codec, BloscCodec) for codec in metadata.codecs[1:2]) and all(
        span and span[0] // size == span[-1] // size
        for span, size in zip(region_spans(metadata, index), metadata.chunks, strict=True)
    )


def read_chunk(folder: Location, metadata: Any, index: tuple[slice, ...]) -> NDArray[Any]:
    """A region within one chunk of the array in `folder`. Text comes as Python strings."""
    spans = region_spans(metadata, index)
    content: Any = (folder / first_chunk_key(metadata, tuple(slice(x.start, x.stop) for x in spans))).read()
    chunk = np.empty(metadata.chunks, as_chunk_type(metadata, []).dtype)
    if content is None:
        chunk[...] = metadata.fill_value
    else:
        first, *wrappers = _compressors(metadata)
        for wrapper in reversed(wrappers):
            content = wrapper.decode(content)
        if chunk.dtype.kind == "O":
            chunk = numcodecs.VLenUTF8().decode(first.decode(content)).reshape(chunk.shape)
        else:
            first.decode(content, chunk.ravel())
            if int.from_bytes(content[4:8], "little") != chunk.nbytes:  # the size in Blosc's header
                raise RuntimeError(f"{folder} has a chunk of another size: open the store again")
    starts = [span.start % size for span, size in zip(spans, metadata.chunks, strict=True)]
    return chunk[tuple(slice(start, start + len(span)) for start, span in zip(starts, spans, strict=True))]


def is_long_text(metadata: Any) -> bool:
    """Whether the array is text in several chunks, such as a million ids, which `read_long_text` can read."""
    is_known = any(isinstance(codec, BloscCodec | ZstdCodec) for codec in metadata.codecs[1:2])
    is_text = len(metadata.shape) == 1 and metadata.dtype.to_native_dtype().kind == "T"
    return bool(is_known and is_text and metadata.shape > metadata.chunks)


def read_long_text(folder: Location, metadata: Any) -> NDArray[Any]:
    [size], [step] = metadata.shape, metadata.chunks
    regions = [(slice(start, start + step),) for start in range(0, size, step)]
    return np.concatenate(list(thread_map(partial(read_chunk, folder, metadata), regions)))


def region_spans(metadata: Any, index: tuple[slice, ...]) -> list[range]:
    """The indices of a region along each dimension."""
    return [range(*part.indices(size)) for part, size in zip(index, metadata.shape, strict=True)]


def _compressors(metadata: Any) -> list[Any]:
    found = []
    for codec in (codec.to_dict() for codec in metadata.codecs[1:]):
        options = dict(codec["configuration"])
        if codec["name"] == "blosc":
            options["shuffle"] = _SHUFFLES[options["shuffle"]]
            del options["typesize"]  # it is that of the values
        found.append(numcodecs.get_codec({"id": codec["name"], **options}))
    return found

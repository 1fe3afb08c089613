"""Keeping the chunks of a store apart from those of the stores that it replaced.

An open dataset keeps its metadata and reads chunks by key, and a missing chunk reads as the fill value. For
it to read its own values or fail, whatever has happened to the store since, three rules hold:

- A successor uses the other of Zarr's two spellings of keys (``c/3/7`` and ``3.7``), so it is written beside
  the chunks that readers still use, and takes over when the root metadata is swapped.
- Generations that share a spelling have different codecs, so that none can decode another's chunks.
- No chunk is deleted. To free its space, it is overwritten with a note that no codec decodes.
"""

import json
from collections.abc import Collection, Mapping
from typing import Any, Self

import zarr
from zarr.codecs import BloscCodec, GzipCodec, ZstdCodec
from zarr.storage import StorePath

from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map
from firstsight.storage.store.chunks import encode_chunk

ROOT = "zarr.json"
EMPTY_GROUP = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}}).encode()
"""Makes a folder a group, or Zarr warns about it whenever it lists the store."""

GENERATIONS = 62
"""After so many the count starts again. It allows four extra codecs, as each costs a pass over the chunk."""

_KEYS = ({"name": "default", "separator": "/"}, {"name": "v2", "separator": "."})
_COMPRESSORS = {"blosc": BloscCodec(cname="lz4"), "zstd": ZstdCodec()}
_BIT_SHUFFLE = BloscCodec(cname="lz4", shuffle="bitshuffle")  # drops the bits that widening float16 adds
_WRAPPERS = {"zstd": ZstdCodec(level=-7), "blosc": BloscCodec(clevel=0), "gzip": GzipCodec(level=0)}
_RETIRED = b"This chunk belonged to a store that has since been replaced: open the store again.\n"


def chunk_format(generation: int, compressor: str, by_bits: bool = False) -> dict[str, Any]:
    """The arguments of `create_array` that mark its chunks as this generation's."""
    first = _BIT_SHUFFLE if by_bits else _COMPRESSORS[compressor]
    return {
        "chunk_key_encoding": _KEYS[generation % 2],
        "compressors": [first, *map(_WRAPPERS.get, _wrappers(generation, compressor))],
    }


def _wrappers(generation: int, compressor: str) -> list[str]:
    """Codecs that merely wrap the compressed bytes, and so spell half the generation's number in binary."""
    digits = [name for name in _WRAPPERS if name != compressor]
    return [digits[int(bit)] for bit in f"{generation // 2 + 1:b}"[1:]]


def _generation(metadata: Mapping[str, Any]) -> int:
    compressor, *wrappers = [codec["name"] for codec in metadata["codecs"][1:]] or [""]
    first = int(metadata["chunk_key_encoding"]["name"] == "v2")
    return next((n for n in range(first, GENERATIONS, 2) if _wrappers(n, compressor) == wrappers), first)


class Snapshot:
    """What one version of a store's root says: its attributes, and the metadata of each array by path.

    It is no dataclass, or Dask would search through all of it for each task that takes it.
    """

    def __init__(self, store: Location, attrs: Mapping[str, Any], arrays: Mapping[str, Any]) -> None:
        self.store, self.attrs, self.arrays = store, attrs, arrays

    @classmethod
    def read(cls, store: Location, root: bytes | None = None) -> Self:
        """That of the given `root`, or else of the store's own. It is empty if there is none."""
        try:
            content = json.loads(root or (store / ROOT).read() or "{}")
        except ValueError:
            content = {}
        nodes = (content.get("consolidated_metadata") or {}).get("metadata", {})
        arrays = {path: node for path, node in nodes.items() if node["node_type"] == "array"}
        return cls(store, content.get("attributes", {}), arrays)

    def open(self, path: str) -> "zarr.Array[Any]":
        return zarr.Array(zarr.AsyncArray(self.arrays[path], StorePath(self.store.zarr_store(), path)))

    def columns(self, group: str) -> list[str]:
        """The paths of the arrays in a group; the root group's name is empty."""
        return [path for path in self.arrays if path.rpartition("/")[0] == group]

    def generation(self, group: str = "") -> int | None:
        """A table counts its own, since it can be replaced alone. None if there is no such group."""
        return next((_generation(self.arrays[path]) for path in self.columns(group)), None)

    def next_generation(self, group: str = "") -> int:
        return 0 if (now := self.generation(group)) is None else (now + 1) % GENERATIONS

    def apart_from(self, other: "Snapshot") -> dict[str, int]:
        """The generation of each array whose chunks `other` does not share."""
        own = {path: _generation(metadata) for path, metadata in self.arrays.items()}
        return {
            path: n
            for path, n in own.items()
            if path not in other.arrays or _generation(other.arrays[path]) != n
        }


def blank_leftovers(new: Snapshot, paths: Collection[str], incoming: Collection[str]) -> None:
    """Before these arrays are published, put their fill value in the chunks that older generations left.

    `incoming` are the files that are about to be written anyway.
    """
    for path in paths:
        metadata, folder = new.arrays[path], new.store / path
        keys = _chunks(folder, _generation(metadata))
        if any(key.startswith("c") and key.count("/") != len(metadata["shape"]) for key in keys):
            (folder / "c").remove()  # it had other dimensions, so its files are in the way of our folders
        elif left := [folder / key for key in keys if f"{path}/{key}" not in incoming]:
            array = new.open(path)
            _write_all(left, encode_chunk(array.metadata, array.fill_value))


def disown(old: Snapshot, new: Snapshot) -> None:
    """Hide the arrays that a store no longer has from readers that list its folders."""
    _write_all([old.store / path / ROOT for path in old.arrays.keys() - new.arrays.keys()], EMPTY_GROUP)


def retire(live: Snapshot, superseded: Mapping[str, int]) -> None:
    """Free the space of earlier generations, given by their arrays' paths."""
    for path, generation in superseded.items():
        if path not in live.arrays or _generation(live.arrays[path]) % 2 != generation % 2:
            sizes = _chunks(live.store / path, generation)
            _write_all([live.store / path / key for key in sizes if sizes[key] != len(_RETIRED)], _RETIRED)


def _chunks(folder: Location, generation: int) -> dict[str, int]:
    """The size of each chunk in an array's folder whose key is spelled as this generation's are."""
    return {
        key: info["size"]
        for key, info in folder.files().items()
        if (key[0].isdigit() if generation % 2 else key[0] == "c") and not key.endswith(".partial")
    }


def _write_all(files: list[Location], content: bytes) -> None:
    list(thread_map(lambda file: file.write(content), files))

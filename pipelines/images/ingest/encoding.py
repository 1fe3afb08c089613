"""Encoding the pictures that a store does not have yet, on the workers."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import encoder_options, full_name, same_encoder
from firstsight.pipelines.images.encoders.pictures import picture_encoder
from firstsight.pipelines.images.settings import EncoderSettings, ImageIngestSettings
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks, thread_count
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.files.threads import thread_map
from firstsight.storage.images.picture_files import RAW_NAME, Picture
from firstsight.storage.images.picture_parts import Catalogue, Entry, in_new_part, stray_entries, write_part
from firstsight.storage.images.pixels import CAMERA_RAW, UnreadableError, opens_now, read_bytes
from firstsight.storage.store.outputs import Output

log = logging.getLogger(__name__)

BATCH = 8  # pictures in one pass of the model: on a CPU, more are no faster
_PER_TASK = 64  # pictures, and so the most that a thread loses when a run is killed; a judgement
_REMOTE_READERS = 4  # threads that download for each task, to hide latency; a judgement


def encode_new(
    files: Sequence[Picture], catalogue: Catalogue, output: Output, settings: ImageIngestSettings
) -> dict[str, Entry]:
    """An entry for each file that is new or has changed. If there is none, the encoder is not loaded.

    The encoder is the store's own, unless the settings name one.
    """
    known = catalogue.entries
    # Raw files go by their names too, which also takes out a thumbnail that a store has in a raw's place.
    raw = {
        f.path: Entry(f.path, f.stamp, f.size, problem=CAMERA_RAW) for f in files if RAW_NAME.search(f.path)
    }
    files = [file for file in files if file.path not in raw]
    new = [Entry(f.path, f.stamp, f.size) for f in files if _is_due(f, known.get(f.path))]
    held = encoder_options(catalogue.encoder)
    chosen = settings.model_copy(update=held | settings.given(EncoderSettings))
    name, size = full_name(chosen.encoder), chosen.size
    if not new and (not held or held == {"encoder": name, "size": size}):
        return raw
    check_visible(next((Location(entry.path) for entry in new if entry.size), None))
    check_visible(output)
    [(attribute, tag, dims)] = run_tasks([(_describe, (name, size))], "Loading the encoder")
    if not same_encoder(catalogue.encoder, attribute):
        raise InputError(
            f"{output.store} holds features from {catalogue.encoder}, and the encoder is now {attribute}: "
            "pass --overwrite to encode all the pictures again, or choose another --out"
        )
    catalogue.encoder, catalogue.dims = attribute, dims

    # What an interrupted run encoded need not be encoded again, nor what a store had before --overwrite.
    used = {entry.part for entry in known.values()}
    orphans = stray_entries(output.parts, tag, used)
    orphans += [replace(one) for one in catalogue.held if one.part.startswith(tag) and one.part not in used]
    resumed = {(entry.path, entry.stamp): entry for entry in orphans if not entry.problem}
    done = {entry.path: found for entry in new if (found := resumed.get((entry.path, entry.stamp)))}
    current = {(file.path, file.stamp) for file in files}
    outdated = [entry for entry in (*known.values(), *orphans) if (entry.path, entry.stamp) not in current]
    done |= _reuse_features([entry for entry in new if entry.path not in done], outdated)

    rest = [entry for entry in new if entry.path not in done]
    tasks = [(_encode, (group, name, size, tag, output.parts)) for group in _groups(rest)]
    done |= {entry.path: entry for group in run_tasks(tasks, "Encoding pictures") for entry in group}
    encoded = sum(not done[entry.path].problem for entry in rest)
    log.info("Encoded %s of %s files with %s", f"{encoded:,}", f"{len(files):,}", name)
    return {entry.path: done[entry.path] for entry in new} | raw


def encode_like(paths: Sequence[str], attribute: str) -> Array:
    """The features of a few picture files, from the encoder that a store's `attribute` names."""
    options = encoder_options(attribute)
    encoder = picture_encoder(options["encoder"], options["size"])
    if not same_encoder(encoder.attribute, attribute):
        raise InputError(
            f"the stored features are from {attribute}, and the encoder is now {encoder.attribute}: "
            "put that version back, or encode all the pictures again with --overwrite"
        )

    def pixels(file: Location) -> Array:
        try:
            return encoder.pixels(read_bytes(file))
        except UnreadableError as error:
            raise InputError(f"{file} cannot be encoded: {error}") from None

    batches = (paths[start : start + BATCH] for start in range(0, len(paths), BATCH))
    return np.concatenate([encoder.encode([pixels(Location(path)) for path in batch]) for batch in batches])


def _is_due(file: Picture, known: Entry | None) -> bool:
    if known is None or known.stamp != file.stamp:
        return True
    return bool(known.problem) and opens_now(Location(file.path), known.problem)


class _TaskFiles:
    """A task's files. They are wrapped because Dask would search a plain list, and copy every entry."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self.entries = entries


def _groups(entries: Sequence[Entry]) -> list[_TaskFiles]:
    """Split the entries into tasks of equal size, the same number for each thread."""
    threads = thread_count()
    count = min(-(-len(entries) // (_PER_TASK * threads)) * threads, len(entries))
    return [
        _TaskFiles(entries[len(entries) * at // count : len(entries) * (at + 1) // count])
        for at in range(count)
    ]


def _reuse_features(new: Sequence[Entry], outdated: Sequence[Entry]) -> dict[str, Entry]:
    """The `new` files that have the bytes of an outdated entry, and so take over its features."""
    by_digest = {entry.digest: entry for entry in outdated if not entry.problem}
    sizes = {entry.size for entry in by_digest.values()}
    tasks = [(_digests, (group,)) for group in _groups([entry for entry in new if entry.size in sizes])]
    return {
        entry.path: replace(entry, part=old.part, row=old.row)
        for group in run_tasks(tasks, "Comparing pictures")
        for entry in group
        if (old := by_digest.get(entry.digest))
    }


def _describe(name: str, size: int | None) -> tuple[str, str, int]:
    encoder = picture_encoder(name, size)
    return encoder.attribute, encoder.tag, encoder.dims


def _digests(group: _TaskFiles) -> list[Entry]:
    return [entry for entry, _ in _read(group, len)]


def _encode(group: _TaskFiles, name: str, size: int | None, tag: str, parts: Location) -> list[Entry]:
    encoder = picture_encoder(name, size)
    if encoder.tag != tag:
        raise InputError(f"the workers have different versions of the encoder {name}: give all the same one")
    entries, pixels = zip(*_read(group, encoder.pixels), strict=True)
    features: Array = np.zeros((len(entries), encoder.dims), np.float32)
    readable = [row for row, entry in enumerate(entries) if not entry.problem]
    for start in range(0, len(readable), BATCH):
        rows = readable[start : start + BATCH]
        features[rows] = encoder.encode([pixels[row] for row in rows])
    if not np.isfinite(features).all():
        raise InputError(f"the encoder {name} gives features that are NaN or infinite: choose another")
    write_part(parts, placed := in_new_part(entries, tag), features)
    return placed


def _read(group: _TaskFiles, work: Callable[[bytes], Any]) -> Iterator[tuple[Entry, Any]]:
    """Each entry with its digest and what `work` makes of its bytes, or with its problem."""

    def one(entry: Entry) -> tuple[Entry, Any]:
        try:
            content = read_bytes(Location(entry.path), entry.size)
            return replace(entry, digest=hashlib.sha256(content).hexdigest()[:24]), work(content)
        except UnreadableError as error:
            return replace(entry, problem=str(error)), None

    return thread_map(one, group.entries, 1 if Location(group.entries[0].path).is_local else _REMOTE_READERS)

"""`images ingest` of feature dumps. Each is copied once into a part, and the store is built from those."""

import logging
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.ingest.side_tables import apply_side_tables, joined_labels, path_suffixes
from firstsight.pipelines.images.rows import plan_feature_blocks
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.pipelines.runtime.blocks import write
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.feature_parts import FeaturePart, Names, make_part
from firstsight.storage.matrices.features import ColumnOptions
from firstsight.storage.matrices.labels import read_benchmark
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.manifest import Dump, as_records, known_dumps, sweep_parts, unread
from firstsight.storage.store.outputs import Output
from firstsight.storage.store.plans import Block, Plan

log = logging.getLogger(__name__)

Span = tuple[FeaturePart, str, int, int]
"""A part, the name of its batch, and the start and stop of a range of its rows."""


def ingest_dumps(files: Sequence[Location], output: Output, settings: ImageIngestSettings) -> xr.Dataset:
    output.check_settings(recorded := settings.for_dumps())
    dumps = _read_dumps(files, output, settings)
    features = write(output, _plan(dumps, output.parts, recorded), "Writing features")
    sweep_parts(output, {name for d in dumps.values() for name in (_part(d).name, d.facts["names"])})
    return features


def _part(dump: Dump) -> FeaturePart:
    return FeaturePart(**dump.facts["part"])


def _read_dumps(
    files: Sequence[Location], output: Output, settings: ImageIngestSettings
) -> dict[Location, Dump]:
    """Read new and changed files, and return all the store's dumps.

    A dump's facts are its part, its batch and the folder that holds its ids and labels.
    """
    benchmark = read_benchmark(Location.of(settings.labels) if settings.labels else None, settings.split)
    if benchmark:
        settings = settings.model_copy(update={"labels": None})
    has_side_tables = bool(settings.labels or settings.ids)
    layout = ColumnOptions(
        settings.feature_column, settings.id_column, settings.label_column, has_side_tables
    )

    dumps = known_dumps(output)
    stamps = unread(files, {} if benchmark else dumps)
    if stamps:
        check_visible(next(iter(stamps)))
        check_visible(output)
    batches = _batch_names(stamps, dumps)
    tasks = [(make_part, (file, layout, benchmark, output.parts)) for file in stamps]
    for file, part in zip(stamps, run_tasks(tasks, "Reading dumps"), strict=True):
        # A file that was only touched keeps the labels that a side table gave it.
        same = file in dumps and _part(dumps[file]).digest == part.digest and not benchmark
        facts = (
            dumps[file].facts if same else {"part": asdict(part), "names": part.name, "batch": batches[file]}
        )
        dumps[file] = Dump(stamps[file], part.digest, facts)

    if has_side_tables:
        parts = {file: _part(dumps[file]) for file in files}
        inside = {file: Names.read(output.parts / dumps[file].facts["names"]) for file in files}
        sizes = {file: part.rows for file, part in parts.items()}
        for file, names in apply_side_tables(inside, sizes, settings).items():
            folder = fingerprint(vars(names))
            if folder != dumps[file].facts["names"]:
                names.write(output.parts / folder)
                dumps[file] = replace(dumps[file], facts={**dumps[file].facts, "names": folder})
    return dumps


def _batch_names(files: Collection[Location], known: Mapping[Location, Dump]) -> dict[Location, str]:
    """Each file's name, with as many of its folders as it takes to tell it from the others."""
    suffixes = {file: path_suffixes(file.url) for file in {*files, *known}}
    uses = Counter(suffix for own in suffixes.values() for suffix in own)
    shortest = {file: next(s for s in suffixes[file] if uses[s] == 1) for file in files if file not in known}
    return shortest | {file: known[file].facts["batch"] for file in files if file in known}


def _plan(dumps: Mapping[Location, Dump], folder: Location, settings: Mapping[str, Any]) -> Plan:
    originals = {dump.digest: file for file, dump in reversed(list(dumps.items()))}
    distinct = {file: dump for file, dump in dumps.items() if originals[dump.digest] == file}
    if copies := [str(file) for file in dumps if file not in distinct]:
        log.info("Counted once, as copies of other dumps: %s", format_list(copies))
    parts = {file: _part(dump) for file, dump in distinct.items()}
    dims = _common_dims(parts)
    names = [Names.read(folder / dump.facts["names"]) for dump in distinct.values()]
    batches = [dump.facts["batch"] for dump in distinct.values()]
    sizes = [part.rows for part in parts.values()]
    starts = list(accumulate(sizes, initial=0))

    ids = np.concatenate(
        [
            np.strings.add(f"{batch}:", np.arange(size).astype(TEXT)) if own.ids is None else own.ids
            for own, batch, size in zip(names, batches, sizes, strict=True)
        ]
    ).astype(object)
    _check_unique(ids, list(parts), starts)
    blocked = {"feature": np.result_type(*(part.dtype for part in parts.values())), "batch": TEXT}
    labels = None
    if any(own.labels is not None for own in names):
        blocked["label"], labels = TEXT, joined_labels([own.labels for own in names], sizes)
    placed = list(zip(parts.values(), batches, starts, strict=False))

    def block(rows: slice) -> Block:
        touched = placed[bisect_right(starts, rows.start) - 1 : bisect_left(starts, rows.stop)]
        spans = [
            (part, batch, max(rows.start - start, 0), min(rows.stop - start, part.rows))
            for part, batch, start in touched
        ]
        own = None if labels is None else labels[rows]
        inputs = fingerprint([(part.name, *rest) for part, *rest in spans], own)
        return Block(inputs, _block, (folder, spans, own))

    grid, blocks = plan_feature_blocks(len(ids), dims, block)
    frame = FEATURES.dataset({"image": ids})
    return Plan(FEATURES, settings, frame, grid, blocked, blocks, records=as_records(dumps))


def _block(folder: Location, spans: Sequence[Span], labels: Array | None) -> dict[str, Any]:
    return {
        "feature": np.concatenate([part.features(folder, start, stop) for part, _, start, stop in spans]),
        "batch": np.concatenate([np.full(stop - start, batch, TEXT) for _, batch, start, stop in spans]),
        "label": labels,
    }


def _common_dims(parts: Mapping[Location, FeaturePart]) -> int:
    (first_file, first), *_ = parts.items()
    if odd := {str(file): part.dims for file, part in parts.items() if part.dims != first.dims}:
        raise InputError(
            f"the rows of {format_list(odd)} have {format_list(sorted(set(odd.values())))} features, and "
            f"those of {first_file} have {first.dims}: make them with one encoder, or ingest them into "
            "separate stores"
        )
    if len(orders := {part.columns: str(file) for file, part in parts.items() if part.columns}) > 1:
        raise InputError(
            f"{format_list(orders.values())} have different feature columns, or another order: "
            "make them alike"
        )
    return first.dims


def _check_unique(ids: Array, files: Sequence[Location], starts: Sequence[int]) -> None:
    index = pd.Index(ids, dtype=object)
    if index.is_unique:
        return

    def place(row: int) -> str:
        at = bisect_right(starts, row) - 1
        return f"{files[at]} row {row - starts[at] + 1}"

    repeated = index[index.duplicated()].unique()
    shown = [
        f'"{name}" ({" and ".join(map(place, np.flatnonzero(ids == name)[:2]))})' for name in repeated[:3]
    ]
    more = f" and {len(repeated) - 3:,} more" if len(repeated) > 3 else ""
    raise InputError(
        f"ids are repeated: {', '.join(shown)}{more}. Give each image its own id, or drop the copies"
    )

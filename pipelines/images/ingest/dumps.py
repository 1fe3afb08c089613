"""`images ingest` of feature dumps. Each is read once into a part, and the store is built from those."""

import logging
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.ingest.feature_reader import FeatureReader, check_unique, common_dims
from firstsight.pipelines.images.ingest.part_rows import PartRows, part_of
from firstsight.pipelines.images.ingest.side_tables import apply_side_tables, distinct_suffixes, joined_labels
from firstsight.pipelines.images.rows import plan_feature_blocks
from firstsight.pipelines.images.settings import ImageIngestSettings
from firstsight.pipelines.runtime.blocks import write
from firstsight.pipelines.runtime.cluster import Shared, check_visible
from firstsight.pipelines.runtime.intake import Listing, take_in, warn_of
from firstsight.storage.errors import format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.matrices.feature_parts import FeaturePart
from firstsight.storage.matrices.features import ColumnOptions
from firstsight.storage.matrices.labels import read_benchmark
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.manifest import Dump, Manifest, mark_new, refuse_loss, sweep_parts
from firstsight.storage.store.outputs import Output
from firstsight.storage.store.plans import Block, Plan

log = logging.getLogger(__name__)

Span = tuple[FeaturePart, str, int, int]
"""A part, the name of its batch, and the start and stop of a range of its rows."""


def ingest_dumps(listing: Listing, output: Output, settings: ImageIngestSettings) -> xr.Dataset:
    recorded = settings.for_dumps()
    rebuilds = bool(settings.rebuild and output.attrs and output.attrs["settings"] != recorded)
    afresh, named = settings.overwrite or rebuilds, listing.files
    (output := replace(output, overwrite=afresh)).check_settings(recorded)
    benchmark = read_benchmark(Location.of(settings.labels) if settings.labels else None, settings.split)
    if benchmark:
        settings = settings.model_copy(update={"labels": None})
    has_side_tables = bool(settings.labels or settings.ids)
    layout = ColumnOptions(
        settings.feature_column,
        settings.id_column,
        settings.label_column,
        has_side_tables,
        settings.group_column,
    )
    check_visible(output)

    old = Manifest.of(output, Dump)
    reader = FeatureReader(PartRows.of(output, old.files), layout, benchmark)
    listing = listing if settings.overwrite or not rebuilds else listing.with_files_of(old)
    old.files = [] if afresh and settings.allow_loss else [reader.upgraded(dump) for dump in old.files]
    intake = take_in(listing, old, reader, settings.keep_going, bool(benchmark), afresh)
    refuse_loss(output.store, intake.lost, f"{sum(part_of(dump).rows for dump in intake.lost):,} images")
    dumps = _with_batches(intake.dumps, [] if settings.overwrite else old.files, listing)
    if has_side_tables:
        dumps = _with_side_tables(dumps, named, reader, settings)

    manifest = Manifest(dumps, mark_new(intake.problems, old.problems))
    plan = replace(_plan(dumps, reader, recorded), records=manifest.as_records())
    reader.parts.restore_moved(dumps)
    features = write(output, plan, "Writing features")
    reader.parts.drop_stored(dumps)
    sweep_parts(output, {name for d in dumps for name in (part_of(d).name, d.facts["names"])})
    if copies := [str(dump.file) for dump in dumps if dump.is_copy]:
        log.info("Counted once, as copies of other dumps: %s", format_list(copies))
    warn_of(intake.problems)
    return features


def _with_side_tables(
    dumps: Sequence[Dump], files: Sequence[Location], reader: FeatureReader, settings: ImageIngestSettings
) -> list[Dump]:
    """The dumps, with the ids and labels that the side tables give to those among the `files`."""
    at_path = {dump.file: dump for dump in dumps if dump.stamp}
    named = {file: at_path[file] for file in files if file in at_path}
    inside = {file: reader.names(dump) for file, dump in named.items()}
    sizes = {file: part_of(dump).rows for file, dump in named.items()}
    for file, names in apply_side_tables(inside, sizes, settings).items():
        folder = fingerprint(vars(names))
        if folder != named[file].facts["names"]:
            names.write(reader.folder / folder)
            named[file] = replace(named[file], facts=named[file].facts | {"names": folder})
    # Only now can the ids show that a file is a correction of what was under its name before.
    return [
        named.get(dump.file, dump) if dump.stamp else dump
        for dump in dumps
        if dump.stamp or dump.file not in named or not reader.shares_ids(dump, named[dump.file])
    ]


def _with_batches(dumps: Sequence[Dump], old: Sequence[Dump], listing: Listing) -> list[Dump]:
    """The dumps, each with a name for its batch: its first path, from the folder that was named."""
    known = {dump.origin: dump.facts["batch"] for dump in old}
    roots = sorted((re.split(r"[^/]*[*?[]", f"{source.url}/")[0] for source in listing.named), key=len)

    def below_root(path: str) -> str:
        root = next((root for root in roots if path.startswith(root)), None)
        return path.removeprefix(root) if root else Location(path).name

    return [
        replace(dump, facts=dump.facts | {"batch": known.get(dump.origin) or below_root(dump.origin)})
        for dump in dumps
    ]


def _batch_names(dumps: Sequence[Dump]) -> list[str]:
    """A name of its own for each dump. Those that came one after another under one path are numbered."""
    names, seen = distinct_suffixes({dump.origin: dump.facts["batch"] for dump in dumps}), Counter[str]()
    found = []
    for dump in dumps:
        seen[dump.origin] += 1
        found.append(names[dump.origin] + f" ({seen[dump.origin]})" * (seen[dump.origin] > 1))
    return found


def _plan(dumps: Sequence[Dump], reader: FeatureReader, settings: Mapping[str, Any]) -> Plan:
    dumps, source = [dump for dump in dumps if not dump.is_copy], Shared(reader.parts)
    parts, dims = [part_of(dump) for dump in dumps], common_dims(dumps)
    names, batches = [reader.names(dump) for dump in dumps], _batch_names(dumps)
    sizes = [part.rows for part in parts]
    starts = list(accumulate(sizes, initial=0))

    ids = np.concatenate(
        [
            np.strings.add(f"{batch}:", np.arange(size).astype(TEXT)) if own.ids is None else own.ids
            for own, batch, size in zip(names, batches, sizes, strict=True)
        ]
    ).astype(object)
    check_unique(ids, dumps)
    blocked = {"feature": np.result_type(*(part.dtype for part in parts)), "batch": TEXT}
    labels = None
    if any(own.labels is not None for own in names):
        blocked["label"], labels = TEXT, joined_labels([own.labels for own in names], sizes)
    groups = None
    if any(own.groups is not None for own in names):
        blocked["group"], groups = TEXT, joined_labels([own.groups for own in names], sizes)
    placed = list(zip(parts, batches, starts, strict=False))

    def block(rows: slice) -> Block:
        touched = placed[bisect_right(starts, rows.start) - 1 : bisect_left(starts, rows.stop)]
        spans = [
            (part, batch, max(rows.start - start, 0), min(rows.stop - start, part.rows))
            for part, batch, start in touched
        ]
        own = [None if labels is None else labels[rows], *([] if groups is None else [groups[rows]])]
        inputs = fingerprint([(part.name, *rest) for part, *rest in spans], *own)
        return Block(inputs, _block, (source, spans, *own))

    grid, blocks = plan_feature_blocks(len(ids), dims, block)
    frame = FEATURES.dataset({"image": ids})
    return Plan(FEATURES, settings, frame, grid, blocked, blocks)


def _block(
    source: PartRows, spans: Sequence[Span], labels: Array | None, groups: Array | None = None
) -> dict[str, Any]:
    return {
        "feature": np.concatenate([source.read(part, start, stop) for part, _, start, stop in spans]),
        "batch": np.concatenate([np.full(stop - start, batch, TEXT) for _, batch, start, stop in spans]),
        "label": labels,
        "group": groups,
    }

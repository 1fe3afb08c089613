"""`images ingest` of pictures: bringing a store's catalogue up to date, and planning its dataset."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from firstsight.pipelines.images.arrays import Array
from firstsight.pipelines.images.encoders.loading import encoder_options, full_name
from firstsight.pipelines.images.ingest.encoding import encode_new
from firstsight.pipelines.images.ingest.picture_names import (
    folder_labels,
    give_ids,
    table_groups,
    table_labels,
)
from firstsight.pipelines.images.ingest.picture_rows import PictureRows, prepare_rows
from firstsight.pipelines.images.ingest.side_tables import gives_labels
from firstsight.pipelines.images.rows import plan_feature_blocks
from firstsight.pipelines.images.settings import EncoderSettings, ImageIngestSettings
from firstsight.pipelines.runtime.blocks import write
from firstsight.pipelines.runtime.intake import PARTIAL_NAME, warn_of
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.images.picture_files import Picture, Pictures
from firstsight.storage.images.picture_parts import Catalogue, Entry
from firstsight.storage.matrices.class_names import TEXT
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.manifest import (
    Problem,
    mark_new,
    refuse_loss,
    stamps,
    sweep_parts,
    without_file,
)
from firstsight.storage.store.outputs import Output
from firstsight.storage.store.plans import Block, Plan

log = logging.getLogger(__name__)

_MAX_LISTED = 20  # unreadable files in one message: about a screenful


def ingest_pictures(found: Pictures, output: Output, settings: ImageIngestSettings) -> xr.Dataset:
    recorded = settings.for_pictures()
    output.check_settings(recorded)
    if found.others:
        log.info("Left out, as not pictures: %s", format_list([str(Location(path)) for path in found.others]))
    # A store holds only Unicode, so a file whose name is not UTF-8 is listed as unreadable.
    spelled = [
        (file, file.path.encode(errors="surrogateescape").decode(errors="backslashreplace"))
        for file in found.files
    ]
    files = [file for file, path in spelled if path == file.path and not PARTIAL_NAME.search(path)]
    partial = [
        str(Location(path)) for file, path in spelled if path == file.path and PARTIAL_NAME.search(path)
    ]
    misnamed = {path: "its name is not UTF-8" for file, path in spelled if path != file.path}
    catalogue = Catalogue.read(output)
    # With a table, folders such as images/ or batch-1/ would pass for classes wherever it has no row.
    catalogue.folders = settings.folders or catalogue.folders or ("none" if gives_labels(settings) else "")
    by_folder, by_table = folder_labels(files, catalogue.folders), table_labels(files, settings)
    groups = table_groups(files, settings)

    others = _start_again(catalogue, files, output, settings) if settings.rebuild else []
    new = encode_new([*files, *others], catalogue, output, settings)
    _update_entries(new, [*files, *others], catalogue.entries)
    if settings.overwrite and not settings.allow_loss:
        _refuse_loss(output, catalogue)
    give_ids(files, catalogue.entries)
    for path, label in by_folder.items():
        entry = catalogue.entries[path]
        entry.folder_label = label if settings.folders else label or entry.folder_label
        entry.given_label = by_table.get(path, entry.given_label)
        entry.group = groups.get(path, entry.group)

    problems = {path: entry.problem for path, entry in catalogue.entries.items() if entry.problem} | misnamed
    if all(entry.problem for entry in catalogue.entries.values()):
        raise InputError(f"no picture could be read:{_listed(problems)}")
    put_off = [
        Problem(name, "unfinished", f"{name} is named as a file that is still being written")
        for name in partial
    ]
    unread = [_problem(path, why, catalogue.entries) for path, why in problems.items()]
    catalogue.problems = mark_new([*put_off, *unread], catalogue.problems)
    features = write(output, _plan(catalogue, problems, output, recorded), "Writing features")
    sweep_parts(output, keep=())
    warn_of(put_off)
    if problems:
        log.warning(
            "Could not read %s of the files. `unreadable` in %s lists them:%s",
            *(f"{len(problems):,}", output.store, _listed(problems)),
        )
    if classes := sorted(set(by_folder.values()) - {""}):
        log.info("Classes from folders: %s", format_list(classes, 10))
    return features


def _start_again(
    catalogue: Catalogue, files: Sequence[Picture], output: Output, settings: ImageIngestSettings
) -> list[Picture]:
    """If the encoder has changed, drop all features but keep the names. Gives the store's other pictures."""
    held = encoder_options(catalogue.encoder)
    chosen = settings.model_copy(update=held | settings.given(EncoderSettings))
    if not held or held == {"encoder": full_name(chosen.encoder), "size": chosen.size}:
        return []
    listed, entries = {file.path for file in files}, catalogue.entries
    found = stamps([Location(path) for path in entries if path not in listed])
    gone = [entries.pop(file.url) for file, stamp in found.items() if stamp is None]
    _refuse(output, [] if settings.allow_loss else [entry for entry in gone if entry.gave_rows])
    catalogue.encoder = ""
    for entry in entries.values():
        entry.stamp = entry.digest = ""
    return [
        Picture(file.url, file.url, stamp, entries[file.url].size) for file, stamp in found.items() if stamp
    ]


def _refuse_loss(output: Output, catalogue: Catalogue) -> None:
    """Refuse to start afresh with this catalogue if the store has pictures that exist nowhere else."""
    entries, digests = catalogue.entries, {entry.digest for entry in catalogue.entries.values()}
    dropped = [entry for entry in catalogue.held if entry.path not in entries and entry.digest not in digests]
    _refuse(output, without_file(dropped))


def _refuse(output: Output, lost: Sequence[Entry]) -> None:
    refuse_loss(output.store, lost, f"the features of {len(lost):,} picture{'s' * (len(lost) != 1)}")


def _problem(path: str, why: str, entries: Mapping[str, Entry]) -> Problem:
    is_unfinished = (path in entries and not entries[path].size) or "truncated" in why
    return Problem(
        name := str(Location(path)), "unfinished" if is_unfinished else "bad file", f"{name}: {why}"
    )


def _update_entries(new: Mapping[str, Entry], files: Sequence[Picture], entries: dict[str, Entry]) -> None:
    """Add the `new` entries. A deleted picture stays, as a dump does, and a moved one takes its new path."""
    listed, roots = {file.path for file in files}, tuple({f"{file.root}/" for file in files})
    arrived = {entry.digest: entry for path, entry in new.items() if path not in entries and entry.digest}
    deleted = 0
    for path, old in list(entries.items()):
        moved = arrived.get(old.digest)
        maybe_gone = path not in listed and (
            moved or old.problem or ("://" not in path and path.startswith(roots))
        )
        if maybe_gone and not Location(path).exists():
            if moved:
                moved.given_label, moved.group = old.given_label, old.group
            if moved or old.problem:
                del entries[path]
            else:
                deleted += 1
    if deleted:
        log.info(
            "The store still has pictures that were deleted: %s. --overwrite --allow-loss drops them",
            f"{deleted:,}",
        )
    for path, entry in new.items():
        if known := entries.get(path):
            kept = ("id", "batch", "folder_label", "given_label", "group")
            entry = replace(entry, **{name: getattr(known, name) for name in kept})
            if known.problem:  # it had no row, and takes one at the end, so that the others keep theirs
                del entries[path]
        entries[path] = entry


def _listed(problems: Mapping[str, str]) -> str:
    lines = [f"{str(Location(path))!r}: {problem}" for path, problem in list(problems.items())[:_MAX_LISTED]]
    more = [f"and {len(problems) - _MAX_LISTED:,} more"] * (len(problems) > _MAX_LISTED)
    return "".join(f"\n  {line}" for line in lines + more)


def _plan(
    catalogue: Catalogue, problems: Mapping[str, str], output: Output, settings: Mapping[str, Any]
) -> Plan:
    entries = [entry for entry in catalogue.entries.values() if not entry.problem]
    texts = {
        "batch": np.array([entry.batch for entry in entries], TEXT),
        "path": np.array([entry.path for entry in entries], TEXT),
        "label": np.array([entry.given_label or entry.folder_label for entry in entries], TEXT),
        "group": np.array([entry.group for entry in entries], TEXT),
    }
    texts = {name: values for name, values in texts.items() if (values != "").any()}
    part_names = np.array([entry.part for entry in entries], TEXT)
    part_rows = np.array([entry.row for entry in entries])
    source, stored_rows = prepare_rows(output, catalogue.held, entries)

    def block(rows: slice) -> Block:
        args = part_names[rows], part_rows[rows], {name: values[rows] for name, values in texts.items()}
        return Block(fingerprint(args), _block, (source, stored_rows[rows], *args))

    grid, blocks = plan_feature_blocks(len(entries), catalogue.dims, block)
    frame = FEATURES.dataset(
        {
            "image": np.array([entry.id for entry in entries], object),
            "unreadable": np.array(list(problems), TEXT),
            "problem": np.array(list(problems.values()), TEXT),
        },
        encoder=catalogue.encoder,
    )
    blocked: dict[str, Any] = {"feature": np.float32, **dict.fromkeys(texts, TEXT)}
    return Plan(FEATURES, settings, frame, grid, blocked, blocks, records=catalogue.as_records())


def _block(
    source: PictureRows, stored_rows: Array, names: Array, rows: Array, texts: dict[str, Array]
) -> dict[str, Array]:
    return {"feature": source.read(names, rows, stored_rows), **texts}

"""Bringing a store's manifest up to date with a folder in which files grow, rotate, move and go.

Each file that is new or has changed is read by the job's `DumpReader`. `lineage` then decides which count.
"""

import logging
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from firstsight.pipelines.runtime.cluster import Shared, check_visible, run_tasks, share_threads
from firstsight.pipelines.runtime.lineage import DumpReader, Lineage
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.contents import Content, LocalCopy, bring, measure, unpack, whole_lines
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.listing import find_files
from firstsight.storage.files.locations import Location, PathLike, is_own_fault
from firstsight.storage.store.dropped import DroppedDumps
from firstsight.storage.store.manifest import (
    UNMEASURED,
    Dump,
    Manifest,
    Problem,
    stamp_now,
    stamps,
    without_file,
)

log = logging.getLogger(__name__)

PARTIAL_NAME = re.compile(r"(?i)\.(part|partial|filepart|crdownload|download|tmp|temp)$")
"""The suffixes that downloaders and uploaders give a file until it is whole."""

_MAX_SIZED = 100  # files. A judgement: with more, each gets one thread, so their sizes are not looked up
_MAX_SHOWN = 10  # problems in one run's messages: about a screenful


@dataclass(frozen=True)
class Intake:
    """The dumps that a store is to hold.

    Attributes:
        new: Those whose rows this run read.
        lost: Those that starting afresh has dropped, and that no file holds any more.
    """

    dumps: list[Dump]
    new: list[Dump]
    problems: list[Problem]
    lost: list[Dump]

    @property
    def counted(self) -> list[Dump]:
        return [dump for dump in self.dumps if not dump.is_copy]


@dataclass(frozen=True)
class Listing:
    """The files that a run is given.

    Attributes:
        named: The paths that the user gave. A file among them must be whole; the others may be unfinished.
        problems: The folders that could not be listed.
    """

    files: list[Location]
    named: set[Location]
    problems: list[Problem]

    @classmethod
    def of(cls, sources: PathLike | Iterable[PathLike], keep_going: bool = False) -> Self:
        paths, problems = [sources] if isinstance(sources, str | os.PathLike) else list(sources), []

        def put_off(folder: Location, error: OSError) -> None:
            problems.append(Problem(str(folder), "bad file", f"{folder} cannot be listed: {error.strerror}"))

        named, files = [Location.of(path) for path in paths], []
        for source in named if keep_going else ():
            try:
                files += find_files(source.url, put_off)
            except InputError as error:
                problems.append(Problem(str(source), "bad file", str(error)))
        return cls(list(dict.fromkeys(files)) or find_files(paths), set(named), problems)

    def with_files_of(self, manifest: Manifest[Dump], dropped: Iterable[str] = ()) -> Self:
        """With the files that a store has read from elsewhere, as far as they are still there."""
        others = {*(dump.file for dump in manifest.files if dump.stamp), *map(Location, dropped)}
        others -= set(self.files)
        return replace(self, files=[*self.files, *filter(Location.exists, sorted(others))])

    def without(self, is_left_out: Callable[[Location], bool]) -> Self:
        return replace(self, files=[file for file in self.files if not is_left_out(file)])


class _UnfinishedError(InputError):
    """Nothing can be taken from a file yet, as it seems to be still being written."""


class _DeniedError(PermissionError):
    """This one file may not be read. That can be mended without changing it, so each run tries again."""


def take_in(
    listing: Listing,
    old: Manifest[Dump],
    reader: DumpReader,
    keep_going: bool = False,
    read_again: bool = False,
    afresh: bool = False,
    dropped: DroppedDumps | None = None,
) -> Intake:
    """Read the files that the `old` manifest lacks.

    Args:
        keep_going: Put off any file that cannot be used, in place of raising its error.
        read_again: Read the files that the store has too.
        afresh: As `read_again`, and keep no other dumps.
        dropped: The dumps whose rows have all gone. They are never read again.
    """
    now, again = stamps(listing.files), read_again or afresh
    known, dropped = _measured(old.files, now), dropped or DroppedDumps()
    held = set() if again else {(dump.path, dump.stamp) for dump in known}
    changed = {
        file: stamp
        for file, stamp in now.items()
        if dropped.stamps.get(file.url, "") != stamp and (file.url, stamp) not in held
    }
    strict = {file for file in changed if file in listing.named and not keep_going}

    # A file that gave nothing is left alone until it changes, or the way of reading it does.
    failed = {p.attempt: p for p in old.problems if p.attempt and (keep_going or p.kind == "unfinished")}
    attempts = {file: _attempt(file, stamp, reader) for file, stamp in changed.items() if failed}
    problems = {file: failed[key] for file, key in attempts.items() if key in failed and file not in strict}
    unread = {file: stamp for file, stamp in changed.items() if file not in problems}
    reusable = dict.fromkeys(dropped.digests.values(), reader.dropped_facts())
    reusable |= {} if again else {dump.digest: dump.facts for dump in known if not reader.scope(dump)}

    arrived = []
    for file, result in zip(unread, _read_all(unread, strict, reusable, reader, keep_going), strict=True):
        if isinstance(result, Problem):
            problems[file] = result
        else:
            arrived.append(result if result.facts else replace(result, facts=reusable[result.digest]))

    lineage = Lineage(reader, now)
    dumps, lost = lineage.merge(known, arrived), []
    if afresh:
        taken = set(map(lineage.key, arrived))
        known, lost = [], without_file([dump for dump in dumps if lineage.key(dump) not in taken])
        dumps = lineage.merge([], arrived)
    if keep_going and arrived and _objection(reader, dumps):
        dumps = lineage.merge(known, [])
        for dump in arrived:
            if reason := _objection(reader, more := lineage.merge(dumps, [dump])):
                problems[dump.file] = Problem(str(dump.file), "bad file", reason)
            else:
                dumps = more
    if problems and not dumps:
        raise InputError(_listed([problem.message for problem in problems.values()]))

    present = [dump for dump in dumps if now.get(dump.file) == dump.stamp]
    found = [*listing.problems, *problems.values()]
    found += [Problem(str(dump.file), "unfinished", dump.problem) for dump in present if dump.problem]
    read = {(dump.path, dump.stamp) for dump in arrived if dump.digest not in reusable}
    return Intake(dumps, [dump for dump in dumps if (dump.path, dump.stamp) in read], found, lost)


def distinct_files(sources: PathLike) -> list[Location]:
    """For a step that keeps no history: the files, less copies, earlier states and those not yet written."""
    if len((listing := Listing.of(sources)).files) == 1:
        return listing.files
    intake = take_in(listing, Manifest(), DumpReader())
    warn_of(intake.problems)
    if copies := [str(dump.file) for dump in intake.dumps if dump.is_copy]:
        log.info("Counted once, as copies of other files: %s", format_list(copies))
    return [dump.file for dump in intake.counted]


def warn_of(problems: Iterable[Problem]) -> None:
    """Say what was left out."""
    openings = {
        "unfinished": "Put off, and read again once it has changed: ",
        "bad file": "Left out until it is mended: ",
    }
    if lines := [openings.get(problem.kind, "") + problem.message for problem in problems]:
        log.warning("%s", _listed(lines))


def _listed(lines: Sequence[str]) -> str:
    more = [f"and {len(lines) - _MAX_SHOWN:,} more"] * (len(lines) > _MAX_SHOWN)
    return "\n".join([*lines[:_MAX_SHOWN], *more])


def _attempt(file: Location, stamp: str | None, reader: DumpReader) -> str:
    return fingerprint(file.url, stamp, reader.options)


def _objection(reader: DumpReader, dumps: Sequence[Dump]) -> str | None:
    try:
        reader.check([dump for dump in dumps if not dump.is_copy])
    except InputError as error:
        return str(error)
    return None


def _measured(dumps: Sequence[Dump], now: Mapping[Location, str | None]) -> list[Dump]:
    """The dumps, with the content of those from format version 1 whose files are still as they were."""
    unmeasured = [dump for dump in dumps if dump.size == UNMEASURED and dump.stamp]
    same = [dump.file for dump in unmeasured if (now.get(dump.file) or stamp_now(dump.file)) == dump.stamp]
    check_visible(*same)
    found = dict(zip(same, run_tasks([(_measure, (file,)) for file in same], "Upgrading"), strict=True))
    renamed = {dump.digest: found[dump.file] for dump in unmeasured if found.get(dump.file)}
    return [
        replace(dump, digest=new.digest, size=new.size, marks=new.marks)
        if dump.size == UNMEASURED and (new := renamed.get(dump.digest))
        else dump
        for dump in dumps
    ]


def _measure(file: Location) -> Dump | None:
    with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
        try:
            return _as_dump(file, "", measure(bring(file, Path(scratch))))
        except InputError:  # version 1 did not check gzip's checksum
            return None


def _read_all(
    files: Mapping[Location, str | None],
    strict: Collection[Location],
    known: Collection[str],
    reader: DumpReader,
    keep_going: bool,
) -> Iterable[Dump | Problem]:
    check_visible(*(file for file, stamp in files.items() if stamp))
    threads = share_threads(
        [(file.info() or {}).get("size", 0) if len(files) < _MAX_SIZED else 1 for file in files]
    )
    shared = Shared((reader, frozenset(known)))
    tasks = [
        (_read, (shared, file, stamp, file in strict, keep_going, count))
        for (file, stamp), count in zip(files.items(), threads, strict=True)
    ]
    return run_tasks(tasks, "Reading")


def _read(
    shared: tuple[DumpReader, Collection[str]],
    file: Location,
    stamp: str | None,
    is_strict: bool,
    keep_going: bool,
    threads: int,
) -> Dump | Problem:
    """A file as a dump, or why it gave nothing. The dump has no facts if its content is known already."""
    attempt = _attempt(file, stamp, shared[0])
    try:
        if not is_strict and PARTIAL_NAME.search(file.name):
            raise _UnfinishedError(f"{file} is named as a file that is still being written")
        with tempfile.TemporaryDirectory(prefix="firstsight-") as scratch:
            return _FileReading(*shared, file, stamp or "", is_strict, threads, Path(scratch)).run()
    except _DeniedError as error:
        if not keep_going:
            raise
        return Problem(str(file), "bad file", str(error))
    except _UnfinishedError as error:
        return Problem(str(file), "unfinished", str(error), attempt=attempt)
    except InputError as error:
        if not keep_going:
            raise
        return Problem(str(file), "bad file", str(error), attempt=attempt)
    except FileNotFoundError:
        if file.exists():  # it is some other file that is missing
            raise
        if is_strict or (Path(file.url).is_symlink() and not keep_going):
            raise InputError(f"{file}: no such file") from None
        return Problem(str(file), "unfinished", f"{file} went away while it was being read")


@dataclass(frozen=True)
class _FileReading:
    """Reading one file on a worker. Unless `is_strict`, as much is taken as its writer has finished."""

    reader: DumpReader
    known: Collection[str]
    file: Location
    stamp: str
    is_strict: bool
    threads: int
    scratch: Path

    def run(self) -> Dump:
        try:
            source = bring(self.file, self.scratch)
        except OSError as error:
            if isinstance(error, PermissionError) and is_own_fault(error):
                raise _DeniedError(str(error)) from error
            raise
        if not isinstance(source, LocalCopy):
            # It is read in place, once for its digest and again for its rows. These must agree.
            try:
                dump = self._finished_rows(source)
                if stamp_now(source) == self.stamp:
                    return dump
            except InputError:
                if stamp_now(source) == self.stamp:
                    raise
            source = unpack(source, self.scratch)
        return self._finished_rows(source)

    def _finished_rows(self, source: Location) -> Dump:
        content = measure(source)
        cut_short = f"{self.file} is cut short"
        if self.is_strict:
            if content.is_cut:
                raise InputError(f"{cut_short}: fetch it again")
            return self._rows(source, content)
        if content.is_blank:
            raise _UnfinishedError(cut_short if content.is_cut else f"{self.file} is empty")
        if content.is_cut or content.has_torn_json:
            if content.is_cut and (content.lacks_end or not self.reader.takes_cut_streams):
                raise _UnfinishedError(cut_short)
            return self._whole_lines(source, cut_short if content.is_cut else "")
        try:
            dump = self._rows(source, content)
        except InputError as error:
            if content.lacks_end:
                raise _UnfinishedError(cut_short) from None
            if not content.has_open_line:
                raise
            return self._whole_lines(source, "", error)
        if content.has_open_line and dump.facts and (bad := self.reader.bad_rows(dump)):
            shorter = self._whole_lines(source, "")
            return shorter if not shorter.facts or self.reader.bad_rows(shorter) < bad else dump
        return dump

    def _whole_lines(self, source: Location, why: str, error: InputError | None = None) -> Dump:
        """The rows before a last line that is half written. `error` is what reading them all gave."""
        why = why or f"the last line of {self.file} is incomplete"
        content = measure(copy := whole_lines(source, self.scratch))
        try:
            return replace(self._rows(copy, content), problem=why)
        except InputError:
            if len(content.marks) == 1:  # there is no more than a header
                raise _UnfinishedError(str(error or why)) from None
            raise

    def _rows(self, source: Location, content: Content) -> Dump:
        dump = _as_dump(self.file, self.stamp, content)
        if content.digest in self.known:
            return dump
        # What is read in place may change meanwhile, so its part must not pass for that of the digest alone.
        key = fingerprint(content.digest, "" if isinstance(source, LocalCopy) else self.stamp)
        return replace(dump, facts=self.reader.read(source, key, self.threads))


def _as_dump(file: Location, stamp: str, content: Content) -> Dump:
    return Dump(file.url, stamp, content.size, content.digest, marks=content.marks, origin=file.url)

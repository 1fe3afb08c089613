"""Which dumps are copies, earlier states or corrections of others, so that every row counts once."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from firstsight.pipelines.runtime.cluster import run_tasks
from firstsight.storage.errors import InputError
from firstsight.storage.files.contents import prefix_digests
from firstsight.storage.files.locations import Location
from firstsight.storage.store.manifest import Dump, stamp_now

Key = tuple[str, str]
"""A dump's digest and scope. Dumps with the same key have the same rows."""


class DumpReader:
    """What a job knows about its dumps. It is sent to the workers. This one knows only their bytes."""

    takes_cut_streams = False
    """Whether the first rows of a compressed file are wanted before its writer has finished."""

    @property
    def options(self) -> Any:
        """JSON values for all that decides how a file is read."""
        return None

    def read(self, file: Location, key: str, threads: int) -> dict[str, Any]:
        """Make a file's part, and give its `Dump.facts`. `key` is a fingerprint of its content."""
        return {"key": key}

    def scope(self, dump: Dump) -> str:
        """What a dump's rows took from its file's name, if anything."""
        return ""

    def bad_rows(self, dump: Dump) -> int:
        """How many of a dump's rows were set aside."""
        return 0

    def dropped_facts(self) -> dict[str, Any]:
        """The `Dump.facts` of a file whose rows the store has all dropped."""
        return {}

    def opening(self, dump: Dump) -> Hashable:
        """Something cheap to compare that a dump shares with any that `repeats` it."""
        return dump.digest

    def repeats(self, old: Dump, new: Dump) -> bool:
        """Whether `new` has the rows of `old`, beyond doubt, though in other bytes."""
        return False

    def corrects(self, old: Dump, new: Dump) -> bool:
        """Whether `new`, which has taken the path of `old`, overlaps it in times or ids."""
        return False

    def check(self, dumps: Sequence[Dump]) -> None:
        """Raise an `InputError` if the dumps cannot be in one store."""


class Lineage:
    """Merges dumps into a manifest. `stamps` are those of the files that the run has looked at."""

    def __init__(self, reader: DumpReader, stamps: Mapping[Location, str | None]) -> None:
        self._reader, self._stamps = reader, dict(stamps)

    def merge(self, old: Sequence[Dump], new: Sequence[Dump]) -> list[Dump]:
        """All the dumps, with copies marked. Those are left out that have no file and no row of their own.

        A dump that continues or corrects another takes its place in the order, and its origin.
        """
        paths = {dump.path: dump for dump in new}
        displaced = {at: paths[dump.path] for at, dump in enumerate(old) if dump.stamp and dump.path in paths}
        dumps = [*(replace(dump, stamp="") if at in displaced else dump for at, dump in enumerate(old)), *new]
        longer = self._links(dumps, len(old))

        def chain(dump: Dump) -> list[Key]:
            keys = [self.key(dump)]
            while (key := longer.get(keys[-1])) and key not in keys:
                keys.append(key)
            return keys

        chains = [chain(dump) for dump in dumps]
        corrected = self._corrections(dumps, chains, displaced)
        families: dict[Key, list[Dump]] = {}
        places: dict[Key, Dump] = {}
        for dump, keys in zip(dumps, chains, strict=True):
            # A copy of an earlier state that still has its file stands alone, as in a new store.
            if heir := next((corrected[key] for key in keys if key in corrected), None):
                if not self._has_file(dump):
                    places.setdefault(chain(heir)[-1], dump)
                    continue
                keys = keys[: next(at for at, key in enumerate(keys) if key in corrected)]
            places.setdefault(keys[-1], dump)
            families.setdefault(keys[-1], []).append(dump)
        return [
            dump for key, first in places.items() for dump in self._settle(key, families[key], first.origin)
        ]

    def key(self, dump: Dump) -> Key:
        return dump.digest, self._reader.scope(dump)

    def _has_file(self, dump: Dump) -> bool:
        if dump.stamp and dump.file not in self._stamps:
            self._stamps[dump.file] = stamp_now(dump.file)
        return bool(dump.stamp) and self._stamps[dump.file] == dump.stamp

    def _settle(self, key: Key, family: Sequence[Dump], origin: str) -> Iterator[Dump]:
        """The one of a family that counts, which has its `key`, and then the others that have a file."""
        present = family if len(family) == 1 else [dump for dump in family if self._has_file(dump)]
        main = next(dump for dump in [*present, *reversed(family)] if self.key(dump) == key)
        if (main.within, main.is_copy, main.origin) == ("", False, origin):
            yield main
        else:
            yield replace(main, within="", is_copy=False, origin=origin)
        for dump in present:
            if dump is not main:
                yield replace(dump, within=key[0] * (dump.digest != key[0]), is_copy=True)

    def _links(self, dumps: Sequence[Dump], first_new: int) -> dict[Key, Key]:
        """For each dump whose rows are all in a longer one, that one."""
        longer = {self.key(dump): (dump.within, self._reader.scope(dump)) for dump in dumps if dump.within}
        if first_new == len(dumps):
            return longer
        sizes = {self.key(dump): dump.size for dump in dumps}
        for short, long in self._beginnings(dumps, first_new):
            if short not in longer or sizes[long] > sizes[longer[short]]:
                longer[short] = long

        # Bytes tell nothing of a file that was converted, or that has grown inside a JSON array or Parquet.
        arrived: dict[Hashable, list[Dump]] = {}
        for dump in dumps[first_new:]:
            arrived.setdefault(self._reader.opening(dump), []).append(dump)
        taken = {self.key(dump) for dump in dumps[first_new:]}
        for dump in dumps[:first_new]:
            if dump.is_copy or (key := self.key(dump)) in longer or key in taken:
                continue
            for other in arrived.get(self._reader.opening(dump), ()):
                is_unrelated = self.key(other) not in longer and self.key(other)[1] == key[1]
                if is_unrelated and not self._has_file(dump) and self._reader.repeats(dump, other):
                    longer[key] = self.key(other)
                    break
        return longer

    def _beginnings(self, dumps: Sequence[Dump], first_new: int) -> Iterator[tuple[Key, Key]]:
        """The pairs, with a new dump in each, in which the second's bytes begin with all of the first's."""
        by_mark: dict[str, list[int]] = {}
        for at, dump in enumerate(dumps):
            if dump.marks:
                by_mark.setdefault(dump.marks[-1], []).append(at)
        suspects: dict[Key, tuple[Dump, list[Dump]]] = {}
        for at, long in enumerate(dumps):
            others = (other for mark in long.marks for other in by_mark.get(mark, ()))
            short = [dumps[other] for other in others if max(at, other) >= first_new]
            short = [dump for dump in short if dump.size < long.size]
            if short and self._has_file(long):
                suspects[self.key(long)] = long, short
        tasks = [(_prefixes, (long.file, {dump.size for dump in short})) for long, short in suspects.values()]
        for (key, (_, short)), digests in zip(suspects.items(), run_tasks(tasks, "Comparing"), strict=True):
            yield from ((own, key) for own in map(self.key, short) if own[0] in digests and own[1] == key[1])

    def _corrections(
        self, dumps: Sequence[Dump], chains: Sequence[list[Key]], displaced: Mapping[int, Dump]
    ) -> dict[Key, Dump]:
        """The dumps that are replaced by the new content under their name."""
        if not displaced:
            return {}
        members: dict[Key, list[Dump]] = {}
        for dump in dumps:
            members.setdefault(self.key(dump), []).append(dump)
        # What has come from a path that now holds something else was rotated, and is not new content.
        rotated = {key for at in displaced for key in chains[at]}
        found = {}
        for at, heir in displaced.items():
            lives_on = any(self._has_file(other) for key in chains[at] for other in members[key])
            if not lives_on and self.key(heir) not in rotated and self._reader.corrects(dumps[at], heir):
                found[chains[at][0]] = heir
        return found


def _prefixes(file: Location, sizes: set[int]) -> set[str]:
    try:
        return prefix_digests(file, sizes)
    except (FileNotFoundError, InputError) as error:
        raise OSError(f"{file} changed while it was being compared ({error}): run again") from None

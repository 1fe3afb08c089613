"""Files whose local times all lie in the hour that clocks repeat: which hold its second pass.

Such a file cannot tell by itself. But the files of one feed follow each other without overlap, so one that
would overlap an earlier one in the first pass belongs in the second.
"""

import re
from collections.abc import Sequence
from dataclasses import asdict, replace

from firstsight.pipelines.trends.ingest.counting.state import counted_parts
from firstsight.pipelines.trends.ingest.sources import Source, as_source
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.store.manifest import Dump

SECOND_PASS = "-second"
"""Ends the name of the copy of a part that has its times in the second pass."""


def settle_passes(sources: Sequence[Source]) -> list[Source]:
    """The sources in their order, with those of the second pass moved there."""
    unsure = sorted((source for source in sources if source.part.repeat), key=_by_number)
    if not unsure:
        return list(sources)
    sure = [source for source in sources if not source.part.repeat]
    is_one_feed, settled = not _any_overlap(sure), dict[str, Source]()
    for source in unsure:
        feed = [s for s in (*sure, *settled.values()) if is_one_feed or _pattern(s) == _pattern(source)]
        settled[source.name] = source
        if rival := next((other for other in feed if _overlap(source, other)), None):
            settled[source.name] = later = _second_pass(source)
            if _any_overlap([*feed, later]):
                raise InputError(
                    f"{source.file} has only times in the hour that came twice when clocks went back, and "
                    f"{rival.file} has them too: write times with their offset, or in UTC"
                )
    return [settled.get(source.name, source) for source in sources]


def as_counted(dumps: Sequence[Dump], store: Location) -> list[Dump]:
    """A store's dumps, each with the part and the times of the pass in which ingest counted it."""
    if not any(dump.facts["part"].get("repeat") for dump in dumps):
        return list(dumps)

    def moved(dump: Dump) -> Dump:
        source = _second_pass(as_source(dump))
        return replace(dump, facts={"name": source.name, "part": asdict(source.part)})

    counted = counted_parts(store)
    return [moved(dump) if dump.facts["name"] + SECOND_PASS in counted else dump for dump in dumps]


def _second_pass(source: Source) -> Source:
    part, shift = source.part, source.part.repeat
    stretches = [(first + shift, last + shift, weight) for first, last, weight in part.stretches]
    moved = replace(part, first=part.first + shift, last=part.last + shift, stretches=stretches)
    return replace(source, name=source.name + SECOND_PASS, part=moved)


def _overlap(one: Source, other: Source) -> bool:
    """Two files of posts may share the second in which one ends and the next begins."""
    shared = min(one.part.last, other.part.last) - max(one.part.first, other.part.first)
    return shared > 0 or (shared == 0 and (one.part.kind == "counts" or one.part.first == other.part.first))


def _any_overlap(sources: Sequence[Source]) -> bool:
    ordered = sorted(sources, key=lambda source: source.part.first)
    return any(map(_overlap, ordered, ordered[1:]))


def _pattern(source: Source) -> str:
    """What the paths of one feed's files have in common."""
    return re.sub(r"\d+", "", source.file.url)


def _by_number(source: Source) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), source.file.url)

"""The settings of one run of ingest: those that the user gave, over the store's, over the defaults."""

import logging
from dataclasses import dataclass, fields
from datetime import timedelta
from typing import Any

import numpy as np

from firstsight.pipelines.runtime.settings import parse_duration
from firstsight.pipelines.trends.ingest.retention import Retention
from firstsight.pipelines.trends.settings import TrendIngestSettings
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location
from firstsight.storage.store.outputs import Output
from firstsight.storage.tables.times import TimeOptions
from firstsight.storage.trends.dumps.read_options import ReadOptions
from firstsight.storage.trends.text.topics import read_watchlist

log = logging.getLogger(__name__)

# These only settle what a file leaves open, so they may first be given when a later file needs them.
_HINTS = ("date_order", "decimal", "time_format", "no_header", "ignore_columns", "records")
# These are applied to the parts, so they can change without the dumps.
_AFTER_READING = {"bin", "min_count", "overlap"}


@dataclass(frozen=True)
class Choices:
    """`changed` names the settings and hints in which a store that is being rebuilt differs.

    `watches_more` says that its watchlist has only grown, which leaves what the parts hold true.
    """

    settings: dict[str, Any]
    hints: dict[str, Any]
    changed: frozenset[str] = frozenset()
    watches_more: bool = False

    @property
    def bin(self) -> timedelta | None:
        return parse_duration(self.settings["bin"]) if self.settings["bin"] else None

    @property
    def reads_again(self) -> bool:
        return not self.changed <= _AFTER_READING

    @property
    def outdates_parts(self) -> bool:
        """Whether the parts are of no more use. `cumulative` changes them only where a reading repeats."""
        return not self.changed <= _AFTER_READING | {"cumulative", *["watchlist"] * self.watches_more}

    def read_options(self, encoding: str, hash_key: str) -> ReadOptions:
        values = self.settings | self.hints | {"encoding": encoding, "hash_key": hash_key}

        def own(kind: type) -> dict[str, Any]:
            return {field.name: values[field.name] for field in fields(kind) if field.name in values}

        return ReadOptions(**own(ReadOptions), clock=TimeOptions(**own(TimeOptions)))


def choose_retention(settings: TrendIngestSettings, output: Output) -> Retention:
    """`keep` may change at any time, since what has been dropped stays dropped."""
    attrs = {} if output.overwrite else output.attrs or {}
    stored = parse_duration(attrs["keep"]) if "keep" in attrs else None
    is_shortened = bool(settings.keep and (stored is None or settings.keep < stored))
    since = np.datetime64(attrs["dropped_before"], "s").astype(int) if "dropped_before" in attrs else None
    return Retention(settings.keep or stored, None if since is None else int(since), is_shortened)


def merge_settings(settings: TrendIngestSettings, output: Output) -> Choices:
    """Refuses settings that differ from the store's, unless it is to be rebuilt or overwritten."""
    values = settings.recorded()
    del values["set_aside"], values["encoding"], values["keep"]
    if settings.watchlist:
        values["watchlist"] = list(read_watchlist(Location.of(settings.watchlist)))
    hints = {name: value for name in _HINTS if (value := values.pop(name))}
    if output.attrs is None or output.overwrite:
        return Choices(values, hints)

    # A store from before an option existed has that option's default.
    stored, old_hints = output.attrs["settings"], output.attrs.get("hints", {})
    old = TrendIngestSettings().recorded() | stored | old_hints
    given = {name: values[name] for name in settings.model_fields_set if values.get(name) is not None}
    free = {"bin": given.pop("bin", None)} if output.attrs.get("bin_is_guess") else {}
    given = {name: value for name, value in given.items() if value != old[name]}
    changed = given | {name: value for name, value in hints.items() if old_hints.get(name, value) != value}
    changes = "; ".join(f"{name} {old[name]}, now {value}" for name, value in sorted(changed.items()))
    is_searched = bool(old["watchlist"]) or old["topics"] == "words"
    watches_more = is_searched and set(old["watchlist"] or ()) < set(changed.get("watchlist", ()))
    if watches_more and changed.keys() == {"watchlist"}:
        added = format_list(sorted(set(changed["watchlist"]) - set(old["watchlist"] or ())), 3)
        log.info("Searching the dumps again for %s, which count as 0 in any that are gone", added)
    elif changed and not settings.rebuild:
        raise InputError(
            f"{output.store} was made with other settings ({changes}): pass --rebuild to apply them to all "
            "that it holds, or --overwrite to start afresh, or choose another --out"
        )
    elif changed:
        log.info("Rebuilding %s with other settings (%s)", output.store, changes)
    return Choices(stored | given | free, old_hints | hints, frozenset(changed), watches_more)

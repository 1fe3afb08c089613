"""Bringing a scores store's stories up to date, just before the store is published.

An update finds the first bucket whose alerts or posts have changed. It gives stories to the new alerts, and
describes again the stories that reach that bucket. It reads nothing much older.
"""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from firstsight.pipelines.trends.stories.archive import Archive
from firstsight.pipelines.trends.stories.details import describe, kept_examples
from firstsight.pipelines.trends.stories.grouping import LIFE, assign
from firstsight.pipelines.trends.stories.listing import counted
from firstsight.pipelines.trends.stories.pages import Index, Pages
from firstsight.pipelines.trends.stories.rows import as_dataset
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.files.locations import Location
from firstsight.storage.store.plans import Plan, TableRows

log = logging.getLogger(__name__)

_PAGE = 2048  # buckets. A judgement: an update rewrites a page or two, and a first scan writes them all
_FIGURES = ("score", "probability", "posts", "authors", "usual", "forecast", "forecast_low", "forecast_high")
_ALERT_TYPES = {"id": "O", "topic": "O", "time": "M8[ns]"} | dict.fromkeys(_FIGURES, "f8")
# A link puts an alert in a story. It stays when late posts remove the alert, and then its digest is 0.
_LINK_TYPES = {"id": "O", "topic": "O", "story": "O", "time": "i8", "born": "i8", "digest": "u8"}


class StoryWriter:
    """Makes the groups ``alerts`` and ``stories`` of one store. Times are in seconds since 1970."""

    def __init__(
        self,
        store: Location,
        archive: Archive,
        examples: bool,
        as_group: Callable[[pd.DataFrame], xr.Dataset],
    ) -> None:
        self._pages, self._archive, self._examples = Pages.of(store), archive, examples
        self._as_group, self._seconds = as_group, archive.clock.seconds
        self._origin = int(_seconds(archive.clock.origin))
        self._store = store
        self._index: Index | None = None

    @property
    def attrs(self) -> dict[str, Any]:
        """For the store. ``stories`` changes with the posts, so that it is published even if no score has."""
        return {"examples": self._examples, "stories": fingerprint(self._archive.parts)}

    def tables(self, plan: Plan, table: TableRows) -> dict[str, tuple[int, xr.Dataset]]:
        """Each group's first row that may have changed, and the rows from there on."""
        attrs, times, size = plan.frame.attrs, _seconds(plan.frame["time"].values), self._seconds
        horizon, page_seconds = attrs.get("horizon", attrs["cooldown"]), plan.grid.chunks["time"] * size
        old = self._old_index(attrs.get("first_model", plan.settings["model"]))
        basis = fingerprint(self._examples, self._archive.has_posts)
        new = replace(old, basis=basis, life=max(old.life, LIFE * horizon), last_bucket=int(times[-1]))
        new.parts, life, start = self._archive.parts, new.life * size, int(times[0])

        # `since` is where the posts have changed. The alerts may have from the start of a page of theirs on.
        # Retention has the tables written anew, but leaves the stories that it has not cut as they are.
        is_moved = self._archive.has_dropped and not table.is_update
        since = start
        if old.basis == basis and (table.is_update or is_moved):
            since = _first_change(old, new, self._origin if self._archive.has_dropped else -np.inf)
        changed = table.changed if table.is_update else 0
        earliest = since if changed is None else min(since, start + changed * page_seconds)
        page = max((earliest - 2 * life - horizon * size - start) // page_seconds, 0)
        first_alert, rows = table.read(page)
        alerts = rows.reindex(columns=list(_ALERT_TYPES)).astype(_ALERT_TYPES)
        loaded = start + page * page_seconds
        pages = [name for name in old.sizes if not page or int(name) >= self._page(loaded - life)]
        no_links = pd.DataFrame({name: np.empty(0, dtype) for name, dtype in _LINK_TYPES.items()})
        before = self._pages.read("alerts", pages, no_links).astype(_LINK_TYPES)

        kept = before if self._pages.is_sent else before[before["time"] < old.last_bucket]
        links = self._link(alerts, kept, loaded, horizon)
        links = links[links["born"] + life >= start]  # older ones have left the store for good
        changes = pd.concat([before, links])[list(_LINK_TYPES)].drop_duplicates(keep=False)
        since = min([since, *changes.loc[changes["time"] >= start, "time"].nsmallest(1)])
        changes = changes if table.is_update else pd.concat([changes, links[links["time"] < start]])
        story = links.set_index("id")["story"].reindex(alerts["id"]).to_numpy()
        stories = self._describe(alerts.assign(story=story), links, changes, pages, since, horizon)

        links = links.assign(page=self._page(links["born"]).astype(str))
        pages = sorted({*pages, *links["page"]}, key=int)
        sizes = stories["page"].value_counts()
        new.sizes = {name: count for name, count in old.sizes.items() if name not in pages}
        first_story = sum(new.sizes.values())
        new.sizes |= {name: int(sizes.get(name, 0)) for name in set(links["page"])}
        # Until the store is published, the next run must look as far back as this one did.
        self._pages.write_index(
            replace(
                old,
                life=new.life,
                sizes=dict.fromkeys(old.sizes, 0) | new.sizes,  # a page that retention emptied has no rows
                unsure_from=since if is_moved else min(since, earliest),
            )
        )
        self._pages.write("alerts", pages, links.sort_values(["time", "topic"]))
        self._pages.write("stories", pages, stories)
        self._index = replace(new, unsure_from=None)
        return {
            "alerts": (first_alert, self._as_group(rows.assign(story=story))),
            "stories": (first_story, as_dataset(stories)),
        }

    def commit(self) -> None:
        """Call this once the store is published."""
        if self._index:
            self._pages.write_index(self._index)
        log.info("%s holds %s", self._store, counted(sum(self._pages.read_index().sizes.values()), "story"))

    def _old_index(self, model: str) -> Index:
        old = self._pages.read_index()
        if old.seconds == self._seconds and (old.model == model or self._pages.is_sent):
            return replace(old, model=model)
        self._pages.folder.remove()
        return Index(model, self._seconds)

    def _page(self, time: Any) -> Any:
        return time // (_PAGE * self._seconds)

    def _step(self, time: Any) -> Any:
        return (time - self._origin) // self._seconds

    def _link(self, alerts: pd.DataFrame, old: pd.DataFrame, since: int, horizon: int) -> pd.DataFrame:
        """The `old` links and one for each new alert. The `alerts` are all those from `since` on."""
        digests = pd.util.hash_pandas_object(alerts, index=False).to_numpy() | np.uint64(1)
        now = alerts[["id", "topic"]].assign(time=_seconds(alerts["time"].to_numpy()), digest=digests)
        is_gone = (old["time"] >= since) & ~old["id"].isin(now["id"])
        stayed = now.merge(old[["id", "story", "born"]], on="id")
        known = pd.concat([old[old["time"] < since], old[is_gone].assign(digest=np.uint64(0)), stayed])

        # An alert that late posts have moved keeps its story.
        new = pd.merge_asof(
            now[~now["id"].isin(old["id"])].sort_values("time"),
            old.loc[is_gone, ["topic", "time", "story", "born"]].sort_values("time"),
            on="time",
            by="topic",
            direction="nearest",
            tolerance=horizon * self._seconds,
        )
        has_moved = (new["time"] - new["born"]).abs() <= LIFE * horizon * self._seconds
        known, new = pd.concat([known, new[has_moved]]).astype(_LINK_TYPES), new[~has_moved]
        in_steps = known.assign(step=self._step(known["time"]), born=self._step(known["born"]))
        new = assign(new.assign(step=self._step(new["time"])), in_steps, self._archive, horizon)
        new["born"] = self._origin + new["born"] * self._seconds
        return pd.concat([known, new], ignore_index=True)[list(_LINK_TYPES)].astype(_LINK_TYPES)

    def _describe(
        self,
        alerts: pd.DataFrame,
        links: pd.DataFrame,
        changes: pd.DataFrame,
        pages: list[str],
        since: int,
        horizon: int,
    ) -> pd.DataFrame:
        """The rows of the pages' stories, with those that reach the time `since` described again."""
        alerts = alerts.assign(step=self._step(_seconds(alerts["time"].to_numpy())))
        stale = {*changes["story"], *links.loc[links["time"] + horizon * self._seconds >= since, "story"]}
        old = self._pages.read("stories", pages, describe(alerts[:0], self._archive, horizon, None))
        is_stale = old["id"].isin(stale)
        examples = kept_examples(old[is_stale]) if self._examples else None
        new = describe(alerts[alerts["story"].isin(stale)], self._archive, horizon, examples)
        rows = pd.concat([old[~is_stale], new], ignore_index=True)
        born = links.drop_duplicates("story").set_index("story")["born"].reindex(rows["id"]).to_numpy()
        rows = rows.assign(page=self._page(born))[~np.isnan(born)].sort_values(["page", "time", "id"])
        return rows.assign(page=rows["page"].astype(np.int64).astype(str))


def _first_change(old: Index, new: Index, dropped_before: float) -> int:
    """The earliest time at which the posts that are scanned may differ, other than by retention."""
    parts = {name: first for name, first in old.parts.items() if first >= dropped_before} | new.parts
    changed = [parts[name] - new.seconds for name in parts.keys() - (old.parts.keys() & new.parts.keys())]
    return min(
        [old.last_bucket, new.last_bucket, *changed, *([] if old.unsure_from is None else [old.unsure_from])]
    )


def _seconds(times: Any) -> Any:
    return times.astype("M8[s]").astype(np.int64)

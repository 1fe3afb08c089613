"""The work of a scan: which blocks have something to score, and the task for each run of them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from firstsight.pipelines.runtime.cluster import Shared
from firstsight.pipelines.trends.counts import PASS_STEPS, Counts
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.scan.run import Place, alert_reach, score_run
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.store.plans import Block, Grid, Runs


class Scanner:
    """Scores some counts with a model. Throughout, the grid's first `kept` buckets are not scored again.

    Attributes:
        margin: How many earlier buckets decide an alert.
    """

    def __init__(self, counts: Counts, model: TrendModel, grid: Grid) -> None:
        self._counts, self._model, self._grid, self._shared = counts, model, grid, Shared(model)
        self.margin = alert_reach(model) + model.look_back

    def block(self, key: str, kept: int, has_past: bool) -> Block | None:
        """None if the block has neither posts to score nor, by `has_past`, earlier scores."""
        topics, steps = self._region(key)
        scored = slice(max(self._counts.start + kept, steps.start), steps.stop)
        inputs = (
            self._counts.fingerprint(topics, scored, self.margin) if self._has_posts(topics, scored) else ""
        )
        mark = fingerprint(inputs, self._model.fingerprint(), scored.start)
        return Block(mark) if inputs or has_past else None

    def runs(self, kept: int) -> Runs:
        """A run reads its margin only once. At twice the margin's length, it takes little more memory."""
        length = min(2 * self.margin, PASS_STEPS) // self._grid.chunks["time"]
        return Runs(max(length, 1), partial(self._work, kept))

    def _work(self, kept: int, keys: Sequence[str]) -> tuple[Callable[..., Any], Sequence[Any]]:
        counts, topics = self._counts, self._region(keys[0])[0]
        blocks = {key: self._region(key)[1] for key in keys}
        scored = slice(max(counts.start + kept, blocks[keys[0]].start), blocks[keys[-1]].stop)
        tile, slabs = None, list[Any]()
        if self._has_posts(topics, scored):
            tile, slabs = counts.tile(topics, scored, self.margin, authors=self._model.config.authors)
        place = Place(
            counts.topics[topics], counts.clock, blocks, scored, self.margin, self._model.fingerprint()
        )
        return score_run, (self._shared, place, tile, *slabs)

    def _region(self, key: str) -> tuple[slice, slice]:
        """A block's topics, and its steps in the counts."""
        region, start = self._grid.region(key), self._counts.start
        return region["topic"], slice(start + region["time"].start, start + region["time"].stop)

    def _has_posts(self, topics: slice, steps: slice) -> bool:
        return steps.start < steps.stop and self._counts.has_posts(topics, steps, alert_reach(self._model))

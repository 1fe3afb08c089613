"""Learning from an editor's verdicts on alerts. An alert that has none is unknown, and teaches nothing."""

import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.past.outcomes import Onsets, find_topics, in_order
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE
from firstsight.storage.errors import format_list

log = logging.getLogger(__name__)

# In log odds. On the headlines before May 2023, the median false alert peaked 0.6 above the threshold and
# the median true one 2.3. So a topic's first wrong verdict, which may be chance, stops mostly false alerts.
# Each further one adds twice as much as the last, so that a few outweigh the strongest burst.
_PENALTIES = (1.0, 3.0, 7.0, 15.0, 31.0)


def apply_verdicts(onsets: Onsets, verdicts: pd.DataFrame, counts: Counts, horizon: int) -> Onsets:
    """The onsets without those that a wrong alert was about, and with one for each right alert that had none.

    An added onset lies half a horizon after its alert, as all that is known is that a trend followed.
    """
    topic = find_topics(pd.Index(counts.sorted_topics), pd.Index(verdicts["topic"]))
    if lost := verdicts["topic"][topic < 0].unique().tolist():
        log.warning("Left out the verdicts on topics that the counts lack: %s", format_list(lost))
    step = counts.clock.steps(verdicts["time"].to_numpy()) + 1
    inside, right = (topic >= 0) & (step > 0) & (step <= counts.stop), verdicts["right"].to_numpy()
    keys = topic * TOPIC_STRIDE + step.astype(np.int64)
    first, last = onsets.flat_index.searchsorted([keys - horizon, keys + horizon + 1])
    kept = np.ones(len(onsets), bool)
    for start, stop in zip(first[inside & ~right], last[inside & ~right], strict=True):
        kept[start:stop] = False
    added = inside & right & (first == last)
    log.info(
        "Learning from %s right and %s wrong alerts, which add %s past trends and take out %s",
        *(f"{some.sum():,}" for some in (inside & right, inside & ~right, added, ~kept)),
    )
    steps = np.append(onsets.step[kept], np.minimum(step[added] + horizon // 2, counts.stop))
    found = in_order(np.append(onsets.topic[kept], topic[added]), steps, onsets.source)
    return replace(onsets, topic=found.topic, step=found.step)


def topic_penalties(verdicts: pd.DataFrame | None, counts: Counts) -> dict[str, float]:
    """What is taken off the score of each topic that was more often wrong than right.

    A story that recurs is known by its words, which the shape of its counts cannot show.
    """
    if verdicts is None:
        return {}
    topic = find_topics(pd.Index(counts.sorted_topics), pd.Index(verdicts["topic"]))
    kept = (topic >= 0) & (counts.clock.steps(verdicts["time"].to_numpy()) < counts.stop)
    balance = np.bincount(topic[kept], np.where(verdicts["right"][kept], -1, 1))
    return {
        counts.sorted_topics[at]: _PENALTIES[min(int(balance[at]), len(_PENALTIES)) - 1]
        for at in np.flatnonzero(balance > 0)
    }

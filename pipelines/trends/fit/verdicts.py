"""Learning from an editor's verdicts on alerts. An alert that has none is unknown, and teaches nothing."""

import numpy as np
import pandas as pd

from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit.outcomes import Onsets, find_topics, in_order
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE

# Judgements: one wrong alert divides its topic's odds by about 7, and no number of them silences it for good.
_PENALTY, _MAX_PENALTY = 2.0, 10.0


def apply_verdicts(onsets: Onsets, verdicts: pd.DataFrame, counts: Counts, horizon: int) -> Onsets:
    """The onsets without those that a wrong alert was about, and with one for each right alert that had none.

    An added onset lies half a horizon after its alert, as all that is known is that a trend followed.
    """
    topic = find_topics(pd.Index(counts.sorted_topics), pd.Index(verdicts["topic"]))
    step = counts.clock.steps(verdicts["time"].to_numpy()) + 1
    inside, right = (topic >= 0) & (step > 0) & (step <= counts.stop), verdicts["right"].to_numpy()
    keys = topic * TOPIC_STRIDE + step.astype(np.int64)
    first, last = onsets.flat_index.searchsorted([keys - horizon, keys + horizon + 1])
    kept = np.ones(len(onsets), bool)
    for start, stop in zip(first[inside & ~right], last[inside & ~right], strict=True):
        kept[start:stop] = False
    added = inside & right & (first == last)
    steps = np.append(onsets.step[kept], np.minimum(step[added] + horizon // 2, counts.stop))
    return in_order(np.append(onsets.topic[kept], topic[added]), steps, onsets.source, onsets.given)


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
        counts.sorted_topics[at]: min(_PENALTY * balance[at], _MAX_PENALTY)
        for at in np.flatnonzero(balance > 0)
    }

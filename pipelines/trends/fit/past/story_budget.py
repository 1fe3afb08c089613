"""`--stories-per-day`: a budget of stories, turned into one of alerts by how many alerts a story has."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.stories.archive import Archive
from firstsight.pipelines.trends.stories.grouping import assign
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE


def alerts_per_story(counts: Counts, flat_index: NDArray[np.int64], horizon: int) -> float:
    """How many alerts a story would have on average, if there were alerts at these cells."""
    topic, step = np.divmod(flat_index, TOPIC_STRIDE)
    alerts = pd.DataFrame({"id": flat_index.astype(str), "topic": counts.sorted_topics[topic], "step": step})
    alerts = alerts[(step >= counts.start) & (step < counts.stop)]
    stories = assign(alerts, alerts[:0].assign(story="", born=0), Archive(counts), horizon)["story"].nunique()
    return len(alerts) / stories if stories else 1.0

"""The stories of a scan, as a table."""

from typing import Any

import numpy as np
import pandas as pd

from firstsight.pipelines.trends.scan.alerts import alerts, start_time
from firstsight.pipelines.trends.stories.rows import from_dataset, summarise
from firstsight.storage.schemas.trends import SCORES
from firstsight.storage.store.inputs import DatasetLike, Input, open_store


def stories(scores: DatasetLike, since: Any = None) -> pd.DataFrame:
    """A row for each story, oldest first. Each ``example_*`` column holds arrays of up to five values.

    With `since`, a time in UTC or how long before the end (1h), it has those with an alert from then on.
    Where `scan` has stored no stories, as in scores that were never written, each alert is a story.
    """
    source = Input(scores, SCORES)
    if not (source.store and "stories" in source.dataset.attrs):
        return summarise(alerts(scores, since))
    group = open_store(source.store, "stories", lazy=False)
    recent = np.flatnonzero(group["last_alert"].values >= start_time(source.dataset, since))
    first = recent[0] if len(recent) else group.sizes["story"]
    rows = from_dataset(group.isel(story=slice(first, None)).load().isel(story=recent - first))
    return rows.sort_values(["time", "id"], ignore_index=True)

"""Small runs of the trends job that tests in several folders share."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import firstsight

from support.history import between, make_history

# Topics whose names try to be more than text.
AWKWARD = [
    '</script><script>document.title="run"</script>',
    '<img src=x onerror="document.title=`run`">',
    '<a href="x">link</a>',
    "=1+1",
    "\x1b[31mred",
    "東京",
]


@pytest.fixture(scope="session")
def trend_run(tmp_path_factory):
    """Sixty topics over two days. Every other one takes off: a third of them slowly, the rest at once."""
    folder, random = tmp_path_factory.mktemp("trends"), np.random.default_rng(0)
    topics = [name for awkward in AWKWARD for name in (awkward, f"{awkward} calm")]
    topics += [f"topic{number}" for number in range(60 - len(topics))]
    times, steps = pd.date_range("2024-05-01", periods=1440, freq="2min"), np.arange(1440)
    rates, onsets = np.full((60, 1440), 3.0), np.linspace(300, 1425, 30).astype(int)
    for number, onset in enumerate(onsets):
        rise = 25 if number % 3 == 0 else 4
        rates[2 * number] += 200 * np.exp(
            np.where(steps < onset, (steps - onset) / rise, (onset - steps) / 6)
        )
    counts = pd.DataFrame(random.poisson(rates).T, times.rename("time"), pd.Index(topics, name="topic"))
    counts.stack().rename("count").reset_index().to_parquet(folder / "counts.parquet")
    pd.DataFrame({"topic": topics[::2], "onset": times[onsets]}).to_parquet(folder / "onsets.parquet")

    paths = {name: folder / f"{name}.zarr" for name in ("counts", "model", "scores", "backtest")}
    run = SimpleNamespace(
        **paths, dump=folder / "counts.parquet", onsets=folder / "onsets.parquet", table=counts
    )
    firstsight.trends.ingest(run.dump, run.counts)
    firstsight.trends.fit(run.counts, run.onsets, run.model)
    firstsight.trends.scan(run.counts, run.model, run.scores)
    firstsight.trends.backtest(run.counts, run.onsets, folder)
    run.awkward, run.slow = AWKWARD, topics[::6]
    return run


@pytest.fixture(scope="session")
def fitted(tmp_path_factory):
    """Three days of counts, and a folder whose model was fitted on the first two."""
    from firstsight.pipelines.production.models import refit
    from firstsight.pipelines.production.settings import RefitSettings

    root, (counts, onsets) = tmp_path_factory.mktemp("fitted"), make_history()
    (root / "past.parquet").write_bytes(between(counts, 0, 2))
    (root / "onsets.parquet").write_bytes(between(onsets, 0, 2, "onset"))
    firstsight.trends.ingest(root / "past.parquet", root / "out/counts.zarr")
    refit(str(root / "out/counts.zarr"), str(root / "onsets.parquet"), str(root / "out"), RefitSettings())
    return SimpleNamespace(root=root, counts=counts, onsets=onsets)

"""An update scores only what changed, and ends as one scan of everything would."""

import os

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import InputError, trends
from firstsight.pipelines.trends.scan import run as scan_run
from firstsight.pipelines.trends.scan import scanner
from firstsight.storage.store import encoding
from firstsight.storage.trends.stored.cells import CellSlab

from support.history import BUCKET, START, between
from support.made_up import world

WIDTH = 512


@pytest.fixture
def site(fitted, tmp_path, monkeypatch):
    """Takes in rows, scans them, and gives the number of windows that were looked at."""
    monkeypatch.setattr("firstsight.pipelines.trends.ingest.counting.blocks._SHAPES", ((10**6, 40, WIDTH),))
    monkeypatch.setattr(encoding, "TABLE_CHUNK", 8)
    score, windows = scan_run._score, []

    def counted(model, place, cells, first):
        windows.append(len(set(cells.topic.tolist())) * (place.scored.stop - first))
        return score(model, place, cells, first)

    class Site:
        counts, scores = tmp_path / "counts.zarr", tmp_path / "scores.zarr"
        model = fitted.root / "out/models/000001.zarr"

        def update(self, dump, **options):
            (file := tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet").write_bytes(dump)
            trends.ingest(file, self.counts)
            windows.clear()
            trends.scan(self.counts, self.model, self.scores, workers=1, **options)
            return sum(windows)

        def assert_as_one_scan(self, since=START):
            whole = trends.scan(self.counts, self.model, tmp_path / f"whole{len(list(tmp_path.iterdir()))}")
            assert_same(self.scores, whole.encoding["source"], slice(since, None))

    monkeypatch.setattr(scan_run, "_score", counted)
    return Site()


@pytest.fixture(scope="module")
def other_model(fitted):
    return trends.fit(
        fitted.root / "out/counts.zarr", fitted.root / "onsets.parquet", false_alarms=5, window=5
    )


def assert_same(found, expected, times):
    xr.testing.assert_allclose(*(xr.open_zarr(s).sel(time=times) for s in (found, expected)), 1e-3, 1e-3)
    tables = [trends.alerts(s).set_index("time").loc[times] for s in (found, expected)]
    pd.testing.assert_frame_equal(*(table[["id", "score", "probability"]] for table in tables), atol=1e-3)
    assert len(trends.alerts(found)) == xr.open_zarr(found)["alert"].sum() > 0


def posts(topic, step, counts):
    times = pd.date_range(START + step * BUCKET, periods=len(counts), freq=BUCKET)
    return pd.DataFrame({"time": times, "topic": topic, "count": counts}).to_parquet()


def test_new_time_a_filling_bucket_late_rows_and_new_topics_cost_only_their_own_windows(site, fitted):
    site.update(between(fitted.counts, 0, 2))
    assert site.update(between(fitted.counts, 2, 2 + 4.5 / 720)) == 60 * 5
    assert site.update(posts("topic3", 1443, [1, 9])) == 2
    assert site.update(posts("topic1", 1300, [20, 40, 80, 120, 200])) == 1445 - 1300
    assert site.update(posts("new", 1440, [20, 40, 80, 120, 200])) == 1445 - 2 * WIDTH
    assert {"topic1", "new"} <= set(trends.alerts(site.scores)["topic"])
    site.assert_as_one_scan()


def test_dumps_in_any_order_with_gaps_end_as_one_scan(site, fitted):
    random = np.random.default_rng(0)
    cuts = np.concatenate([[0.5], np.sort(random.uniform(0.5, 3, 5)), [3]])
    site.update(between(fitted.counts, 0, 0.5))
    for at in random.permutation(6):
        site.update(between(fitted.counts, cuts[at], cuts[at + 1]))
    site.assert_as_one_scan()


@pytest.mark.parametrize("lost", ["/score/", "/notes/"])
def test_a_checkpoint_that_a_crash_parted_from_its_scores_is_not_trusted(
    lost, site, fitted, tmp_path, monkeypatch
):
    replace = os.replace
    site.update(between(fitted.counts, 0, 2))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(os, "replace", lambda old, new: 1 / 0 if lost in new else replace(old, new))
        (tmp_path / "late.parquet").write_bytes(posts("topic1", 1300, [20, 40, 80, 120, 200]))
        trends.scan(trends.ingest(tmp_path / "late.parquet", site.counts), site.model, site.scores)
    trends.scan(site.counts, site.model, site.scores)
    site.assert_as_one_scan()
    (tmp_path / "late.parquet").write_bytes(posts("topic1", 1300, [0, 0]))
    trends.scan(trends.ingest(tmp_path / "late.parquet", site.counts), site.model, site.scores)
    site.assert_as_one_scan()


def test_blocks_in_a_run_share_their_look_back_and_end_as_blocks_alone_do(
    model, store, tmp_path, monkeypatch
):
    counts = world(1, topics=6, steps=1200, trends=6)[0]
    hollow = counts.assign(count=counts["count"] * (abs(np.arange(1200) - 700) > 150))
    read, reads = CellSlab.read, []
    monkeypatch.setattr(CellSlab, "read", lambda slab: reads.append(slab) or read(slab))
    trends.scan(store(hollow, 6, 50), model, tmp_path / "runs")
    assert 0 < len(reads) < 2 * 1200 // 50
    trends.scan(path := store(counts, 6, 50), model, tmp_path / "runs")
    monkeypatch.setattr(scanner, "PASS_STEPS", 1)
    trends.scan(path, model, tmp_path / "alone")
    assert_same(tmp_path / "runs", tmp_path / "alone", slice(None))


def test_a_new_model_scores_from_the_last_bucket_on_and_the_past_stays(site, fitted, other_model, tmp_path):
    site.update(between(fitted.counts, 0, 2))
    trends.scan(site.counts, site.model, tmp_path / "before")
    site.model, switch = other_model, START + 1439 * BUCKET
    with pytest.raises(InputError, match="--overwrite"):
        site.update(posts("topic1", 300, [20, 40, 80, 120, 200]))
    assert site.update(between(fitted.counts, 2, 2 + 4.5 / 720), keep_past=True) == 60 * 6
    site.update(between(fitted.counts, 2 + 4.5 / 720, 3))
    assert xr.open_zarr(site.scores).attrs["applies_from"] == switch.isoformat()
    assert_same(site.scores, tmp_path / "before", slice(switch - BUCKET))
    site.assert_as_one_scan(switch)
    site.update(posts("topic1", 300, [1, 1]), overwrite=True)
    site.assert_as_one_scan()


@pytest.mark.parametrize("change", ["blocks", "first bucket", "topic order"])
def test_the_past_stays_when_the_store_is_rearranged(change, model, paper_model, store, tmp_path):
    counts, out = world(1, topics=12, steps=1200, trends=12)[0], tmp_path / "scores.zarr"
    end = counts.sizes["time"] - 300
    before = trends.scan(store(counts.isel(time=slice(100, end)), 5, 400), paper_model, out).load()
    alerts, switch = trends.alerts(out), before["time"].values[-1]
    trends.scan(store(counts.isel(time=slice(100, end + 9)), 5, 400), model, out, keep_past=True)
    later = counts.isel(time=slice(0 if change == "first bucket" else 100, None))
    if change == "topic order":
        later = later.isel(topic=slice(None, None, -1))
    found = trends.scan(store(later, *((7, 250) if change == "blocks" else (5, 400))), model, out)

    assert np.datetime64(found.attrs["applies_from"]) == switch
    past = before.sel(time=before["time"] < switch)
    xr.testing.assert_equal(found.sel(topic=past["topic"], time=past["time"]), past)
    now = {"time": slice(switch, None)}
    xr.testing.assert_allclose(found.sel(now), trends.scan(later, model).sel(now), 1e-3, 1e-3)
    tables = [table[table["time"] < switch].iloc[:, :5] for table in (trends.alerts(out), alerts)]
    pd.testing.assert_frame_equal(*tables)
    assert len(tables[0]) > 0
    assert len(trends.alerts(out)) == found["alert"].sum()


def test_the_past_stays_for_topics_that_are_numbers(model, paper_model, tmp_path):
    counts, out = world(1, topics=3, steps=1200, trends=3)[0], tmp_path / "scores.zarr"
    counts = counts.assign_coords(topic=[7, 8, 9])
    before = trends.scan(counts, paper_model, out).load().isel(time=slice(-1))
    found = trends.scan(counts.isel(topic=[2, 1, 0]), model, out, keep_past=True)
    xr.testing.assert_equal(found.sel(topic=before["topic"], time=before["time"]), before)
    assert len(trends.alerts(out)) >= before["alert"].sum() > 0


def test_a_handover_that_a_stray_time_put_in_the_future_moves_back(model, paper_model, store, tmp_path):
    counts, out = world(1, topics=12, steps=1200, trends=12)[0], tmp_path / "scores.zarr"
    stretched = store(counts.assign(count=counts["count"] * (np.arange(1200) < 500)), 5, 400)
    before = trends.scan(stretched, paper_model, out).load()
    trends.scan(stretched, model, out, keep_past=True)
    counts = counts.isel(time=slice(1100))
    found = trends.scan(store(counts, 5, 400), model, out)["score"]
    xr.testing.assert_equal(found[:, :500], before["score"][:, :500])
    xr.testing.assert_allclose(found[:, 600:], trends.scan(counts, model)["score"][:, 600:], 1e-3, 1e-3)


def test_scores_of_other_buckets_are_replaced_only_on_request(model, paper_model, store, tmp_path):
    counts, out = world(1, topics=3, steps=1200, trends=3)[0], tmp_path / "scores.zarr"
    trends.scan(store(counts.isel(time=slice(600)), 5, 400), paper_model, out)
    later = store(counts.isel(time=slice(600, None)), 5, 400)
    with pytest.raises(InputError, match="--overwrite"):
        trends.scan(later, model, out, keep_past=True)
    assert "applies_from" not in trends.scan(later, model, out, keep_past=True, overwrite=True).attrs

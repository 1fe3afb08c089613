"""Scores, alerts and stories follow the counts' retention, and what is kept of them does not change."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import xarray as xr

from firstsight import trends
from firstsight.pipelines.production.sent import send_new_alerts
from firstsight.pipelines.production.settings import UpdateSettings
from firstsight.pipelines.trends.stories import archive

from support.history import between
from support.newsroom import START, stream

POSTS, ONSETS = stream()
WORDS = {"topics": "words", "bin": "15min", "min_count": 1, "workers": 1}


def deliver(folder, first, stop, **options):
    days = (POSTS["time"] - START) / pd.Timedelta(days=1)
    POSTS[(days >= first) & (days < stop)].to_csv(file := folder / f"{first}.csv", index=False)
    return trends.ingest(file, folder / "counts.zarr", **WORDS, **options)


def plain(rows):
    return rows.map(lambda value: str(list(value)) if hasattr(value, "shape") and value.ndim else value)


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    """A folder with ten days of posts, scanned."""
    counts = deliver(folder := tmp_path_factory.mktemp("scanned"), 0, 10)
    trends.scan(
        counts, trends.fit(counts, ONSETS, folder / "model.zarr", horizon="3h"), folder / "scores.zarr"
    )
    return folder


def test_what_is_kept_of_scores_alerts_and_stories_stays_as_it_was(scanned, tmp_path, monkeypatch):
    folder = shutil.copytree(scanned, tmp_path / "copy")
    model, out, end = folder / "model.zarr", folder / "scores.zarr", START + pd.Timedelta("9D 18h")
    before, alerts, stories = xr.open_zarr(out).load(), trends.alerts(out), trends.stories(out)
    read, posts = [], archive.Archive.posts
    monkeypatch.setattr(archive.Archive, "posts", lambda *args: (read.append(args[1:3]), posts(*args))[1])

    for first in (10, 11):
        counts = deliver(folder, first, first + 1, keep="5d")
        scores = trends.scan(counts, model, out, workers=1)
        start = pd.Timestamp(counts.attrs["dropped_before"])
        assert scores["time"].values[0] == start == START + pd.Timedelta(days=first - 4)
        assert scores["topic"].equals(counts["topic"])
        kept = {
            "time": slice(start, end),
            "topic": [t for t in before["topic"].values if t in scores["topic"]],
        }
        xr.testing.assert_equal(scores.sel(kept), before.sel(kept))
        for table, old in ((trends.alerts, alerts), (trends.stories, stories)):
            new = table(out)
            assert new["time"].min() >= start
            assert new["time"].max() > START + pd.Timedelta(days=first)
            whole = [
                plain(rows[rows["time"].between(start + pd.Timedelta("6h"), end)]) for rows in (new, old)
            ]
            assert len(whole[0]) > 2
            pd.testing.assert_frame_equal(*(rows.reset_index(drop=True) for rows in whole))
    assert not [bucket for first, last in read for bucket in range(first, last) if 96 < bucket < 2 * 96]
    pages = Path(out, "_firstsight/stories").glob("*.stories.parquet")
    assert set(pd.concat(map(pd.read_parquet, pages))["id"]) == set(trends.stories(out)["id"])


def test_no_alert_is_sent_again_or_lost_to_a_drop(fitted, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("firstsight.pipelines.trends.ingest.counting.blocks._SHAPES", ((10**6, 16, 512),))
    shutil.copytree(fitted.root / "out/models/000001.zarr", (out := tmp_path / "out") / "model.zarr")
    trends.ingest(fitted.root / "past.parquet", out / "counts.zarr")
    sent, seen = [], set()
    for first in (2, 2.25, 2.5, 2.75):
        (file := out.parent / f"{first}.parquet").write_bytes(between(fitted.counts, first, first + 0.25))
        counts = trends.ingest(file, out / "counts.zarr", keep="2d")
        trends.scan(counts, out / "model.zarr", out / "scores.zarr", overwrite=True, keep_past=True)
        sent += send_new_alerts(str(out), lambda rows: None, UpdateSettings())["id"].tolist()
        alerts = trends.alerts(out / "scores.zarr").set_index("id")["time"]
        assert {name for name, time in seen if time >= counts["time"].values[0]} <= set(alerts.index)
        seen |= set(alerts.items())
    assert counts.sizes["time"] == 2 * 720
    assert sent == alerts.index[alerts >= fitted.counts["time"].min() + pd.Timedelta(days=2)].tolist()
    assert len(sent) >= 8
    assert "earlier alerts" not in caplog.text


def test_the_library_keeps_its_older_windows_through_refits(scanned, tmp_path):
    folder = shutil.copytree(scanned, tmp_path / "copy")
    first = xr.open_zarr(folder / "model.zarr").load()
    for day in (10, 11):
        counts = deliver(folder, day, day + 1, keep="5d")
        model = trends.fit(counts, ONSETS, folder / "model.zarr", horizon="3h")
    start = counts["time"].values[0]
    assert trends.fit(counts, ONSETS, horizon="3h")["example_time"].min() >= start

    def older(model):
        windows = (model["example_point"] / model["feature_weight"]).to_pandas()
        windows.index = pd.MultiIndex.from_arrays(
            [model["example_topic"].values, model["example_time"].values]
        )
        return windows[model["example_time"].values < start - pd.Timedelta("6h")].sort_index()

    assert len(older(first)) > 100
    pd.testing.assert_frame_equal(older(model), older(first), atol=1e-4)
    assert not pd.MultiIndex.from_arrays([model["topic"].values, model["onset"].values]).has_duplicates
    assert model["onset"].min() == ONSETS["onset"].min()
    trends.scan(counts, model, folder / "new.zarr")
    alerts = xr.open_zarr(folder / "new.zarr", group="alerts")
    assert (alerts["neighbor_onset"] < start).any()


@pytest.mark.parametrize("change", ["times", "topics and period"])
def test_a_refit_takes_no_windows_from_a_model_of_another_stream(scanned, tmp_path, change, caplog):
    folder = shutil.copytree(scanned, tmp_path / "copy")
    other, onsets = xr.open_zarr(folder / "counts.zarr").load(), ONSETS
    shift = pd.Timedelta("-5h" if change == "times" else "-30D")
    other, onsets = (
        other.assign_coords(time=other["time"] + shift),
        onsets.assign(onset=onsets["onset"] + shift),
    )
    if change != "times":
        other["topic"], onsets["topic"] = (
            [f"x{name}" for name in other["topic"].values],
            "x" + onsets["topic"],
        )
    trends.fit(other, onsets, folder / "other.zarr", horizon="3h")
    counts = deliver(folder, 10, 11, keep="5d")
    model = trends.fit(counts, ONSETS, folder / "other.zarr", horizon="3h", overwrite=True)
    assert model["example_time"].min() >= counts["time"].min()
    assert "fitted on other counts" in caplog.text


def test_a_refit_keeps_a_horizon_that_was_estimated_and_with_it_the_older_windows(scanned, tmp_path):
    folder = shutil.copytree(scanned, tmp_path / "copy")
    earlier = trends.fit(folder / "counts.zarr", ONSETS)
    earlier.attrs["horizon"] += 1
    counts = deliver(folder, 10, 11, keep="5d")
    model = trends.fit(counts, ONSETS, earlier=earlier)
    assert model.attrs["horizon"] == earlier.attrs["horizon"]
    assert model["example_time"].min() < counts["time"].min()


def test_a_drop_of_whole_pages_of_stories_leaves_the_others_in_place(scanned, tmp_path, monkeypatch):
    monkeypatch.setattr("firstsight.pipelines.trends.stories.update._PAGE", 48)
    monkeypatch.setattr("firstsight.pipelines.trends.ingest.counting.blocks.block_shape", lambda _: (512, 96))
    model, out = scanned / "model.zarr", tmp_path / "scores.zarr"
    trends.scan(deliver(tmp_path, 0, 10), model, out, workers=1)
    before = trends.stories(out)
    trends.scan(deliver(tmp_path, 10, 11, keep="6d"), model, out, workers=1)
    after = trends.stories(out)
    assert sorted(after["id"]) == sorted(set(trends.alerts(out)["story"]))
    kept = before["time"].between(START + pd.Timedelta("6D 6h"), START + pd.Timedelta("9D 18h"))
    assert set() < set(before["id"][kept]) < set(after["id"])

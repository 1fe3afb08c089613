"""Refits, the log of alerts sent, and the health of a run."""

import io
import shutil
import time
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight
from firstsight.flows import deployed_trends
from firstsight.pipelines.production import models
from firstsight.pipelines.production.freshness import Freshness
from firstsight.pipelines.production.health import check_health
from firstsight.pipelines.production.models import objection, refit, use_model
from firstsight.pipelines.production.sent import send_new_alerts
from firstsight.pipelines.production.settings import RefitSettings, UpdateSettings
from firstsight.pipelines.trends.scan.alerts import alerts

from support.history import AWKWARD, BUCKET, START, between

THIRD_DAY = START + pd.Timedelta(days=2)


def update(out, dump=None, send=lambda rows: None, **options):
    if dump:
        (file := out.parent / f"{len(dump)}.parquet").write_bytes(dump)
        firstsight.trends.ingest(file, out / "counts.zarr")
    assert use_model(str(out), None) is None
    model = out / "model.zarr"
    firstsight.trends.scan(out / "counts.zarr", model, out / "scores.zarr", overwrite=True, keep_past=True)
    return send_new_alerts(str(out), send, UpdateSettings(**options))


def logged(out):
    return pd.read_parquet(out / "alerts_sent.parquet")


def refitted(fitted, out, **options):
    onsets = str(fitted.root / "onsets.parquet")
    return refit(str(out / "counts.zarr"), onsets, str(out), RefitSettings(**options))


def test_each_new_alert_is_sent_once_and_history_never(fitted, out):
    dumps = [None, between(fitted.counts, 2, 2.5), None, between(fitted.counts, 2.5, 3)]
    sent = [list(update(out, dump)["id"]) for dump in dumps]
    assert [bool(ids) for ids in sent] == [False, True, False, True]
    every = alerts(out / "scores.zarr")
    assert (every["time"] < THIRD_DAY).any()
    assert sent[1] + sent[3] == list(logged(out)["id"]) == list(every["id"][every["time"] >= THIRD_DAY])


def test_late_rows_that_move_an_alert_neither_send_it_again_nor_erase_it(fitted, out):
    moved = update(out, between(fitted.counts, 2, 3)).query("topic == @AWKWARD").iloc[-1]
    before = logged(out)
    late = pd.DataFrame({"time": [moved["time"] - n * BUCKET for n in (3, 2, 1)], "count": [15, 25, 40]})
    assert update(out, late.assign(topic=AWKWARD).to_parquet()).empty
    assert moved["id"] not in set(alerts(out / "scores.zarr")["id"])
    pd.testing.assert_frame_equal(logged(out), before)


def test_an_alert_that_late_rows_raise_in_the_past_is_sent_and_other_days_files_stay(fitted, out):
    update(out, between(fitted.counts, 2, 3))
    (first,) = (out / "alerts_sent.parquet").glob("*.parquet")
    rise = pd.DataFrame({"count": [20, 40, 80, 120, 200]})

    def burst(topic, start):
        return rise.assign(topic=topic, time=pd.date_range(start, periods=5, freq=BUCKET)).to_parquet()

    assert list(update(out, burst("topic1", "2024-05-03 06:00"))["topic"]) == ["topic1"]
    before = first.stat().st_ino
    assert list(update(out, burst("another", "2024-05-04 00:00"))["topic"]) == ["another"]
    assert first.stat().st_ino == before
    assert list(logged(out)["topic"][-2:]) == ["topic1", "another"]


def test_the_log_shows_the_columns_that_its_first_day_lacked_and_no_other_old_day_is_read(fitted, out):
    (log := out / "alerts_sent.parquet").mkdir()
    old = pd.DataFrame({"id": ["a"], "topic": "old", "time": pd.Timestamp("2020-01-01").as_unit("ns")})
    old.to_parquet(log / "2020-01-01.parquet", index=False)
    unreadable = [log / f"{day:%Y-%m-%d}.parquet" for day in pd.date_range("2020-01-02", "2024-04-30")]
    for file in unreadable:
        file.write_text("not Parquet")
    sent = update(out, between(fitted.counts, 2, 3))
    assert update(out).empty
    for file in unreadable:
        file.unlink()
    rows = logged(out)
    assert list(rows["id"]) == ["a", *sent["id"]]
    assert list(rows["story"][1:]) == list(sent["story"])
    assert rows["muted"].isna().tolist() == [True] + [False] * len(sent)


def test_alerts_that_could_not_be_sent_are_sent_by_the_next_run(fitted, out):
    def fail(rows):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        update(out, between(fitted.counts, 2, 3), fail)
    assert AWKWARD in set(update(out)["topic"])


def test_a_muted_topic_is_logged_but_not_sent(fitted, out):
    assert AWKWARD not in set(update(out, between(fitted.counts, 2, 3), mute=[AWKWARD])["topic"])
    assert set(logged(out).query("muted")["topic"]) == {AWKWARD}
    assert update(out).empty


def test_a_new_model_applies_from_then_on(fitted, out):
    old = update(out, between(fitted.counts, 2, 2.5))
    assert refitted(fitted, out, false_alarms=5).model == str(out / "models/000002.zarr")
    past = pd.DataFrame(
        {"time": pd.date_range("2024-05-03 06:00", periods=5, freq=BUCKET), "topic": "topic1"}
    )
    (late := out.parent / "late.parquet").write_bytes(past.assign(count=[20, 40, 80, 120, 200]).to_parquet())
    firstsight.trends.ingest(late, out / "counts.zarr")
    new = update(out, between(fitted.counts, 2.5, 3))
    switch, every = START + pd.Timedelta(days=2.5) - BUCKET, alerts(out / "scores.zarr")
    assert list(every["id"][every["time"] >= THIRD_DAY]) == [*old["id"], *new["id"]]
    assert new["time"].min() >= switch
    assert list(logged(out)["id"]) == [*old["id"], *new["id"]]
    assert logged(out)["model"].nunique() == 2
    stores = [out / f"{name}.zarr" for name in ("scores", "counts", "model")]
    overlaid = [len(firstsight.trends.plot_alert(*stores, rows["id"][0]).data) - 4 for rows in (old, new)]
    assert overlaid == [0, 3]


@pytest.mark.parametrize("is_refitted", [False, True])
def test_a_folder_whose_axis_had_run_ahead_sends_again_and_nothing_twice(fitted, out, is_refitted):
    before = update(out, between(fitted.counts, 2, 2.5))
    ahead = pd.read_parquet(io.BytesIO(between(fitted.counts, 0, 0.2))).assign(count=3)
    (file := out.parent / "ahead.parquet").write_bytes(
        ahead.assign(time=ahead["time"] + pd.Timedelta(days=3.2)).to_parquet()
    )
    assert firstsight.trends.ingest(file, out / "counts.zarr")["time"][-1] > START + pd.Timedelta(days=3)
    update(out)
    if is_refitted:
        refitted(fitted, out, until="2024-05-03", seed=1)
        update(out)
    file.unlink()
    (new := out.parent / "all.parquet").write_bytes(between(fitted.counts, 0, 3))
    firstsight.trends.ingest(new, out / "counts.zarr", overwrite=True, allow_loss=True)
    after = update(out)
    assert set(fitted.onsets["topic"][-4:]) <= set(after["topic"])
    assert not set(before["topic"]) & set(after["topic"])
    assert update(out).empty


def test_with_keep_old_counts_and_models_go_and_no_alert_is_sent_twice(fitted, out, prefect_server, tmp_path):
    (dumps := tmp_path / "dumps").mkdir()
    pinned = refitted(fitted, out, window=5, until="2024-05-02 18:00").model
    shutil.copytree(out / "models/000001.zarr", out / "models/000003.zarr")
    settings = {"keep": "2d", "report": False}
    for day in range(2, 5):  # the third day comes three times
        rows = pd.read_parquet(io.BytesIO(between(fitted.counts, 2, 3)))
        # The trend must outgrow that of the day before, or it would be a daily cycle.
        is_trend = (rows["topic"] == AWKWARD) & (rows["time"].dt.hour > 20)
        rows.loc[is_trend, "count"] *= 10 ** (day - 2)
        rows.assign(time=rows["time"] + pd.Timedelta(days=day - 2)).to_parquet(dumps / f"{day}.parquet")
        deployed_trends.update([str(dumps)], str(out), pinned, settings)
    for name in ("counts", "scores"):
        assert xr.open_zarr(out / f"{name}.zarr").indexes["time"][0] >= THIRD_DAY
    sent = logged(out).query("topic == @AWKWARD")["time"]
    assert list(sent[sent.dt.hour > 20].dt.day) == [3, 4, 5]

    deployed_trends.refit([str(dumps)], str(out), settings={"min_trends": 1000})
    assert sorted(path.stem for path in (out / "models").iterdir()) == ["000002", "000003"]


def test_a_model_that_does_not_validate_is_not_used(fitted, out):
    result = refitted(fitted, out, window=5, min_trends=1000)
    assert "min_trends is 1000" in str(result)
    assert [str(path) for path in (out / "models").iterdir()] == [result.model]


@pytest.mark.parametrize(
    ("tpr", "late", "reason"), [(0.85, 0, None), (0.5, 0.4, "clearly less"), (0.1, 0.1, "min_caught")]
)
def test_a_model_must_catch_trends_and_not_be_clearly_worse(tpr, late, reason):
    found = objection({"trends": 100, "tpr": tpr, "late": late}, {"trends": 100, "tpr": 0.9}, RefitSettings())
    assert reason in found if reason else found is None


@pytest.mark.parametrize(
    ("options", "is_rejected"), [({}, True), ({"horizon": "20min"}, False), ({"false_alarms": 0.01}, False)]
)
def test_a_refit_is_compared_only_with_a_model_of_the_same_trends(
    fitted, out, options, is_rejected, monkeypatch
):
    monkeypatch.setattr(models, "objection", lambda new, old, settings: old and "worse than the old one")
    assert bool(refitted(fitted, out, **options).objection) == is_rejected


def test_an_update_needs_a_model(tmp_path):
    with pytest.raises(firstsight.InputError, match="run the refit deployment"):
        use_model(str(tmp_path), None)


def test_health_gives_the_last_days_rate_and_the_age_of_the_input(fitted, out):
    sent = update(out, between(fitted.counts, 2, 3))
    health = check_health(str(out / "counts.zarr"), str(out))
    assert health.alerts_per_day == len(sent)
    assert "STALE: it ends at 2024-05-04T00:00:00" in str(health.freshness)
    assert "raised about 5 false alerts a day" in str(replace(health, false_alerts_per_day=4.7))
    assert not check_health(str(out / "counts.zarr"), str(out), timedelta(days=50_000)).freshness.stale


@pytest.mark.parametrize("place", ["disk", "s3"])
def test_input_with_no_times_is_as_old_as_its_stores_last_change(place, tmp_path, request):
    store = f"{tmp_path if place == 'disk' else request.getfixturevalue('bucket')}/features.zarr"
    np.savez(tmp_path / "a.npz", features=np.eye(3))
    firstsight.images.ingest(tmp_path / "a.npz", store)
    first = Freshness.of_store(store, timedelta(hours=1))
    assert not first.stale
    time.sleep(1.1)
    firstsight.images.ingest(tmp_path / "a.npz", store)
    again = Freshness.of_store(store, timedelta(seconds=1))
    assert (again.stale, again.input_end) == (True, first.input_end)

"""Scores and alerts: causal, independent of how the work is cut up, and quiet when nothing happens."""

import logging
import re

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.special import logsumexp

from firstsight import InputError
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.model.signals import SignalConfig
from firstsight.pipelines.trends.scan.alerts import alerts
from firstsight.pipelines.trends.scan.step import scan
from firstsight.pipelines.trends.tiles import TOPIC_STRIDE, Cells

from support.made_up import BIN, DAY, START, as_counts, burst, leads, world


def assert_same(found, expected):
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-3, atol=1e-3)
    np.testing.assert_array_equal(found["alert"], expected["alert"])


def alert_steps(values, model, **variables):
    return np.nonzero(scan(as_counts(values, **variables), model)["alert"].values)[1].tolist()


def blocks_computed(caplog, *args, **options):
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "firstsight"):
        scan(*args, **options)
    return tuple(map(int, re.search(r"computed (\d+) of (\d+)", caplog.text).groups()))


@pytest.fixture(scope="module")
def counts():
    """Long enough for the weekly look-back, with a gap and a collapse."""
    counts = world(1, topics=12, steps=1300, trends=10)[0]
    counts["count"][:, 500:520] = counts["count"][:, 800:803] = 0
    covered = np.ones(1300, bool)
    covered[500:520] = False
    return counts.assign(covered=("time", covered), total=counts["count"].sum("topic"))


def test_new_trends_are_caught_before_their_onset(model):
    counts, onsets = world(2)
    found = alerts(scan(counts, model))
    ahead = leads(found, onsets)
    assert found["topic"][(ahead >= 1) & (ahead <= 18)].nunique() >= 27


def test_cutting_off_the_future_changes_no_score(counts, any_model):
    whole = scan(counts, any_model).load()
    assert whole["alert"].sum() >= 5
    for stop in (30, 510, 802, 1111):
        assert_same(scan(counts.isel(time=slice(stop)), any_model), whole.isel(time=slice(stop)))


@pytest.mark.parametrize(("topics", "steps", "workers"), [(5, 400, 1), (12, 61, 2)])
def test_chunks_and_workers_change_no_score(counts, any_model, store, tmp_path, topics, steps, workers):
    expected = scan(counts, any_model).load()
    assert_same(scan(store(counts, topics, steps), any_model, tmp_path / "out", workers=workers), expected)
    assert alerts(tmp_path / "out")["id"].tolist() == alerts(expected)["id"].tolist()


def test_a_cluster_gives_the_same_scores(counts, model, store, tmp_path, scheduler):
    assert_same(
        scan(store(counts, 6, 700), model, tmp_path / "out", scheduler=scheduler), scan(counts, model)
    )


def test_with_no_out_nothing_is_computed_and_dask_input_works(counts, model):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    lazy = counts.assign(count=counts["count"].chunk(topic=5, time=300))
    with dask.config.set(scheduler=refuse):
        scores = scan(lazy, model)
    assert_same(scores, scan(counts, model))


def test_since_and_until_cut_the_output_and_keep_the_look_back(counts, model):
    found = scan(counts, model, since="2024-01-03T00:00", until="1d")
    assert_same(found, scan(counts, model).isel(time=slice(2 * DAY, -DAY)))


def test_the_papers_score_is_the_log_vote_ratio(paper_model):
    values = np.random.default_rng(0).poisson(burst(80, 60))
    baseline = paper_model.attrs["signals"]["baseline"]
    rate = values / (pd.Series(values).rolling(baseline, min_periods=1).mean() + 5)
    signal = np.log((rate.diff().abs().fillna(0) ** 1.2).rolling(6, min_periods=1).sum() + 0.1).to_numpy()
    signal = np.append(np.full(9, np.log(0.1)), signal)  # nothing changed before the series began
    pieces = np.lib.stride_tricks.sliding_window_view(paper_model["reference"].values[:, 0], 10, axis=1)
    trend, expected = paper_model["label"].values == 1, np.full(80, np.nan)
    for step in range(80):
        distances = ((pieces - signal[step : step + 10]) ** 2).sum(axis=2).min(axis=1)
        expected[step] = logsumexp(-distances[trend]) - logsumexp(-distances[~trend])
    np.testing.assert_allclose(
        scan(as_counts([values], topics=["new"]), paper_model)["score"][0], expected, rtol=2e-3, atol=2e-3
    )


def test_buckets_with_no_post_and_uncovered_buckets_are_not_scored(model):
    values, covered = np.zeros((3, 100), int), np.arange(100) != 70
    values[1, 40], values[2] = 1, 9
    scored = scan(as_counts(values, covered=covered), model)["score"].notnull().values
    assert not scored[0].any()
    assert np.flatnonzero(scored[1]).tolist() == [40]
    np.testing.assert_array_equal(scored[2], covered)


def test_empty_blocks_are_left_out_and_an_update_computes_only_what_it_touches(
    model, store, tmp_path, caplog
):
    values = np.zeros((4, 1000), int)
    values[0] = np.random.default_rng(0).poisson(burst(1000, 930))
    out = tmp_path / "scores.zarr"
    assert blocks_computed(caplog, store(as_counts(values[:, :900]), 1, 200), model, out) == (5, 5)
    path = store(as_counts(values), 1, 200)
    assert blocks_computed(caplog, path, model, out) == (1, 5)
    assert blocks_computed(caplog, path, model, out) == (0, 5)
    assert_same(xr.open_zarr(out), scan(as_counts(values), model))
    assert alerts(out)["topic"].tolist() == ["tag0"]


def test_another_model_needs_overwrite(counts, model, paper_model, tmp_path):
    scan(counts, model, tmp_path / "out")
    with pytest.raises(InputError, match="--overwrite"):
        scan(counts, paper_model, tmp_path / "out")
    assert_same(scan(counts, paper_model, tmp_path / "out", overwrite=True), scan(counts, paper_model))


def test_one_burst_is_one_alert_and_two_are_two(model):
    random = np.random.default_rng(0)
    ragged = np.full(700, 5.0)
    ragged[300:360] = 400 * random.random(60) ** 3
    assert len(alert_steps([random.poisson(ragged)], model)) == 1
    assert len(alert_steps([random.poisson(burst(700, 200, 2) + burst(700, 560, 2))], model)) == 2


def test_constants_and_stray_posts_raise_no_alert(model):
    levels = np.array([[0.05], [1], [30], [1e4], [5e9]])
    strays = np.zeros((2, 1500), int)
    strays[0, 700], strays[1, 900:903] = 1, 1
    values = [np.random.default_rng(0).poisson(levels, (5, 1500)), np.ceil(levels) * np.ones(1500), strays]
    assert alert_steps(np.vstack(values), model) == []


@pytest.mark.parametrize("level", [3, 100, 10_000])
def test_a_cycle_that_has_been_seen_once_raises_no_alert_but_a_trend_on_it_does(model, level):
    time = np.arange(16 * DAY)
    office = np.where(time % DAY > 90, level, level / 30)
    weekly = np.where(time // DAY % 7 == 2, level, level / 30)
    random = np.random.default_rng(0)
    assert max(alert_steps([random.poisson(office)], model), default=0) < DAY
    assert max(alert_steps([random.poisson(weekly)], model), default=0) < 7 * DAY
    rising = random.poisson(office + burst(len(time), 1500, level) - level)
    assert len([step for step in alert_steps([rising], model) if 1480 < step <= 1500]) == 1


@pytest.mark.parametrize("length", [3, 60, 500])
@pytest.mark.parametrize("kind", ["gap", "collapse"])
def test_the_end_of_an_outage_raises_no_alert_and_hides_no_trend(model, kind, length):
    end = 300 + length
    rate = np.full((8, 900), 50.0)
    rate[0] = burst(900, end + 18, 50)
    rate[:, 300:end] = 0
    values = np.random.default_rng(0).poisson(rate)
    marks = {"covered": rate[1] > 0} if kind == "gap" else {"total": values.sum(axis=0)}
    found = alerts(scan(as_counts(values, **marks), model))
    assert found["topic"].tolist() == ["tag0"]
    assert found["time"][0] < START + (end + 17) * BIN


def test_alerts_name_only_trends_that_are_past(any_model, tmp_path):
    scan(world(0)[0], any_model, tmp_path / "out")
    group = xr.open_zarr(tmp_path / "out", group="alerts").load()
    named = group["neighbor_reference"].values >= 0
    references = any_model.isel(reference=group["neighbor_reference"].values[named])
    assert (references["label"] == 1).all()
    np.testing.assert_array_equal(group["neighbor_onset"].values[named], references["onset"])
    assert (group["neighbor_onset"] <= group["time"]).values[named].all()
    assert named[-1].all() and not named[0].all()  # noqa: PT018
    assert 0 < group["neighbor_share"].sum("neighbor").max() <= 1 + 1e-6


def test_a_trend_seen_again_later_names_its_first_time_lined_up_with_it(model, tmp_path):
    counts, onsets = world(0)
    later = counts.assign_coords(time=counts["time"] + 700 * BIN)
    found = alerts(scan(later, model, tmp_path / "out"))
    found = found[abs(leads(found.assign(time=found["time"] - 700 * BIN), onsets) - 9) < 8]
    assert len(found) >= 25
    assert (found["neighbor_topic"].str[0] == found["topic"]).all()
    starts = model["reference_start"].values[found["neighbor_reference"].str[0]]
    matched = starts + BIN * (found["neighbor_shift"].str[0] + model.attrs["window"] - 1)
    assert (matched == found["time"] - 700 * BIN).all()


def test_no_window_votes_on_its_own_burst(any_model):
    """Swap what the model knows of one trend for a lie: that trend's scores stay, and others' change."""
    counts, onsets = world(0)
    topic, onset = onsets.iloc[0]
    changed = any_model.copy(deep=True)
    if "reference" in changed.variables:
        changed["reference"].values[(changed["topic"] == topic) & (changed["label"] == 1)] = 0
    else:
        changed["example_odds"].values[
            (changed["example_topic"] == topic) & (changed["example_trend"] >= 0)
        ] = -9
    before, after = (scan(counts, each)["score"] for each in (any_model, changed))
    own = {"topic": topic, "time": slice(onset - 12 * BIN, onset)}
    np.testing.assert_allclose(after.sel(own), before.sel(own), rtol=1e-3, atol=1e-3)
    assert abs(after - before).max() > 0.1


def test_an_alerts_wait_does_not_come_from_its_own_trend(model, tmp_path):
    counts, onsets = world(0)
    topic, onset = onsets.iloc[0]
    changed = model.copy(deep=True)
    changed["example_lead"].values[(changed["example_topic"] == topic) & (changed["example_trend"] >= 0)] = 99
    before, after = (
        alerts(scan(counts, each, tmp_path / name)) for name, each in (("before", model), ("after", changed))
    )
    is_own = (before["topic"] == topic) & (abs(before["time"] - onset) <= 12 * BIN)
    is_same = before["time_to_onset_high"] == after["time_to_onset_high"]
    assert is_own.any()
    assert is_same[is_own].all()
    assert not is_same.all()


def test_alerts_give_their_size_so_far_and_a_forecast_that_holds(model, tmp_path):
    counts = world(3, topics=300, trends=200)[0]
    found, horizon = alerts(scan(counts, model, tmp_path / "out")), model.attrs["horizon"]
    rows = counts["count"].sel(topic=found["topic"].tolist()).values
    steps = ((found["time"] - START) // BIN).tolist()
    past, future = (
        np.array(
            [
                row[max(step + 1 + lag, 0) : step + 1 + lag + horizon].sum()
                for row, step in zip(rows, steps, strict=True)
            ]
        )
        for lag in (-horizon, 0)
    )
    np.testing.assert_array_equal(found["posts"], past)
    assert found["authors"].isna().all()
    level = np.median(rows, axis=1) * horizon
    assert np.median((found["usual"] / level)[level > 100]) == pytest.approx(1, abs=0.15)
    assert 0.65 < ((found["forecast_low"] <= future) & (future <= found["forecast_high"])).mean() < 0.95
    errors = {name: abs(np.log1p(found[name]) - np.log1p(future)).mean() for name in ("forecast", "posts")}
    assert errors["forecast"] < 0.8 * errors["posts"]


def test_probabilities_and_waits_hold_on_new_data(model, tmp_path):
    counts, onsets = world(3, topics=300, trends=150)
    models = [model, fit(*world(1)), fit(*world(2))]  # each has under twenty validation alerts to go by
    found = pd.concat([alerts(scan(counts, each, tmp_path / f"{at}")) for at, each in enumerate(models)])
    ahead = leads(found, onsets)
    true = abs(ahead) <= model.attrs["horizon"]
    assert found["probability"].mean() == pytest.approx(true.mean(), abs=0.15)
    inside = (found["time_to_onset_low"] / BIN <= ahead) & (ahead <= found["time_to_onset_high"] / BIN)
    assert inside[true].mean() > 0.65
    assert found["probability"].max() < 0.99  # thirty trends cannot promise more
    assert found["time_to_onset"].nunique() > 3
    assert (found["novelty"] > 0.5).mean() < 0.2


def test_an_alert_unlike_the_library_is_novel(model, tmp_path):
    values = np.zeros((1, 300), np.int64)
    values[0, 200:] = 10**10
    assert alerts(scan(as_counts(values), model, tmp_path / "out"))["novelty"].item() > 0.9


@pytest.mark.parametrize("values", [[[3]], np.zeros((0, 20), int)])
def test_one_bucket_or_no_topic_gives_an_empty_table(model, tmp_path, values):
    scan(as_counts(values), model, tmp_path / "out")
    assert len(alerts(tmp_path / "out")) == xr.open_zarr(tmp_path / "out", group="alerts").sizes["alert"] == 0


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (as_counts(np.ones((1, 50)), bin="2min"), {}, "buckets of 2min.*--bin 10min"),
        (as_counts([[1] * 20 + [-4]]), {}, "count of -4 at 2024-01-01T03:20"),
        (as_counts(np.ones((1, 50))).isel(time=[0, 1, 3]), {}, "equal steps"),
        (as_counts(np.ones((2, 50)), topics=["a", "a"]), {}, 'repeats the topic "a"'),
        (as_counts(np.ones((1, 50))), {"since": "2030-01-01"}, "leave no bucket"),
        (as_counts(np.ones((1, 50))), {"until": "yesterday"}, "--until yesterday: give a time"),
        ("missing.zarr", {}, "no such store"),
    ],
)
def test_bad_input_is_one_error_and_leaves_nothing(paper_model, tmp_path, counts, options, message):
    with pytest.raises(InputError, match=message):
        scan(counts, paper_model, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("minutes", [2, 10, 60])
def test_smooth_cycles_and_weekends_raise_no_alert_even_the_first_time(minutes):
    counts, onsets = world(0)
    bin = pd.Timedelta(minutes=minutes)
    model = fit(
        as_counts(counts["count"].values, bin=bin),
        onsets.assign(onset=START + (onsets["onset"] - START) / BIN * bin),
    )
    days, phases = np.arange(9 * 1440 // minutes) * minutes / 1440, np.arange(7)[:, None]
    daily, weekly = (1 + 0.8 * np.sin(2 * np.pi * (days / period + phases / 7)) for period in (1, 7))
    rates = np.vstack([daily, weekly, daily * np.where((days + phases) % 7 < 5, 1, 0.5)])
    assert alert_steps(np.random.default_rng(0).poisson(300 * rates), model, bin=bin) == []
    trending = 300 * rates[0] + burst(len(days), len(days) - 30, 300) - 300
    assert len(alert_steps([np.random.default_rng(0).poisson(trending)], model, bin=bin)) == 1


def test_a_cycle_raises_no_alert_a_day_after_an_outage(model):
    time = np.arange(4 * DAY)
    covered = abs(time - DAY - 91) > 4
    values = np.random.default_rng(0).poisson(np.where(time % DAY > 90, 300, 10) * covered)
    assert [step for step in alert_steps([values], model, covered=covered) if step >= 2 * DAY] == []


def test_a_model_that_goes_by_volume_leaves_busy_constants_alone():
    random = np.random.default_rng(0)
    born = np.arange(100) >= random.integers(1, 20, (600, 1))
    values = random.poisson(born * np.exp(random.normal(-0.5, 1.2, (600, 1))))
    reached = values.cumsum(axis=1) >= 200
    rows = np.flatnonzero(reached[:, -1])
    onsets = pd.DataFrame(
        {"topic": [f"tag{row}" for row in rows], "onset": START + (reached[rows].argmax(1) + 1) * BIN}
    )
    model = fit(as_counts(values), onsets)
    levels = np.array([[1], [3], [20], [5000]]) * np.ones(100)
    assert alert_steps(np.vstack([levels, random.poisson(levels[2:])]), model) == []
    assert len(alert_steps([20 * born[0]], model)) == 1


def test_counts_shorter_than_the_warm_up_are_refused(model):
    with pytest.raises(InputError, match="too little history"):
        scan(as_counts(np.ones((1, 5))), model.assign_attrs(warm_up=6))


@pytest.mark.parametrize(("baseline", "cycles"), [(2, ()), (20, (12, 84)), (100, (30,))])
def test_no_signal_reads_further_back_than_the_look_back(baseline, cycles):
    config, random = SignalConfig(baseline, cycles=cycles), np.random.default_rng(0)
    counts = 1 + random.poisson(np.exp(random.normal(0, 0.12, (50, 400)).cumsum(axis=1)) * 9)

    def last(first):
        index = (np.arange(50)[:, None] * TOPIC_STRIDE + np.arange(first, 400)).ravel()
        cells = Cells(index, {"count": counts[:, first:].ravel() * 1.0}, np.ones(400 - first, bool), first)
        keys = cells.between(399, 400)
        return np.vstack([config.evidence(cells, keys), config.signals(cells, keys)])

    np.testing.assert_allclose(last(399 - config.look_back), last(0), atol=1e-5)


def test_posts_may_return_to_a_block_that_was_empty_when_a_new_model_took_over(
    model, paper_model, store, tmp_path
):
    values, out = np.zeros((1, 1000), int), tmp_path / "scores.zarr"
    values[0, :500] = 5
    scan(store(as_counts(values[:, :900]), 1, 500), paper_model, out)
    scan(store(as_counts(values[:, :901]), 1, 500), model, out, keep_past=True)
    values[0, 950:] = burst(50, 30)
    found = scan(store(as_counts(values), 1, 500), model, out)
    assert_same(*(scores.isel(time=slice(900, None)) for scores in (found, scan(as_counts(values), model))))

"""Learning a model: its library, its threshold, and what it says about bad input."""

import logging
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import InputError
from firstsight.pipelines.trends.fit import auto
from firstsight.pipelines.trends.fit.past.outcomes import find_topics
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.scan.alerts import alerts
from firstsight.pipelines.trends.scan.step import scan

from support.made_up import BIN, DAY, START, as_counts, burst, leads, world


def trends_of(model):
    return sorted(zip(*(model[name].values[model["label"] == 1] for name in ("topic", "onset")), strict=True))


def false_rate(model, seed):
    """False alerts per topic and day, on topics that never trend."""
    counts = world(seed, topics=400, trends=0)[0]
    return scan(counts, model)["alert"].values.sum() / counts["count"].size * DAY


def test_references_are_stretches_of_the_counts_labelled_by_the_onsets(any_model):
    counts, onsets = world(0)
    assert trends_of(any_model) == sorted(zip(onsets["topic"], onsets["onset"].values, strict=True))
    for at in range(0, any_model.sizes["reference"], 7):
        times = any_model["reference_start"].values[at] + BIN * np.arange(any_model.sizes["step"])
        expected = counts["count"].sel(topic=any_model["topic"].values[at]).reindex(time=times)
        np.testing.assert_array_equal(any_model["reference_count"][at], expected)


def test_a_stored_model_equals_one_in_memory_whatever_the_chunks(model, store, tmp_path, caplog):
    counts, onsets = world(0)
    onsets.to_csv(tmp_path / "onsets.csv", index=False)
    args = store(counts, 25, 256), tmp_path / "onsets.csv", tmp_path / "model.zarr"
    fit(*args)
    np.testing.assert_allclose(
        scan(counts, tmp_path / "model.zarr")["score"], scan(counts, model)["score"], rtol=1e-3, atol=1e-3
    )
    assert '"folds": "forward in time"' in xr.open_zarr(tmp_path / "model.zarr").attrs["validation"]
    with caplog.at_level(logging.INFO):
        fit(*args)
    assert "up to date" in caplog.text


@pytest.mark.parametrize("rate", [0.03, 0.08])
def test_the_false_alarm_rate_holds_on_new_data(rate):
    model = fit(*world(4, topics=400, trends=100), false_alarms=rate)
    # 33 or more alerts set the threshold, and 58 or more check it: 0.45 is two standard errors.
    assert false_rate(model, 5) == pytest.approx(rate, rel=0.45)


def test_a_generous_rate_is_not_overspent_on_the_first_buckets_of_a_store():
    assert 0.05 < false_rate(fit(*world(0, topics=200), false_alarms=0.2), 5) < 0.26


def test_a_sample_of_a_large_store_gives_the_same_rate(monkeypatch):
    monkeypatch.setattr(auto, "MAX_WINDOWS", 8_000)
    model = fit(*world(4, topics=600, trends=60), false_alarms=0.2)
    assert model.attrs["sample"]["share"] < 0.5
    assert false_rate(model, 5) == pytest.approx(0.2, rel=0.45)


def test_a_budget_counts_all_alerts_over_all_topics():
    model = fit(*world(4, topics=200, trends=80), alerts_per_day=40)
    found = alerts(scan(world(5, topics=200, trends=80)[0], model))
    assert len(found) / 700 * DAY == pytest.approx(40, rel=0.3)


def test_fit_says_when_the_history_cannot_support_the_rate(model, caplog):
    strict = fit(*world(0), false_alarms=1e-4)
    assert "too little history to support" in caplog.text
    assert false_rate(strict, 5) < false_rate(model, 5) / 5


def test_buckets_after_until_are_never_read():
    counts, onsets = world(0)
    changed = counts.copy(deep=True)
    changed["count"][:, 3 * DAY :] = -1
    first, second = (
        fit(data, onsets, since="2024-01-01T12:00", until="2024-01-04") for data in (counts, changed)
    )
    xr.testing.assert_identical(first, second)
    assert len(trends_of(first)) == onsets["onset"].between("2024-01-01T12:01", "2024-01-04").sum()


def test_onsets_match_with_a_hash_in_any_case_and_time_zone(model, caplog):
    counts, onsets = world(0)
    typed = pd.DataFrame(
        {
            "topic": "#" + onsets["topic"].str.upper(),
            "onset": onsets["onset"].dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
        }
    )
    typed.loc[len(typed)] = ["absent", typed["onset"][0]]
    assert trends_of(fit(counts, typed)) == trends_of(model)
    assert '"absent"' in caplog.text


def test_a_typed_topic_is_folded_as_ingest_folds_it():
    stored = pd.Index(["strasse", "istanbul"])
    assert find_topics(stored, pd.Index(["#\u0130stanbul", " Stra\u00dfe", "izmir"])).tolist() == [1, 0, -1]


@pytest.mark.parametrize(
    ("options", "step"),
    [({}, 0), ({"onset_multiple": 12}, 2), ({"onset_rate": 250}, 3), ({"onset_rank": 1}, 3)],
)
def test_with_no_onsets_a_trend_is_an_outcome(options, step):
    values = np.full((14, 900), 5)
    values[13] = 100
    for row in range(12):
        values[row, 150 + 60 * row :][:5] = [70, 40, 80, 300, 40]
    values[12, 500] = 12
    expected = sorted((f"tag{row}", START + (150 + 60 * row + step) * BIN) for row in range(12))
    assert trends_of(fit(as_counts(values), **options)) == expected


def test_a_stores_first_morning_is_no_trend_and_raises_no_alert():
    counts, onsets = world(0)
    values = counts["count"].values.copy()
    values[:, :40] //= 20  # the store begins at night
    model = fit(counts := as_counts(values))
    assert model["onset"].min() >= START + DAY * BIN
    assert model.sizes["reference"] >= (onsets["onset"] > START + (DAY + 20) * BIN).sum() > 20
    assert not scan(counts, model)["alert"][:, : DAY - 1].any()
    assert fit(counts, warm_up=1).attrs["warm_up"] == 1


def test_trends_are_found_against_a_baseline_of_a_few_buckets():
    assert fit(world(0)[0], baseline=6, onset_multiple=2).sizes["reference"] > 10


def test_the_command_that_refits_an_old_model_has_the_multiple_that_it_fell_back_to(model):
    settings = {"method": "auto", "references": 600, "until": "2025-01-01 12:00", "onset_multiple": None}
    old = model.assign_attrs(
        format_version=1, outcome="reaching 3 times the topic's baseline", settings=settings
    )
    with pytest.raises(
        InputError, match="--references 600 --until '2025-01-01 12:00' --onset-multiple 3 --out"
    ):
        scan(world(0)[0], old)


def test_an_onsets_file_is_read_in_the_time_zone_of_the_dumps(model, tmp_path):
    counts, onsets = world(0)
    onsets.assign(onset=onsets["onset"] + pd.Timedelta("9h")).to_csv(tmp_path / "onsets.csv", index=False)
    local = counts.assign_attrs(settings={"timezone": "Asia/Tokyo"})
    assert trends_of(fit(local, tmp_path / "onsets.csv")) == trends_of(model)


def test_shares_work_as_counts_do():
    (counts, onsets), (new, truth) = world(0), world(2)
    found = alerts(scan(new / 1e6, fit(counts / 1e6, onsets)))
    assert (abs(leads(found, truth) - 9) <= 9).sum() >= 27


def test_one_topic_is_enough():
    onsets = np.array([200, 530, 900])
    values = np.random.default_rng(0).poisson(sum(burst(1400, at, 2) for at in [*onsets, 1300]))
    table = pd.DataFrame({"topic": "tag0", "onset": START + onsets * BIN})
    model = fit(as_counts([values[:1000]]), table)
    found = alerts(scan(as_counts([values]), model, since=START + 1000 * BIN))
    assert 0 < (START + 1300 * BIN - found["time"].item()) / BIN < 20


def test_the_papers_method_picks_what_is_unset_from_its_sweep():
    model = fit(*world(0, topics=12, steps=400, trends=6), method="paper", theta=3, smoothing=7)
    assert model.attrs["smoothing"] == 7
    assert model.attrs["window"] in (10, 54)
    assert model.attrs["history"] in (18, 30, 42, 54)  # 3 to 9 hours
    assert (model.attrs["gamma"], model.attrs["persistence"]) in product((0.1, 1, 10), (1, 3, 5))
    assert model.attrs["threshold"] == pytest.approx(np.log(3))


def test_settings_that_are_given_are_kept():
    given = {"window": 6, "history": 30, "gamma": 0.25, "persistence": 2, "warm_up": 9, "vote_weight": 0.7}
    model = fit(*world(0), references=2, horizon="2h", **given)
    assert {name: model.attrs[name] for name in given} == given
    assert (model.sizes["example"], model.sizes["step"], model.attrs["horizon"]) == (200, 30, 12)


@pytest.mark.parametrize(("run_up", "horizon"), [(5, 18), (40, 40)])
def test_the_horizon_is_three_hours_or_the_run_up_and_never_the_silence_before_it(run_up, horizon):
    values, steps = np.zeros((20, 700), int), 300 + 35 * np.arange(10)
    values[10:] = np.random.default_rng(0).poisson(2, (10, 700))
    for row, step in enumerate(steps):
        values[row, step - run_up : step + 5] = np.arange(run_up + 5) + 5
    onsets = pd.DataFrame({"topic": [f"tag{row}" for row in range(10)], "onset": START + steps * BIN})
    assert fit(as_counts(values), onsets).attrs["horizon"] == horizon


def test_the_order_of_topic_rows_changes_nothing():
    counts, onsets = world(0, steps=200)
    shuffled = counts.isel(topic=np.random.default_rng(0).permutation(60))
    first, second = (fit(each, onsets, horizon="3h") for each in (counts, shuffled))
    assert first.attrs["validation"]["folds"] == "by topic"
    xr.testing.assert_identical(first, second)


def test_one_more_bucket_does_not_change_what_the_figures_mean():
    counts, onsets = world(0, steps=321)
    shorter, longer = (fit(counts.isel(time=slice(n)), onsets).attrs for n in (320, 321))
    assert shorter["horizon"] == longer["horizon"]
    assert shorter["validation"]["false_alarms_asked"] == pytest.approx(
        longer["validation"]["false_alarms_asked"], rel=0.02
    )


def test_what_a_trend_is_does_not_depend_on_how_many_there_are():
    values = np.full((14, 900), 20)
    values[np.arange(12), 150 + 60 * np.arange(12)] = [400] * 3 + [150] * 9
    model = fit(as_counts(values))
    assert (model.attrs["outcome"], model.attrs["sample"]["trends"]) == (
        "reaching 5 times the topic's baseline",
        3,
    )


def table(*rows):
    return pd.DataFrame(rows, columns=["topic", "onset"])


NOON, ONES = "2024-01-01T12:00", as_counts(np.ones((3, 400), int))
BLIP = as_counts(np.pad([[30]], ((0, 2), (200, 199))))


@pytest.mark.parametrize(
    ("counts", "onsets", "options", "message"),
    [
        (ONES, "missing.csv", {}, "missing.csv"),
        (ONES, table(("other", NOON)), {}, 'no onset matches a topic.*"other".*"tag0"'),
        (ONES, table(), {}, "no onset matches a topic"),
        (ONES, table(("tag0", "31/02/2024")), {}, '"31/02/2024" in "onset" is not a time'),
        (ONES, table(("tag0", "2030-01-01")), {}, "no onset falls after 2024-01-01"),
        (ONES, table(("tag0", NOON)), {}, "too little history"),
        (ONES, table(("tag0", NOON), ("tag1", NOON)), {"window": 500}, "too little history for --window"),
        (ONES * 0, table(("tag0", NOON), ("tag1", NOON)), {}, "no posts"),
        (BLIP, table(("tag1", NOON), ("tag2", NOON)), {}, "no posts on the trending topics"),
        (ONES, None, {}, "too little history.*give --onsets"),
        (ONES.isel(topic=[]), None, {}, "no topics"),
        (BLIP, None, {}, "too little history"),
        (ONES.isel(time=[0]), None, {}, "too little history"),
        (ONES.isel(time=slice(5)), None, {}, "covers 5 buckets"),
        (ONES, table(("tag0", NOON)), {"onset_rank": 3}, "--onsets and --onset-rank"),
        (ONES, None, {"false_alarms": 1, "alerts_per_day": 1}, "give one of them"),
        (ONES, None, {"false_alarms": 0}, "--false-alarms 0"),
        (ONES, None, {"theta": 1}, "add --method paper"),
    ],
)
def test_bad_input_is_one_error_and_leaves_nothing(tmp_path, counts, onsets, options, message):
    with pytest.raises(InputError, match=message):
        fit(counts, onsets, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()

"""Backtests: held out, in step with what fit and scan do, and with honest intervals."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.stats import binomtest, chi2

from firstsight import InputError
from firstsight.pipelines.trends.accuracy import rate, share
from firstsight.pipelines.trends.backtest.step import backtest, backtest_table
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.scan.alerts import alerts
from firstsight.pipelines.trends.scan.step import scan

from support.made_up import BIN, DAY, START, leads, world

DETECTORS = ["auto", "paper", "no vote", "boosting", "ratio", "volume", "z-score"]
OPTIONS = {"false_alarms": 0.1, "horizon": "3h"}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backtest")
    backtest(*world(0), folder, **OPTIONS)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return xr.open_zarr(folder / "backtest.zarr").load()


def test_the_baselines_stand_beside_the_model_on_later_trends_only(result):
    assert result["detector"].values.tolist() == DETECTORS
    onsets = world(0)[1]["onset"].sort_values().to_numpy()
    assert sorted(result["event_onset"].values) == list(onsets[onsets > onsets[12] - 18 * BIN])
    assert result["tpr"].sel(detector="auto", bound="value") > 0.9
    lead = result["mean_lead"].sel(bound="value")
    assert lead.sel(detector="auto") > lead.sel(detector="volume")
    assert result["false_alarms"].sel(detector="auto", bound="low") < 0.1
    assert result["false_alarms"].sel(detector="auto", bound="high") > 0.1


def test_the_figures_follow_from_the_leads(result):
    value = result.sel(bound="value")
    np.testing.assert_allclose(value["tpr"], (result["lead"] >= 0).mean("event"))
    np.testing.assert_allclose(value["late"], (result["lead"] < 0).mean("event"))
    np.testing.assert_allclose(value["mean_lead"], result["lead"].fillna(0).clip(0).mean("event"))


def test_a_fold_gives_the_leads_of_a_model_fitted_before_it(result):
    counts, onsets = world(0)
    last = onsets.sort_values("onset")[24:]
    cut = last["onset"].min() - 18 * BIN
    found = alerts(scan(counts, fit(counts, onsets, until=cut, baseline=504, **OPTIONS), since=cut))
    ahead = pd.Series(leads(found, onsets), found["topic"])
    expected = ahead[abs(ahead) <= 18].groupby("topic").max()[last["topic"]]
    reported = pd.Series(result["lead"].sel(detector="auto").values / 600, result["event_topic"].values)
    # The two libraries are thinned differently, which may move an alert by a bucket.
    np.testing.assert_allclose(reported[last["topic"]], expected, atol=1)


def test_the_envelope_is_never_under_the_curve_and_rises_with_the_rate(result):
    assert (result["envelope_tpr"] >= result["curve_tpr"]).all()
    assert (result["curve_fpr"].diff("rate") >= 0).all()
    assert (result["curve_fpr"] <= result["rate"] * 18 / DAY + 1e-6).all()


def test_onsets_that_the_counts_do_not_foretell_are_not_caught():
    counts = world(0, topics=200, steps=150, trends=0)[0]
    onsets = pd.DataFrame({"topic": counts["topic"].values[::2], "onset": START + 150 * BIN})
    result = backtest(counts, onsets, false_alarms=0.1)
    assert result.attrs["folds"] == "by topic"
    assert (result["tpr"].sel(bound="low") < result["fpr"].sel(bound="high")).all()


def test_the_table_has_each_detector_and_its_figures(result):
    lines = backtest_table(result).splitlines()
    assert lines[2].startswith(f"{result.sizes['event']} held-out trends")
    assert lines[4].split() == " ".join(DETECTORS).split()
    assert lines[5].split()[-7:] == [f"{tpr:.1%}" for tpr in result["tpr"].sel(bound="value").values]


def test_the_table_opens_with_who_wins_and_whether_that_is_clear(result):
    def opening(events=slice(None), **leads):
        changed = result.copy(deep=True)
        changed["matched_lead"][:] = np.nan
        for name, lead in leads.items():
            changed["matched_lead"].loc[name] = lead
        line = backtest_table(changed.isel(event=events)).splitlines()[0]
        return line.removeprefix("At the same rate of false alerts, ")

    trends, odd = result.sizes["event"], np.arange(result.sizes["event"]) % 2 == 1
    assert opening(auto=3000, ratio=600).startswith(
        f"the model wins, and {trends} held-out trends are enough"
    )
    assert opening(auto=600, ratio=3000).startswith("the ratio rule wins")
    assert "too few to tell" in opening(auto=3000 * odd, boosting=1400)
    assert opening(auto=np.where(odd, 3000, np.nan), boosting=1400).startswith("gradient boosting wins")
    assert opening(auto=np.where(odd, 9000, np.nan), volume=60).startswith(
        "neither wins: the model gives more warning, and the volume rule flags more"
    )
    assert "false alerts a day" in opening(auto=1)
    assert "3 held-out trends are too few" in opening(slice(3), auto=600, ratio=0)


def test_lead_that_is_bought_with_false_alerts_does_not_win(result):
    loose = result.copy(deep=True)
    loose["lead"].loc["volume"] = 10_000
    assert backtest_table(loose).split(".")[0] == backtest_table(result).split(".")[0]
    assert backtest_table(loose.drop_vars("matched_lead")).startswith("The volume rule wins")
    at_rate = result.sel(rate=result.attrs["false_alarms_asked"], method="nearest")
    np.testing.assert_allclose(result["matched_lead"].fillna(0).clip(0).mean("event"), at_rate["curve_lead"])


def test_too_few_trends_are_one_error(tmp_path):
    with pytest.raises(InputError, match="too little history for a backtest"):
        backtest(*world(0, trends=2), tmp_path / "out")
    assert not (tmp_path / "out" / "backtest.zarr").exists()


@pytest.mark.parametrize("count", [0, 3, 40])
def test_intervals_are_wilsons_and_the_exact_poisson(count):
    assert share(count, 40)[1:] == pytest.approx(
        tuple(binomtest(count, 40).proportion_ci(method="wilson")), abs=1e-4
    )
    bounds = np.nan_to_num(chi2.ppf([0.025, 0.975], [2 * count, 2 * count + 2])) / 2 / 8
    assert rate(count, 8) == pytest.approx((count / 8, *bounds))

"""The folds share their work and skip some of it, and the results are as if they did neither."""

import threading
import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight.kernels.trends.earliness import alert_loss
from firstsight.pipelines.trends.backtest.step import backtest
from firstsight.pipelines.trends.counts import Counts
from firstsight.pipelines.trends.fit import auto, prior, sharing
from firstsight.pipelines.trends.fit.paper import Paper
from firstsight.pipelines.trends.fit.past.history import History
from firstsight.pipelines.trends.fit.step import fit
from firstsight.pipelines.trends.fit.validation import AlertRule, utilities, utility
from firstsight.pipelines.trends.settings import TrendFitSettings

from support.made_up import BIN, START, as_counts


def examples():
    """Topics side by side, of which the first 40 grow to a hundred times their level."""
    random, steps = np.random.default_rng(0), np.arange(200)
    rates, onsets = np.ones((240, 200)), random.integers(130, 170, 40)
    rates[:40] += 100 * np.exp(-abs(steps - onsets[:, None]) / 5)
    counts = as_counts(random.poisson(rates))
    return counts, pd.DataFrame({"topic": counts["topic"].values[:40], "onset": START + onsets * BIN})


@pytest.fixture(scope="module")
def history():
    (counts, onsets), settings = examples(), TrendFitSettings()
    return History.read(Counts(counts, settings), onsets, None, settings)


def test_a_backtests_fold_is_validated_on_the_other_folds(history):
    split = history.split(history.whole)
    for training, held_out in split.folds:
        inner = [part for _, part in history.split(training).folds]
        assert set(inner) == {part for _, part in split.folds} - {held_out}
        assert not any((part.topics & held_out.topics).any() for part, _ in history.split(training).folds)
        assert all(part.topics[40:].sum() > 30 for part in inner)


def test_a_budget_over_all_topics_is_shared_among_folds_by_topic():
    result = backtest(*examples(), detectors="z-score", alerts_per_day=150).sel(
        bound="value", detector="z-score"
    )
    assert result.attrs["folds"] == "by topic"
    assert result["false_alerts_per_day"] / (1 - result["precision"]) == pytest.approx(150, rel=0.12)


def test_votes_that_are_skipped_inside_a_burst_change_nothing(monkeypatch):
    def run(settle):
        monkeypatch.setattr(auto, "_is_settled", settle)
        return fit(*examples()), backtest(*examples(), detectors="auto")

    def counted(*arguments):
        skipped.append((settled := is_settled(*arguments)).sum())
        return settled

    skipped, is_settled = [], auto._is_settled
    for quick, full in zip(run(counted), run(lambda *a: is_settled(*a) & False), strict=True):
        xr.testing.assert_identical(quick, full)
    assert np.median(skipped) > 100


def test_the_papers_votes_by_group_are_those_of_all_its_references(history):
    paper, (training, held_out) = Paper(history), history.split(history.whole).folds[0]
    tuned = paper.tune(training)
    voter, windows = tuned.parts()["paper"], paper.labels.within(held_out)
    votes = voter.votes(paper._sums, paper._ends[windows], [voter.settings.gamma])[0]
    active = paper.labels.sample["silence"][windows] < voter.settings.window
    assert len(paper._groups(training)) == 3
    np.testing.assert_allclose(tuned.score(held_out)[0][active], np.diff(votes)[active, 0], atol=2e-3)


@pytest.mark.parametrize("references", [2, 6, 20])
def test_the_papers_method_keeps_no_more_references_than_asked(references):
    model = fit(*examples(), method="paper", references=references, window=10, history=12, smoothing=10)
    assert 0.7 * references < model.sizes["reference"] <= references


@pytest.mark.parametrize("handicap", [0, 100])
def test_utilities_are_those_of_the_whole_curve(history, handicap):
    labels, subsets = auto.Auto(history).labels, history.split(history.whole).folds[0]
    scores = labels.sample["signals"][history.config.names.index("z_3")].copy()
    scores[labels.within(subsets[1])] -= handicap  # leaves that subset no part in the top of the curve
    curve = AlertRule().curve(labels, scores, history.whole)
    assert utilities(curve, subsets) == [utility(curve.within(subset)).sum() for subset in subsets]


def test_the_logistic_loss_is_the_alert_loss_of_single_windows():
    odds, gains = np.random.default_rng(0).normal(size=(2, 50)) * [[300], [1]]
    odds[:25] /= 100
    pulls = np.empty((2, 50))
    expected = alert_loss(odds, np.ones(50, bool), gains, pulls[0])
    assert prior._logistic_loss(odds, gains, pulls[1]) == pytest.approx(expected)
    np.testing.assert_allclose(*pulls, atol=1e-12)


def test_a_backtest_does_not_depend_on_the_number_of_threads():
    one, two = (backtest(*examples(), detectors="paper,no vote,volume", workers=n) for n in (1, 2))
    xr.testing.assert_equal(one, two)


def test_threads_that_want_one_result_compute_it_once():
    def slow(*_):
        time.sleep(0.05)
        return object()

    class Holder:
        value = sharing.shared_property(slow)

    call, holder, found = sharing.shared(slow), Holder(), []
    threads = [threading.Thread(target=lambda: found.append((call(1), holder.value))) for _ in range(3)]
    for method in (threading.Thread.start, threading.Thread.join):
        list(map(method, threads))
    assert found == [found[0]] * 3
    assert call(2) is not call(1)

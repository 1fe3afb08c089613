"""The trend shapes, the plots, and the report in a real browser."""

import numpy as np
import pandas as pd
import pytest

import firstsight
from firstsight import InputError, trends
from firstsight.pipelines.trends.report.shapes import cluster_curves

from support.browser import offline_page


def test_curves_cluster_by_shape_wherever_they_peak():
    random, steps = np.random.default_rng(0), np.arange(80)
    widths = np.repeat([2, 7, 25], [30, 20, 10])
    curves = np.exp(-(((steps - random.integers(36, 45, (60, 1))) / widths[:, None]) ** 2))
    labels, typical = cluster_curves(curves + random.normal(0, 0.02, curves.shape))
    assert labels.tolist() == [0] * 30 + [1] * 20 + [2] * 10
    assert labels[typical].tolist() == [0, 1, 2]


def test_two_unlike_curves_are_two_clusters():
    assert cluster_curves(np.array([[0.0, 0, 1], [1, 1, 1]]))[0].tolist() == [0, 1]


@pytest.mark.parametrize("count", [1, 2, 5])
def test_few_or_identical_curves_still_cluster(count):
    assert cluster_curves(np.ones((count, 3)))[0].tolist() == [0] * count


def test_slow_and_sudden_trends_are_two_shapes(trend_run, tmp_path):
    shapes = trends.shapes(trend_run.model, tmp_path / "shapes.zarr")
    assert shapes["members"].values.tolist() == [20, 10]
    assert set(shapes["topic"].values[shapes["membership"] == 1]) == set(trend_run.slow)
    assert len(trends.plot_shapes(tmp_path / "shapes.zarr").data) == len(
        trends.plot_shapes(trend_run.model).data
    )


def test_an_alert_is_plotted_with_its_own_counts_and_lined_up_past_trends(trend_run):
    alert = trends.alerts(trend_run.scores).query("topic == 'topic8'").nlargest(1, "score").iloc[0]
    posts, _, marker, past, *_ = trends.plot_alert(
        trend_run.scores, trend_run.counts, trend_run.model, "topic8"
    ).data
    start = pd.Timestamp(posts.x0, unit="ms")
    assert list(posts.y) == trend_run.table["topic8"][start:][: len(posts.y)].tolist()
    assert marker.y == (trend_run.table["topic8"][alert["time"]],)
    # The nearest past trend is drawn from its own counts, moved so that its rise lines up with the alert's.
    earlier, shown = trend_run.table[alert["neighbor_topic"][0]], np.array(past.y)
    (first,) = [
        at for at in range(1440 - len(shown)) if (earlier.values[at : at + len(shown)] == shown).all()
    ]
    onset = pd.Timestamp(past.x0, unit="ms") + (alert["neighbor_onset"][0] - earlier.index[first])
    assert abs(onset - alert["time"]) < pd.Timedelta("1h")


@pytest.fixture(scope="module")
def page(trend_run, tmp_path_factory):
    file = tmp_path_factory.mktemp("report") / "report.html"
    trends.report(trend_run.scores, trend_run.counts, trend_run.model, trend_run.backtest, file)
    with offline_page(file) as page:
        yield page


def test_the_report_draws_every_chart_offline_and_pages_through_ranked_alerts(page, trend_run):
    for chart in ("alert", "shapes", "backtest"):
        assert page.locator(f"#{chart} .scatterlayer path").count() > 1
    ranked = firstsight.show(trend_run.scores, top=30)["topic"].tolist()
    page.click("#next")
    assert page.locator("#rows td:first-child").all_text_contents() == ranked[15:]
    page.click("#rows tr:nth-child(3)")
    assert page.text_content("#topic") == ranked[17]
    assert page.faults == []


def test_topic_names_stay_text_in_the_page(page, trend_run):
    past = firstsight.show(trend_run.scores, top=1000).groupby("topic")["looks_like"].first()
    assert set(past[trend_run.awkward]) & set(trend_run.awkward[:3])
    for name in trend_run.awkward:
        page.fill("#search", name[1:])
        assert page.text_content("#topic") == name
        assert past[name] in page.text_content("#alert .legend")
    assert page.locator("img, a").count() == 0
    assert (page.title(), page.faults) == ("Trend alerts · firstsight", [])


def test_a_report_replaces_only_a_report_and_needs_the_model_that_scanned(trend_run, tmp_path):
    stores = trend_run.scores, trend_run.counts, trend_run.model
    for _ in range(2):
        trends.report(*stores, out=tmp_path / "report.html", mute=trend_run.table.columns.tolist())
    assert "There are none." in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="is not a firstsight report"):
        trends.report(*stores, out=trend_run.dump)
    with pytest.raises(InputError, match="another model"):
        trends.report(
            *stores[:2], trends.fit(trend_run.counts, trend_run.onsets, window=5), out=tmp_path / "b.html"
        )

"""The trend shapes, the plots, and what a report needs."""

import numpy as np
import pandas as pd
import pytest

from firstsight import InputError, trends
from firstsight.pipelines.trends.report.alert_charts import _extents
from firstsight.pipelines.trends.report.shapes import _smoothed, cluster_curves
from firstsight.storage.store.inputs import open_any

from support.made_up import world

BUCKET = pd.Timedelta("2min")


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


@pytest.mark.parametrize(("rate", "width"), [(50, 3), (2, 5), (1, 10), (0.5, 3)])
def test_a_thin_stream_is_smoothed_until_a_peak_holds_ten_posts(rate, width):
    counts = np.repeat([[0, rate]], 30, axis=1)
    assert np.isclose(_smoothed(counts)[0], rate * np.clip(np.arange(60) - 29, 0, width)).all()


def test_a_trend_at_the_start_of_the_data_is_not_drawn_as_high_before_it():
    counts = np.array([[np.nan] * 6 + [90, 30, 1, 2, 40, 80]])
    assert _smoothed(counts)[0, :6].tolist() == [3] * 6


def plotted(run, alert, model=None):
    figure = trends.plot_alert(run.scores, run.counts, run.model if model is None else model, alert)
    marks = {note.text: pd.Timestamp(note.x, unit="ms") for note in figure.layout.annotations[:2]}
    return {trace.name: trace for trace in figure.data}, marks


def bars(trace, counts):
    """The counts, summed over the trace's bars."""
    size = pd.Timedelta(trace.dx, "ms")
    start = pd.Timestamp(trace.x0, unit="ms") - size / 2
    return counts[start:].resample(size, origin=start).sum()[: len(trace.y)]


@pytest.mark.parametrize("horizon", [5, 30, 67])  # the last is a prime, and longer than a chart has bars
def test_a_chart_has_its_posts_past_the_peak_and_their_total_against_the_forecast(trend_run, horizon):
    alert = trends.alerts(trend_run.scores).query("topic == 'topic8'").nlargest(1, "score").iloc[0]
    model = open_any(trend_run.model).assign_attrs(horizon=horizon)
    (traces, marks), counts = plotted(trend_run, alert["story"], model), trend_run.table["topic8"]
    shown, end = bars(traces["posts"], counts), alert["time"] + BUCKET
    assert list(traces["posts"].y) == shown.tolist()
    assert shown.index[0] < end < counts.idxmax() < shown.index[-3]
    assert marks["<b>alert</b>"] == end

    total, cone = traces["total since the alert"], traces["forecast range (80%)"]
    assert total.y[-1] == counts[end:][:horizon].sum()
    assert total.x0 + total.dx * (len(total.y) - 1) == pytest.approx(cone.x[-1], abs=1)
    assert pd.Timestamp(cone.x[-1], unit="ms") == end + horizon * BUCKET
    assert cone.y[1:] == (round(alert["forecast_low"]), round(alert["forecast_high"]))


def test_a_chart_marks_the_known_onset_or_else_the_expected_one(trend_run):
    alert = trends.alerts(trend_run.scores).query("topic == 'topic8'").nlargest(1, "score").iloc[0]
    onsets, model = pd.read_parquet(trend_run.onsets).set_index("topic")["onset"], open_any(trend_run.model)
    assert plotted(trend_run, "topic8")[1]["onset"] == onsets["topic8"]
    unknown = model.assign(onset=model["onset"] - np.timedelta64(9, "D"))
    expected = alert["time"] + BUCKET + alert["time_to_onset"]
    assert plotted(trend_run, "topic8", unknown)[1]["expected onset"] == expected


def test_the_nearest_past_trend_is_drawn_from_its_own_counts_with_its_rise_lined_up(trend_run):
    alert = trends.alerts(trend_run.scores).query("topic == 'topic8'").nlargest(1, "score").iloc[0]
    traces, _ = plotted(trend_run, "topic8", open_any(trend_run.model).assign_attrs(horizon=30))
    past = next(trace for name, trace in traces.items() if name.startswith("like "))
    earlier, shown = trend_run.table[alert["neighbor_topic"][0]], np.array(past.y)
    (first,) = [
        at for at in range(1440 - len(shown)) if (earlier.values[at : at + len(shown)] == shown).all()
    ]
    onset = pd.Timestamp(past.x0, unit="ms") + (alert["neighbor_onset"][0] - earlier.index[first])
    assert abs(onset - alert["time"]) < pd.Timedelta("1h")


@pytest.mark.parametrize(
    ("after", "is_faded"),
    [
        ([40] * 9, False),
        ([40, 90, 90, 50, 20, 5, 5, 5, 5], True),
        ([1, 2, 1, 0, 1, 0, 0, 1, 0], False),
        ([10, 20, 30, 40, 50, 60, 70, 80, 5], False),
        ([5, 10, 20, 40, 40, 40, 30, 15, 5], True),
    ],
    ids=["steady", "fallen", "too few to tell", "rising, and its last bucket has only begun", "just fallen"],
)
def test_a_topic_is_past_its_peak_only_after_a_fall_that_is_more_than_chance(after, is_faded):
    posts = np.array([[0] * 12 + after + [np.nan] * 27])
    assert _extents(posts, 12)[1].tolist() == [is_faded]


def test_every_line_of_the_backtest_is_named_and_looks_unlike_the_others(trend_run):
    lines = [trace for trace in trends.plot_backtest(trend_run.backtest).data if trace.showlegend is None]
    curves = [(trace.line.color, trace.line.dash) for trace in lines if trace.line.dash != "dot"]
    assert len({trace.name for trace in lines}) == len(lines) == 2 * len(set(curves))


def test_a_report_replaces_only_a_report_and_needs_the_model_that_scanned(trend_run, tmp_path):
    stores = trend_run.scores, trend_run.counts, trend_run.model
    for _ in range(2):
        trends.report(*stores, out=tmp_path / "report.html", mute=trend_run.table.columns.tolist())
    assert "The page lists 0," in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match="is not a firstsight report"):
        trends.report(*stores, out=trend_run.dump)
    with pytest.raises(InputError, match="another model"):
        trends.report(
            *stores[:2], trends.fit(trend_run.counts, trend_run.onsets, window=5), out=tmp_path / "b.html"
        )


def test_numbered_topics_and_shares_give_a_page_with_their_own_figures(tmp_path):
    shares = world(0)[0].assign_coords(topic=np.arange(60)) / 10_000
    trends.scan(shares, model := trends.fit(shares), scores := tmp_path / "scores.zarr")
    trends.report(scores, shares, model, out=tmp_path / "report.html")
    page, story = (tmp_path / "report.html").read_text(), trends.stories(scores).iloc[0]
    assert f"{story['posts']:.2g} posts; usually {story['usual']:.2g} posts" in page
    assert f"({story['forecast_low']:.2g} to {story['forecast_high']:.2g})" in page

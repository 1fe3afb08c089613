"""The datasets of the trends job."""

from firstsight.storage.schemas import Kind, Variable

_AXES = {
    "topic": Variable(("topic",), "name of the topic", required=True),
    "time": Variable(("time",), "start of the bucket, in UTC", required=True),
}

AUTHOR_SPANS = (3, 8, 16, 24)
"""The coordinate `span`. The last is also how many buckets must pass before an author counts as new again.

They are a judgement: from 45 minutes to 6 hours in buckets of 15 minutes.
"""

COUNTS = Kind(
    "counts",
    "trends ingest",
    {
        **_AXES,
        "count": Variable(("topic", "time"), "posts on the topic in the bucket", required=True),
        "authors": Variable(
            ("topic", "time"),
            "distinct authors who used the topic in the bucket and in none of the 24 before; NaN if unknown",
        ),
        "texts": Variable(("topic", "time"), "distinct texts, counted as the authors are; NaN if unknown"),
        "recent_authors": Variable(
            ("topic", "time", "span"),
            "distinct authors in the last `span` buckets, up to 65,535; 0 if unknown or with no post",
        ),
        "span": Variable(("span",), "a number of buckets that ends with the present one"),
        "covered": Variable(("time",), "whether any dump covers the bucket"),
        "total": Variable(("time",), "all posts in the bucket, with a topic or without"),
    },
)

MODEL = Kind(
    "trend model",
    "trends fit",
    {
        "label": Variable(
            ("reference",), "1 for a past trend, 0 for a non-trend of the paper's method", required=True
        ),
        "topic": Variable(("reference",), "the topic that it was taken from", required=True),
        "onset": Variable(("reference",), "when its trend began, in UTC; NaT for a non-trend", required=True),
        "reference_count": Variable(("reference", "step"), "its posts in each bucket; NaN where unknown"),
        "reference_start": Variable(("reference",), "start of its first bucket, in UTC"),
        "reference_trend": Variable(("reference",), "the number of its trend; -1 for a non-trend"),
        "reference": Variable(("reference", "channel", "step"), "its signal, for the paper's method"),
        "signal": Variable(("signal",), "name of a signal that the prior has a term for"),
        "knot_position": Variable(("signal", "knot"), "values of the signal at which its term bends"),
        "knot_value": Variable(("signal", "knot"), "what the signal adds to the log odds there"),
        "feature": Variable(("feature",), "name of a signal that windows are compared on"),
        "feature_weight": Variable(("feature",), "what the signal is multiplied by"),
        "forecast_slope": Variable(("feature",), "its slope in the linear forecast of log posts"),
        "example_point": Variable(
            ("example", "feature"), "a past window of the library, as weighted signals"
        ),
        "example_topic": Variable(("example",), "its topic"),
        "example_time": Variable(("example",), "start of its last bucket, in UTC"),
        "example_odds": Variable(("example",), "its log odds of a trend, by the prior"),
        "example_trend": Variable(("example",), "the number of the trend that it led to; -1 for none"),
        "example_lead": Variable(("example",), "buckets from its end to that trend's onset"),
        "example_residual": Variable(
            ("example",), "log posts in the next horizon, less their linear forecast"
        ),
        "penalised_topic": Variable(
            ("penalised_topic",), "a topic whose alerts were more often marked wrong than right"
        ),
        "penalty": Variable(("penalised_topic",), "what is taken off its scores"),
    },
)

SCORES = Kind(
    "scores",
    "trends scan",
    {
        **_AXES,
        "score": Variable(
            ("topic", "time"),
            "what the alert threshold is applied to, from buckets up to this one; NaN where not scored",
            fill=float("nan"),
            required=True,
        ),
        "alert": Variable(("topic", "time"), "whether an alert starts here", required=True),
        "threshold": Variable(("time",), "the alert threshold of the model that scored the bucket"),
    },
)

_ROW, _NEIGHBOR = ("alert",), ("alert", "neighbor")

ALERTS = Kind(
    "alerts",
    "trends scan",
    {
        "id": Variable(_ROW, "depends on the topic and time alone, so it is the same in every run"),
        "story": Variable(_ROW, "the id of its story"),
        "topic": Variable(_ROW, "name of the topic"),
        "time": Variable(_ROW, "start of the bucket at whose end the alert is known, in UTC"),
        "score": Variable(_ROW, "the score there"),
        "posts": Variable(_ROW, "the topic's posts in the last horizon"),
        "authors": Variable(
            _ROW, "their authors, of whom one who returns after 24 buckets counts again; NaN if unknown"
        ),
        "usual": Variable(_ROW, "the posts that it usually has in a horizon"),
        "forecast": Variable(_ROW, "median forecast of its posts in the horizon after this bucket"),
        "forecast_low": Variable(_ROW, "one such alert in ten is followed by fewer"),
        "forecast_high": Variable(_ROW, "one such alert in ten is followed by more"),
        "probability": Variable(_ROW, "chance that a trend begins within the horizon, or has just begun"),
        "time_to_onset": Variable(_ROW, "median wait from the bucket's end, if it trends; 0 if under way"),
        "time_to_onset_low": Variable(_ROW, "one such trend in ten begins sooner"),
        "time_to_onset_high": Variable(_ROW, "one such trend in ten begins later"),
        "novelty": Variable(_ROW, "0 to 1; over 0.5 it is further from the library than 95% of past trends"),
        "neighbor_reference": Variable(
            _NEIGHBOR, "index in the model of one of the nearest past trends; -1 if there are too few"
        ),
        "neighbor_topic": Variable(_NEIGHBOR, "its topic"),
        "neighbor_onset": Variable(_NEIGHBOR, "its onset, in UTC"),
        "neighbor_shift": Variable(_NEIGHBOR, "its step that lines up with the first of the alert's window"),
        "neighbor_share": Variable(_NEIGHBOR, "its share of all votes"),
    },
)
"""The group `alerts` of a scores store."""

_FIGURE, _CURVE = ("detector", "bound"), ("detector", "rate")

BACKTEST = Kind(
    "backtest",
    "trends backtest",
    {
        "detector": Variable(("detector",), "the model, a peer or a simple rule", required=True),
        "bound": Variable(("bound",), "the figure itself, or an end of its 95% interval"),
        "tpr": Variable(_FIGURE, "share of trends with an alert by their onset", required=True),
        "late": Variable(_FIGURE, "share of trends whose first alert came after their onset"),
        "share_early": Variable(_FIGURE, "of the trends with an alert, the share that had it by their onset"),
        "mean_lead": Variable(_FIGURE, "seconds from first alert to onset; a miss or a late alert counts 0"),
        "fpr": Variable(_FIGURE, "share of the stretches with no trend that hold an alert"),
        "false_alarms": Variable(_FIGURE, "false alerts per topic and day"),
        "false_alerts_per_day": Variable(_FIGURE, "false alerts a day, over all topics"),
        "precision": Variable(_FIGURE, "share of alerts that are near an onset, early or late"),
        "event_topic": Variable(("event",), "topic of a held-out trend"),
        "event_onset": Variable(("event",), "its onset, in UTC"),
        "lead": Variable(("detector", "event"), "seconds from its first alert to its onset; NaN if missed"),
        "matched_lead": Variable(
            ("detector", "event"), "lead, with each threshold set in hindsight to the rate asked for"
        ),
        "rate": Variable(("rate",), "false alerts per topic and day that a threshold is set to in hindsight"),
        "curve_fpr": Variable(_CURVE, "fpr at that rate"),
        "curve_tpr": Variable(_CURVE, "tpr at that rate, with the settings chosen on validation data"),
        "curve_lead": Variable(_CURVE, "mean_lead at that rate, likewise"),
        "envelope_tpr": Variable(_CURVE, "the best tpr at that rate of any setting in the sweep"),
        "envelope_lead": Variable(_CURVE, "the best mean_lead at that rate of any setting in the sweep"),
    },
)

SHAPES = Kind(
    "trend shapes",
    "trends shapes",
    {
        "cluster": Variable(("cluster",), "number of the shape, from the commonest", required=True),
        "from_onset": Variable(("cluster", "step"), "time from the onset of the most typical member"),
        "shape": Variable(("cluster", "step"), "median of the aligned members; a peak is 1", required=True),
        "shape_low": Variable(("cluster", "step"), "their lower quartile"),
        "shape_high": Variable(("cluster", "step"), "their upper quartile"),
        "members": Variable(("cluster",), "past trends with this shape"),
        "typical_topic": Variable(("cluster",), "topic of the member nearest to all the others"),
        "reference": Variable(("reference",), "index of a past trend in the model"),
        "topic": Variable(("reference",), "its topic"),
        "onset": Variable(("reference",), "its onset, in UTC"),
        "membership": Variable(("reference",), "its cluster"),
    },
)

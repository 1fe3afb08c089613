"""The datasets of the series job."""

from math import nan

from firstsight.storage.schemas import Kind, Variable

DISTANCES = Kind(
    "distances",
    "series distances",
    {
        "query": Variable(("query",), "id of the query, or its row counted from 0"),
        "reference": Variable(("reference",), "id of the reference, or its row counted from 0"),
        "distance": Variable(
            ("query", "reference"),
            "least squared distance from the query to a window of the reference; inf if it has no whole one",
            nan,
            required=True,
        ),
    },
)

_ROW, _CLASS, _NEIGHBOR = ("series",), ("series", "class"), ("series", "neighbor")

SERIES_LABELS = Kind(
    "series labels",
    "series classify",
    {
        "series": Variable(_ROW, "id of the series, or its row counted from 0"),
        "class": Variable(("class",), "a label of the training series"),
        "label": Variable(_ROW, "the class with the highest probability", required=True),
        "confidence": Variable(_ROW, "that probability", nan),
        "true_label": Variable(_ROW, "the label that the series came with; empty if it had none"),
        "vote": Variable(
            _CLASS, "log of the class's vote, before theta; the nearest rule gives 0 or -inf", nan
        ),
        "probability": Variable(_CLASS, "the class's share of the votes, after theta", nan),
        "neighbor_reference": Variable(_NEIGHBOR, "id or row of a nearest training series, nearest first"),
        "neighbor_label": Variable(_NEIGHBOR, "its label"),
        "neighbor_distance": Variable(_NEIGHBOR, "its least squared distance", nan),
        "neighbor_shift": Variable(_NEIGHBOR, "its step that lines up with the first of the series"),
    },
)

SIMULATION = Kind(
    "simulated series",
    "series.LatentSources.sample",
    {
        "value": Variable(("series", "time"), "a source, advanced by the shift, plus noise"),
        "label": Variable(_ROW, "the label of the source: -1 or 1"),
        "source": Variable(_ROW, "which source it is"),
        "shift": Variable(_ROW, "steps by which it is advanced"),
    },
)

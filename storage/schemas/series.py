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

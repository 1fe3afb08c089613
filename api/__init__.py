"""Recognise things at first sight, by comparing them with labelled examples."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight import images as images
    from firstsight import trends as trends
    from firstsight.arrays import nearest_neighbors as nearest_neighbors
    from firstsight.arrays import scan_votes as scan_votes
    from firstsight.arrays import shifted_distances as shifted_distances
    from firstsight.arrays import shifted_votes as shifted_votes
    from firstsight.storage.errors import InputError as InputError

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "images": "images",
        "trends": "trends",
        "demo": "flows.demo",
        "describe": "pipelines.show",
        "show": "pipelines.show",
        "InputError": "storage.errors",
        "series": "series",
        "nearest_neighbors": "arrays",
        "scan_votes": "arrays",
        "shifted_distances": "arrays",
        "shifted_votes": "arrays",
        "LocalOutlierProbability": "estimators.outliers",
        "ShiftVotingClassifier": "estimators.shift_voting",
        "ZeroShotClassifier": "estimators.zero_shot",
    },
)

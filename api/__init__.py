"""Recognise things at first sight, by comparing them with labelled examples."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight import images as images
    from firstsight import trends as trends
    from firstsight.storage.errors import InputError as InputError

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "images": "images",
        "trends": "trends",
        "InputError": "storage.errors",
        "nearest_neighbors": "neighbors",
        "LocalOutlierProbability": "estimators.outliers",
        "ZeroShotClassifier": "estimators.zero_shot",
    },
)

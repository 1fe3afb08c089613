"""Recognise things at first sight, by comparing them with labelled examples."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight import images as images
    from firstsight import series as series
    from firstsight import trends as trends
    from firstsight.arrays import nearest_neighbors as nearest_neighbors
    from firstsight.arrays import scan_votes as scan_votes
    from firstsight.arrays import shifted_distances as shifted_distances
    from firstsight.arrays import shifted_votes as shifted_votes
    from firstsight.estimators.outliers import LocalOutlierProbability as LocalOutlierProbability
    from firstsight.estimators.shift_voting import ShiftVotingClassifier as ShiftVotingClassifier
    from firstsight.estimators.zero_shot import ZeroShotClassifier as ZeroShotClassifier
    from firstsight.flows.demo import demo as demo
    from firstsight.pipelines.show import describe as describe
    from firstsight.pipelines.show import show as show
    from firstsight.storage.errors import InputError as InputError
    from firstsight.version import __version__ as __version__
else:
    __getattr__, __dir__ = lazy_names(__name__)

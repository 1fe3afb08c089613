"""Classify whole series, and compare them with one another."""

from typing import TYPE_CHECKING

from firstsight.lazy import lazy_names

if TYPE_CHECKING:
    from firstsight.flows.series import run as run
    from firstsight.pipelines.series.classify import classify as classify
    from firstsight.pipelines.series.classify import classify_summary as classify_summary
    from firstsight.pipelines.series.distances import distances as distances
    from firstsight.pipelines.series.guarantees import gap as gap
    from firstsight.pipelines.series.guarantees import nearest_bound as nearest_bound
    from firstsight.pipelines.series.guarantees import observation_length as observation_length
    from firstsight.pipelines.series.guarantees import required_gap as required_gap
    from firstsight.pipelines.series.guarantees import training_size as training_size
    from firstsight.pipelines.series.guarantees import voting_bound as voting_bound
    from firstsight.pipelines.series.latent import LatentSources as LatentSources
else:
    __getattr__, __dir__ = lazy_names(__name__)

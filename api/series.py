"""Classify whole series, and compare them with one another."""

from firstsight.lazy import lazy_names

__getattr__, __dir__ = lazy_names(
    __name__,
    {
        "classify": "pipelines.series.classify",
        "distances": "pipelines.series.distances",
        "classify_summary": "pipelines.series.classify",
        "run": "flows.series",
        "LatentSources": "pipelines.series.latent",
        **dict.fromkeys(
            ["gap", "voting_bound", "nearest_bound", "training_size", "required_gap", "observation_length"],
            "pipelines.series.guarantees",
        ),
    },
)

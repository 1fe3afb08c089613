"""`trends ingest`, with a file for each stage: `dumps`, `tallies`, `rows` and `blocks`."""

from firstsight.pipelines.trends.ingest.step import ingest

__all__ = ["ingest"]

"""The options of `trends ingest`."""

from firstsight.pipelines.settings import Settings


class IngestSettings(Settings):
    """How dumps become counts."""

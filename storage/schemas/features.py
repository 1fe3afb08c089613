"""The dataset that `images ingest` makes."""

from firstsight.storage.schemas.images import FEATURES

__all__ = ["FEATURES"]

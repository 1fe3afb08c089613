"""The options of `images ingest`."""

from typing import Any, Literal

from pydantic import Field

from firstsight.pipelines.settings import Names, Settings
from firstsight.storage.errors import InputError


class EncoderSettings(Settings):
    """What turns pictures into features."""

    encoder: str = Field(
        "facebook/dinov2-small",
        min_length=1,
        description="For pictures: a vision model on Hugging Face, or a folder that holds one.",
    )
    size: int | None = Field(
        None,
        ge=32,
        le=1024,
        description="For pictures: the side in pixels to encode them at. Default: the model's own.",
    )


class IngestSettings(EncoderSettings):
    """How pictures or dumps become features."""

    folders: Literal["top", "parent", "none"] | None = Field(
        None,
        description="For pictures: which folder below the source names the class. "
        "Default: top, or none with --labels.",
    )
    labels: str | None = Field(
        None, description="A file of labels: a table of id and label, or one label per image, in order."
    )
    ids: str | None = Field(None, description="A file with one id per image, in order.")
    feature_column: str | None = Field(
        None, description="The column or array of features; a pattern such as 'f*' for a column each."
    )
    id_column: str | None = Field(None, description="The column or array of ids.")
    label_column: str | None = Field(None, description="The column or array of labels.")
    split: Names = Field(
        (), description="With --labels att_splits.mat: the splits to take, such as trainval. Default: all."
    )

    def for_dumps(self) -> dict[str, Any]:
        """The settings that a store of dumps records."""
        recorded = self.recorded()
        return {name: recorded[name] for name in ("feature_column", "id_column", "label_column", "split")}

    def for_pictures(self) -> dict[str, Any]:
        """The settings that a store of pictures records. Its attribute `encoder` guards the rest."""
        for name in ("ids", "feature_column", "split"):
            if getattr(self, name):
                raise InputError(
                    f"--{name.replace('_', '-')} is for dumps of features, not pictures: leave it out"
                )
        return {"source": "pictures"}

"""The options of `images ingest`."""

from pydantic import Field

from firstsight.pipelines.settings import Names, Settings


class IngestSettings(Settings):
    """How dumps become features."""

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

"""The options of the images steps."""

from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from firstsight.pipelines.runtime.settings import IngestSettings, Names, Settings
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


class ImageIngestSettings(EncoderSettings, IngestSettings):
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
    group_column: str | None = Field(
        None,
        description="The column or array, in the dumps or in --labels, that says which images belong "
        "together, such as a burst or a camera.",
    )
    split: Names = Field(
        (), description="With --labels att_splits.mat: the splits to take, such as trainval. Default: all."
    )

    def for_dumps(self) -> dict[str, Any]:
        """The settings that a store of dumps records."""
        recorded = self.recorded()
        names = ["feature_column", "id_column", "label_column", "split"]
        return {name: recorded[name] for name in names + ["group_column"] * bool(self.group_column)}

    def for_pictures(self) -> dict[str, Any]:
        """The settings that a store of pictures records. Its attribute `encoder` guards the rest."""
        for name in ("ids", "feature_column", "split"):
            if getattr(self, name):
                raise InputError(
                    f"--{name.replace('_', '-')} is for dumps of features, not pictures: leave it out"
                )
        return {"source": "pictures"}


DEFAULT_TEXT_ENCODER = "sentence-transformers/all-mpnet-base-v2"
# The defaults of `keep_seen` for the paper's method. Both are judgements.
KEEP_WITH_NAMES, KEEP_WITHOUT_NAMES = 0.7, 0.95

_PAPER_ONLY = ("layers", "gate", "decision")
_DESCRIPTIONS = "A table of class and description, for the sentence encoder to embed in place of names."

NovelShare = float | Literal["auto"]
Descriptions = str | dict[str, str] | None


def _int_if_digits(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


def _check_share(value: Any) -> Any:
    """One message for a wrong value, where the union would give one for each of its types."""
    if str(value).strip().lower() == "auto":
        return "auto"
    with suppress(TypeError, ValueError):
        if 0 <= float(value) <= 1:
            return float(value)
    raise ValueError("give a share from 0 to 1, such as 0.01, or auto")


class ReviewedSettings(Settings):
    """Where a step finds the verdicts of `images label`. They are input, so a store does not record this."""

    reviews: str | None = Field(
        None, description="The verdicts from `images label`, or none. Default: reviews.zarr beside the model."
    )

    def recorded(self) -> dict[str, Any]:
        return {name: value for name, value in super().recorded().items() if name != "reviews"}


class ImageFitSettings(ReviewedSettings):
    """How a model is learned from features."""

    unseen: Names = Field((), description="Classes to recognise by name alone. Their images are left out.")
    method: Literal["auto", "paper"] = Field(
        "auto", description="Prototypes tuned on held-out classes, or the method of Socher et al."
    )
    keep_seen: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Share of seen images that stay seen, whatever the batch. "
        "Default: `predict` chooses for each batch; with --method paper 0.95, or 0.7 with --unseen.",
    )
    keep_named: float = Field(
        0.98,
        gt=0,
        le=1,
        description="Share of rightly named images that keep their name. Those that fit worse are unknown.",
    )
    text_encoder: str = Field(
        DEFAULT_TEXT_ENCODER,
        description="Without --words: the sentence encoder for class names, by name or folder, or none.",
    )
    descriptions: Descriptions = Field(None, description=_DESCRIPTIONS)
    sample: int = Field(50_000, ge=10, description="Most images to fit on, shared evenly among the classes.")
    layers: Annotated[Literal[1, 2], BeforeValidator(_int_if_digits)] = Field(
        2, description="With --method paper: layers of the mapping."
    )
    gate: Literal["gaussian", "loop"] = Field(
        "gaussian", description="With --method paper: the novelty gate."
    )
    decision: Literal["gate", "bayes"] = Field(
        "gate", description="With --method paper: the gate decides alone, or with both classifiers."
    )

    @model_validator(mode="after")
    def _paper_options_need_the_paper(self) -> Self:
        for name in _PAPER_ONLY:
            if self.method != "paper" and getattr(self, name) != ImageFitSettings.model_fields[name].default:
                raise ValueError(f"--{name} applies only to --method paper")
        return self


class FitCommandSettings(ImageFitSettings):
    """The options of `fit` on its own. In a flow that also ingests, `labels` belongs to that step."""

    labels: str | None = Field(None, description="A table of id and label that corrects the stored labels.")


class PredictSettings(ReviewedSettings):
    """How features are labelled."""

    novel_share: Annotated[NovelShare, BeforeValidator(_check_share)] = Field(
        "auto", description="The share of novel images, such as 0.01, or auto to estimate it for each batch."
    )
    refine: bool = Field(False, description="First adapt the unseen classes to these images, as one batch.")


class DiscoverSettings(ReviewedSettings):
    """How groups of unexplained images are reported."""

    top: int = Field(20, ge=1, le=200, description="Most groups to report.")
    vocabulary: str | None = Field(
        None,
        description="A file of words to describe groups with, one a line. "
        "Default: the first 20,000 of the word vectors, or everyday nouns for a sentence encoder.",
    )


class ExtendSettings(Settings):
    """What is added to a model."""

    unseen: Names = Field((), description="Classes to add by name alone.")
    descriptions: Descriptions = Field(None, description=_DESCRIPTIONS)
    name: Names = Field(
        (), description="Names for the groups of --clusters, by number or id: 1=otter,3=tractor."
    )


class EvaluateSettings(Settings):
    """How predictions are judged."""


class SearchSettings(Settings):
    """What a search looks for, if not a word, and how many images it gives."""

    like: str | None = Field(
        None, min_length=1, description="In place of a word: the id of a stored image, or a picture file."
    )
    top: int = Field(20, ge=1, le=100_000, description="How many images to list.")


class LabelSettings(Settings):
    """What follows a curator's verdicts."""

    refit: bool = Field(True, description="Fit again now, and update the predictions, groups and report.")


class ExportSettings(Settings):
    """How results are handed on."""

    format: Literal["parquet", "csv", "folders"] | None = Field(
        None, description="A table, or the pictures in a folder for each label. Default: by the end of --out."
    )


class LabellingSettings(DiscoverSettings, PredictSettings):
    """What a flow does with new images."""

    discover: bool = Field(True, description="Look for groups that the model's classes do not explain.")


class ImageRunSettings(LabellingSettings, ImageFitSettings, ImageIngestSettings):
    """The options of the whole flow. One that has a `new_` twin describes only the training images."""

    new_labels: str | None = Field(None, description="As --labels, for the new images.")
    new_folders: Literal["top", "parent", "none"] | None = Field(
        None, description="As --folders, for the new images."
    )
    new_ids: str | None = Field(None, description="As --ids, for the new images.")
    new_split: Names = Field((), description="As --split, for the new images.")
    new_label_column: str | None = Field(None, description="As --label-column, for the new images.")
    new_group_column: str | None = Field(None, description="As --group-column, for the new images.")

    def for_new_images(self) -> dict[str, Any]:
        """The options of `ingest` for the new images."""
        twins = {name.removeprefix("new_"): value for name, value in self if name.startswith("new_")}
        return self.given(ImageIngestSettings) | twins

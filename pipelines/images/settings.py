"""The options of the images steps."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from firstsight.pipelines.settings import Names, Settings

_PAPER_ONLY = ("layers", "gate", "decision")


def _int_if_digits(value: Any) -> Any:
    return int(value) if isinstance(value, str) and value.isdecimal() else value


class FitSettings(Settings):
    """How a model is learned from features."""

    unseen: Names = Field((), description="Classes to recognise by name alone. Their images are left out.")
    method: Literal["auto", "paper"] = Field(
        "auto", description="Prototypes tuned on held-out classes, or the method of Socher et al."
    )
    keep_seen: float | None = Field(
        None,
        gt=0,
        lt=1,
        description="Share of seen images that stay seen. Default: 0.95 with no --unseen, "
        "else what balances seen and unseen accuracy.",
    )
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
            if self.method != "paper" and getattr(self, name) != FitSettings.model_fields[name].default:
                raise ValueError(f"--{name} applies only to --method paper")
        return self


class PredictSettings(Settings):
    """How features are labelled."""


class EvaluateSettings(Settings):
    """How predictions are judged."""

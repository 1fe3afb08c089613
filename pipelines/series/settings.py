"""The options of the series steps."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator, model_validator

from firstsight.pipelines.runtime.settings import Settings


def _one_message(value: Any, check: ValidatorFunctionWrapHandler) -> Any:
    """Report a bad number-or-auto once, where pydantic would report each member of the union."""
    try:
        return check(value)
    except ValidationError as error:
        raise ValueError(f"{error.errors()[0]['msg']}, or auto") from None


class DistancesSettings(Settings):
    """How series are read."""

    first_column: Literal["label", "value"] | None = Field(
        None, description="What starts each row of a table with no header. Default: as the file settles it."
    )


class VoterSettings(Settings):
    """How labelled series vote on a new one."""

    max_shift: Annotated[Annotated[int, Field(ge=0)] | Literal["auto"], WrapValidator(_one_message)] = Field(
        "auto", description="Steps that a reference may slide either way (Δmax)."
    )
    gamma: Annotated[Annotated[float, Field(ge=0)] | Literal["auto"], WrapValidator(_one_message)] = Field(
        "auto", description="How fast a vote fades with distance (γ)."
    )
    rule: Literal["vote", "nearest"] = Field("vote", description="All references vote, or only the nearest.")
    theta: float = Field(
        1.0, gt=0, description="With two classes: the later one wins above this ratio of votes (θ)."
    )
    window: int | None = Field(None, ge=1, description="Decide from this many first steps (T). Default: all.")
    views: Literal["auto", "raw"] = Field(
        "auto",
        description="raw: the paper's plain vote. auto: the spectrum and slopes vote too, unless the rule is "
        "nearest or max_shift or gamma is given.",
    )

    @model_validator(mode="after")
    def _theta_needs_votes(self) -> Self:
        if self.rule == "nearest" and self.theta != 1:
            raise ValueError("theta is a ratio of votes, and the rule is nearest: leave one of them out")
        return self

    def recorded(self) -> dict[str, Any]:
        """A store of format version 1 records no `views`, and goes on updating under the default."""
        recorded = super().recorded()
        return {name: value for name, value in recorded.items() if (name, value) != ("views", "auto")}


class ClassifySettings(DistancesSettings, VoterSettings):
    """How files of series are classified."""

    labels: str | None = Field(
        None, description="The training labels, if in a file of their own: one per series, or id and label."
    )
    neighbors: int = Field(3, ge=1, le=100, description="Nearest references to record for each series.")

"""What the options of every step share. Each option is declared once, as a field of a `Settings`."""

import difflib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import SECRET_URL, refuse_secret

_UNITS = {
    "w": (604_800, "w|weeks?"),
    "d": (86_400, "d|days?"),
    "h": (3_600, "h|hrs?|hours?"),
    "min": (60, "m|mins?|minutes?"),
    "s": (1, "s|secs?|seconds?"),
}
_MAX_SECONDS = 1e12  # longer than any history, and short enough for a timedelta


def parse_duration(value: Any) -> timedelta:
    """A positive, whole number of seconds, from a timedelta or text such as ``2min`` or ``1.5 hours``."""
    if isinstance(value, str):
        for seconds, spelling in _UNITS.values():
            # A capital M is left out: it means months to some and minutes to others.
            if match := re.fullmatch(rf"(\d{{1,9}}\.?\d*) *(?!M$)(?i:{spelling})", value.strip()):
                value = timedelta(seconds=min(float(match[1]) * seconds, _MAX_SECONDS))
                break
    if not isinstance(value, timedelta) or value.total_seconds() < 1 or value.microseconds:
        raise ValueError("give whole seconds or more, with a unit, such as 30s, 2min, 1h, 1d or 1w")
    return value


def spell_seconds(seconds: float) -> str:
    """A duration rounded for reading, in the largest unit of which it has at least two.

    >>> spell_seconds(2880), spell_seconds(31_000)
    ('48 min', '8.6 h')
    """
    for unit, size, digits in (("d", 86_400, 1), ("h", 3_600, 1), ("min", 60, 0)):
        if seconds >= 2 * size:
            return f"{seconds / size:.{digits}f} {unit}"
    return f"{seconds:.0f} s"


def format_duration(duration: timedelta) -> str:
    """An exact duration, in the largest unit that gives a whole number.

    >>> format_duration(timedelta(minutes=90))
    '90min'
    """
    total = int(duration.total_seconds())
    return next(f"{total // size}{unit}" for unit, (size, _) in _UNITS.items() if total % size == 0)


def _split(value: Any) -> Any:
    return [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    PlainSerializer(format_duration),
    WithJsonSchema({"type": "string"}),
]
_TEXT_OR_LIST = {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}
Names = Annotated[tuple[str, ...], BeforeValidator(_split), WithJsonSchema(_TEXT_OR_LIST)]
"""A list of names, which may be given as one text with commas."""

# In a deployment's schema, this makes the Prefect server refuse a run before it stores the parameter.
_NO_SECRET: dict[str, Any] = {"not": {"type": "string", "pattern": SECRET_URL}}
Url = Annotated[str, Field(json_schema_extra=_NO_SECRET)]
"""A path or URL, as a flow's parameter."""


def parse_moment(value: Any) -> datetime | timedelta:
    """A time in naive UTC, or how long before the end of the data."""
    with suppress(ValueError):
        return parse_duration(value)
    try:
        moment = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else str(value))
    except ValueError:
        raise ValueError("give a time such as 2024-05-01T12:00, or a duration such as 7d") from None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


def _format_moment(value: Any) -> str:
    moment = parse_moment(value)
    return format_duration(moment) if isinstance(moment, timedelta) else moment.isoformat()


Moment = Annotated[str, BeforeValidator(_format_moment)]
"""A UTC time, or a duration before the end of the data, as text that `parse_moment` reads."""


def _keep_secrets_out(schema: dict[str, Any]) -> None:
    """The server lets an unknown setting through, so that the run can name the nearest known one.

    A web address under an unknown name is refused, since it may be a webhook's.
    """
    for option in schema["properties"].values():
        option.update(_NO_SECRET)
    schema["additionalProperties"] = {"not": {"type": "string", "pattern": f"^https?://|{SECRET_URL}"}}


class Settings(BaseModel):
    """The options of a step, starting with those that say how it runs and do not affect its result."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        hide_input_in_errors=True,
        json_schema_extra=_keep_secrets_out,
    )

    overwrite: bool = Field(False, description="Replace an output that was made with other settings.")
    scheduler: str | None = Field(None, description="Address of a Dask cluster to run on.")
    workers: int | None = Field(None, ge=1, description="Cores to use on this machine. Default: all.")

    @model_validator(mode="before")
    @classmethod
    def _plain_text(cls, options: Any) -> Any:
        """Options get their fields' names, paths become text, and no text may hold a secret."""
        if not isinstance(options, Mapping):
            return options
        options = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value
            for name, value in cls._by_field(options).items()
        }
        for value in options.values():
            if isinstance(value, str):
                refuse_secret(value)
        return options

    @classmethod
    def _by_field(cls, options: Mapping[Any, Any]) -> dict[str, Any]:
        """The options by their fields. Some may be spelled as flags: ``--min-count``, ``no-report``."""
        found: dict[str, Any] = {}
        for key, value in options.items():
            name = str(key).lstrip("-").replace("-", "_")
            switch = cls.model_fields.get(name.removeprefix("no_"))
            if name not in cls.model_fields and switch and switch.default is True and isinstance(value, bool):
                name, value = name.removeprefix("no_"), not value
            if name not in cls.model_fields:
                nearest = difflib.get_close_matches(name.lower(), cls.model_fields, n=1, cutoff=0)[0]
                raise ValueError(f'"{key}" is not an option of this step. The nearest is "{nearest}"')
            if name in found:
                raise ValueError(f'"{name}" is given twice, in two spellings')
            found[name] = value
        return found

    @classmethod
    def parse(cls, options: Mapping[str, Any]) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            raise InputError("; ".join(map(_explain, error.errors()))) from None

    def recorded(self) -> dict[str, Any]:
        """The options that decide the result, as JSON values."""
        return self.model_dump(mode="json", exclude=set(Settings.model_fields))

    def given(self, step: type["Settings"]) -> dict[str, Any]:
        """The options that the user set, of those that `step` takes."""
        return {name: getattr(self, name) for name in self.model_fields_set & step.model_fields.keys()}


class IngestSettings(Settings):
    """The options that say how any ingest treats its files. A store does not record them."""

    keep_going: bool = Field(
        False, description="Leave out a bad file, or its bad rows, say so, and take in the rest."
    )
    rebuild: bool = Field(
        False, description="Apply changed settings to all that the store holds, in place of refusing them."
    )
    allow_loss: bool = Field(
        False, description="Let --overwrite, --rebuild or a shorter --keep erase data whose files are gone."
    )

    def recorded(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=set(IngestSettings.model_fields))


def _explain(problem: Mapping[str, Any]) -> str:
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        return str(message)
    option = "--" + str(problem["loc"][0]).replace("_", "-")
    return f"{option} {problem['input']}: {message[0].lower()}{message[1:]}"

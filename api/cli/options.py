"""Command-line options, made from the settings that a step declares."""

import functools
import inspect
import io
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from datetime import timedelta
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from firstsight.pipelines.runtime.settings import Settings, format_duration

Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Files, folders, globs or URLs.")]
Store = Annotated[str, typer.Option(metavar="STORE", help="The Zarr store to write.")]
Folder = Annotated[str, typer.Option(metavar="DIR", help="The folder to write.")]

_METAVARS = {int: "N", float: "NUMBER", timedelta: "DURATION", tuple: "A,B"}
# What an option of free text takes, by the last word of its name.
_TEXTS = {
    **dict.fromkeys(["file", "labels", "ids", "watchlist", "aside"], "FILE"),
    **dict.fromkeys(["verdicts", "descriptions", "vocabulary"], "FILE"),
    **dict.fromkeys(["since", "until"], "TIME"),
    **dict.fromkeys(["column", "encoder", "webhook"], "NAME"),
    "scheduler": "ADDRESS",
    "timezone": "ZONE",
}


def with_options(
    settings: type[Settings], cluster: bool = True
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command an option for each field. Those that the user set arrive as its ``**options``.

    While it runs, a terminal shows for how long, above the bars of its tasks.
    A command that computes and writes nothing has no use for the `cluster` options that all steps share.
    """
    names = [name for name in settings.model_fields if name not in Settings.model_fields]
    names += Settings.model_fields if cluster else []

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def call(**values: Any) -> None:
            from firstsight.pipelines.runtime.progress import progress

            given = {k: v for k, v in values.items() if v is not None or k not in settings.model_fields}
            # Results are printed once the bar has gone, since both may go to one terminal.
            with progress(f"Running {command.__name__}"), redirect_stdout(io.StringIO()) as results:
                command(**given)
            sys.stdout.write(results.getvalue())

        declared = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        added = [_option(name, settings.model_fields[name]) for name in names]
        call.__signature__ = inspect.Signature(declared + added)  # type: ignore[attr-defined]
        call.__annotations__ = {parameter.name: parameter.annotation for parameter in declared + added}
        return call

    return decorate


def _option(name: str, field: FieldInfo) -> inspect.Parameter:
    """Values stay text here: the settings parse and check them, as they do for Python callers."""
    flag, default = "--" + name.replace("_", "-"), field.default
    if field.annotation is bool:
        flags = f"{flag}/--no-{flag[2:]}" if default else flag
        annotation: Any = Annotated[
            bool | None, typer.Option(flags, help=field.description, show_default=False)
        ]
    else:
        shown = format_duration(default) if isinstance(default, timedelta) else default
        text = field.description if default in (None, ()) else f"{field.description} Default: {shown}."
        metavar = _metavar(field.annotation) or _TEXTS.get(name.rpartition("_")[2], "TEXT")
        option = typer.Option(flag, help=text, metavar=metavar, show_default=False)
        annotation = Annotated[str | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _metavar(annotation: Any) -> str | None:
    if get_origin(annotation) is Literal:
        return "|".join(map(str, get_args(annotation)))
    if known := _METAVARS.get(get_origin(annotation) or annotation):
        return known
    return _metavar(get_args(annotation)[0]) if get_args(annotation) else None

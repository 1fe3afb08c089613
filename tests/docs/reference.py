"""Writes docs/reference.md from the public names, the commands and the schemas: run this file."""

import inspect
import json
import pkgutil
import sys
from datetime import timedelta
from importlib import import_module
from pathlib import Path

import firstsight
from firstsight.pipelines.production import settings as production
from firstsight.pipelines.runtime.settings import Settings, format_duration
from firstsight.storage import schemas

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.command_tree import commands

PAGE = Path(__file__).parents[2] / "docs/reference.md"

_OPENING = """# Reference

[Datasets](#datasets), [Python](#python), [commands](#commands) and [deployments](#deployments).
This page is made from the code, by `uv run python tests/docs/reference.py`.
"""
_DATASETS = f"""## Datasets

`xarray.open_zarr(path)` opens each store, without firstsight. The attributes `kind`, `format_version`
(now {schemas.FORMAT_VERSION}) and `settings` say what it is and how it was made.
`settings` is [JSON text](architecture.md#plain-xarray).
A dataset has only the variables that apply to it.
Alerts and stories are groups of a scores store: pass `group="alerts"` or `group="stories"`.
"""
_PYTHON = """## Python

A step takes datasets or paths and returns a dataset, which it also writes if given `out`.
Its `**options` are those of [its command](#commands), with underscores: `false_alarms=0.1`.
`help()` has more on each name.
"""
_DEPLOYMENTS = """## Deployments

A [deployment](deployment.md)'s `settings` are the options of the commands whose work it does. The scheduled
deployments also have these settings, or another default for them.
"""
_SCHEDULED = {
    "trends-refit": production.RefitSettings,
    "trends-update": production.UpdateSettings,
    "images-predict": production.ImagePredictSettings,
}


def page():
    parts = [_OPENING, _DATASETS, *_datasets(), _PYTHON, *_names(), *_commands()]
    return "\n".join([*parts, _DEPLOYMENTS, _deployments()])


def _table(header, rows):
    lines = [
        " | ".join(" ".join(cell.replace("|", "\\|").split()) for cell in row) for row in (header, *rows)
    ]
    first, *rest = (f"| {line} |\n" for line in lines)
    return "".join([first, "|---" * len(header) + "|\n", *rest])


def _datasets():
    modules = [import_module(f"{schemas.__name__}.{m.name}") for m in pkgutil.iter_modules(schemas.__path__)]
    kinds = {k.name: k for m in modules for k in vars(m).values() if isinstance(k, schemas.Kind)}
    order = list(commands())
    place = {name: order.index(k.command) if k.command in order else len(order) for name, k in kinds.items()}
    for name in sorted(kinds, key=place.get):
        variables = kinds[name].variables.items()
        rows = [(f"`{key}`", ", ".join(spec.dims), spec.description) for key, spec in variables]
        yield f"### {name.capitalize()}\n\nFrom `{kinds[name].command}`.\n"
        yield _table(["Variable", "Dimensions", "Meaning"], rows)


def _names():
    for module in (firstsight, firstsight.trends, firstsight.images, firstsight.series):
        members = [(name, value) for name, value in inspect.getmembers(module) if callable(value)]
        rows = [row for name, value in members for row in _described(name, value)]
        yield f"### `{module.__name__}`\n"
        yield _table(["Name", "What it does"], rows)


def _described(name, value):
    summary = (inspect.getdoc(value) or "").partition("\n\n")[0]
    if inspect.isclass(value) and issubclass(value, Exception):
        yield f"`{name}`", summary
        return
    parameters = [p for p in inspect.signature(value).parameters.values() if p.name != "self"]
    bare = inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])
    yield f"`{name}{bare}`", summary
    if inspect.isclass(value):
        for method in vars(value):
            found = getattr(value, method, None)
            ours = inspect.isroutine(found) and found.__module__.startswith("firstsight")
            if ours and not method.startswith("_"):
                yield from _described(f".{method}", found)


def _options(command):
    return [parameter for parameter in command.params if parameter.param_type_name == "option"]


def _commands():
    def row(option):
        metavar = f" {option.metavar}" if option.metavar else ""
        return f"`{'/'.join(option.opts + option.secondary_opts)}{metavar}`", option.help

    known = commands()
    shared = [row(option) for option in known["demo"].params if option.name in Settings.model_fields]
    without = [f"`{name}`" for name, one in known.items() if not set(shared) <= set(map(row, _options(one)))]
    yield f"## Commands\n\nEvery command takes these options, except {', '.join(without)}.\n"
    yield _table(["Option", "Meaning"], shared)
    listed = set(shared)
    for name, command in known.items():
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        options = _options(command)
        usage = " ".join(
            ["firstsight", name, *arguments, *(row(p)[0].strip("`") for p in options if p.required)]
        )
        yield f"### {name}\n\n`{usage}`\n\n{command.help}\n"
        rows = [row(option) for option in options if not option.required and row(option) not in shared]
        if new := [entry for entry in rows if entry not in listed]:
            yield _table(["Option", "Meaning"], new)
        if again := [entry[0].split()[0].strip("`") for entry in rows if entry in listed]:
            yield f"As above: {', '.join(f'`{flag}`' for flag in again)}.\n"
        listed |= set(rows)


def _deployments():
    users = {}
    for deployment, settings in _SCHEDULED.items():
        own = [base for base in settings.__mro__ if base.__module__ == production.__name__]
        for name in (name for base in own for name in inspect.get_annotations(base)):
            field = settings.model_fields[name]
            default = field.default
            shown = format_duration(default) if isinstance(default, timedelta) else json.dumps(default)
            users.setdefault((f"`{name}`", f"{field.description} Default: {shown}."), []).append(deployment)
    rows = [(name, ", ".join(deployments), meaning) for (name, meaning), deployments in users.items()]
    return _table(["Setting", "Deployments", "Meaning"], rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

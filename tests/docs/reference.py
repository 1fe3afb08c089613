"""Writes docs/reference.md from the public names, the commands and the schemas: run this file."""

import inspect
import pkgutil
import sys
from importlib import import_module
from pathlib import Path

import firstsight
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage import schemas

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.command_tree import commands

PAGE = Path(__file__).parents[2] / "docs/reference.md"

_OPENING = """# Reference

[Datasets](#datasets), [Python](#python) and [commands](#commands). This page is made from the code, by
`uv run python tests/docs/reference.py`.
"""
_DATASETS = f"""## Datasets

`xarray.open_zarr(path)` opens each store, without firstsight. The attributes `kind`, `format_version`
(now {schemas.FORMAT_VERSION}) and `settings` say what it is and how it was made.
`settings` is [JSON text](architecture.md#plain-xarray).
A dataset has only the variables that apply to it.
`alerts` is a group of a scores store: pass `group="alerts"`.
"""
_PYTHON = """## Python

A step takes datasets or paths and returns a dataset, which it also writes if given `out`.
Its `**options` are those of [its command](#commands), with underscores: `false_alarms=0.1`.
`help()` has more on each name.
"""


def page():
    return "\n".join([_OPENING, _DATASETS, *_datasets(), _PYTHON, *_names(), *_commands()])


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


def _commands():
    def row(option):
        metavar = f" {option.metavar}" if option.metavar else ""
        return f"`{'/'.join(option.opts + option.secondary_opts)}{metavar}`", option.help

    known = commands()
    shared = [row(option) for option in known["demo"].params if option.name in Settings.model_fields]
    yield "## Commands\n\nEvery command but `show` and `serve` takes these options:\n"
    yield _table(["Option", "Meaning"], shared)
    listed = set(shared)
    for name, command in known.items():
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p.param_type_name == "option"]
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


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")

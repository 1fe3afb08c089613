"""The `firstsight` command. Each name in `COMMANDS` is a module here, whose `app` holds its commands."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import firstsight
from firstsight.process import command_name

COMMANDS = {
    "demo": "Run both jobs on generated data.",
    "trends": "Forecast which topics will trend.",
    "images": "Flag and name images of classes never trained on.",
    "series": "Compare whole series with one another.",
    "show": "Say what a store holds, and list its alerts or labels.",
    "serve": "Serve the Prefect deployments, ready to trigger.",
}


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"firstsight {firstsight.__version__}")
        raise typer.Exit


_VERSION = typer.Option(
    "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
)


def _own_options(
    version: Annotated[bool, _VERSION] = False,
    verbose: Annotated[bool, typer.Option("--verbose", help="Also say which work was done again.")] = False,
) -> None:
    if verbose:
        logging.getLogger("firstsight").setLevel(logging.DEBUG)


class _StderrHandler(logging.Handler):
    """Looks up ``sys.stderr`` for each message, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def application(wanted: str | None) -> typer.Typer:
    """All commands by name. Only the `wanted` one is imported and can run, so that help answers at once."""
    app = typer.Typer(
        help="Recognise trends and unseen images at first sight, by comparing them with labelled examples.",
        epilog="Example: firstsight demo demo/",
        callback=_own_options,
        context_settings={"help_option_names": ["--help", "-h"]},
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name, summary in COMMANDS.items():
        if name != wanted:
            app.command(name, help=summary)(lambda: None)
            continue
        group = import_module(f"firstsight.cli.{name}").app
        first, *others = group.registered_commands
        if others:
            app.add_typer(group, name=name, help=summary, epilog=first.epilog)
        else:
            app.command(name, help=summary, epilog=first.epilog)(first.callback)
    return app


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    app = application(command_name(args))
    log, handler = logging.getLogger("firstsight"), _StderrHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # Prefect puts a handler of its own on the root logger
    try:
        app(args, prog_name="firstsight")
    except Exception as error:
        from firstsight.pipelines.runtime.faults import NOT_BUGS  # too heavy to load for --help

        if not isinstance(error, NOT_BUGS):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True

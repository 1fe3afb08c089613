"""The `firstsight` command."""

import logging
import sys
from collections.abc import Sequence
from importlib import import_module

import typer

_COMMANDS = {
    "demo": "Run both jobs on generated data.",
    "trends": "Forecast which topics will trend.",
    "images": "Flag and name images of classes never trained on.",
    "series": "Compare whole series with one another.",
    "show": "Say what a store holds, and list its alerts or labels.",
    "serve": "Serve the Prefect deployments, ready to trigger.",
}


def main(args: Sequence[str] | None = None) -> None:
    args = list(sys.argv[1:] if args is None else args)
    app = typer.Typer(
        help="Recognise trends and unseen images at first sight, by comparing them with labelled examples.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for name, summary in _COMMANDS.items():
        # Only the command that was asked for is imported, so that help answers at once.
        if args[:1] == [name]:
            import_module(f"firstsight.cli.{name}").register(app, summary)
        else:
            app.command(name, help=summary)(lambda: None)

    log, handler = logging.getLogger("firstsight"), logging.StreamHandler()
    log.setLevel(logging.INFO)
    log.addHandler(handler)
    log.propagate = False  # Prefect puts a handler of its own on the root logger
    try:
        app(args, prog_name="firstsight")
    except Exception as error:
        from firstsight.pipelines.faults import NOT_BUGS  # too heavy to load for --help

        if not isinstance(error, NOT_BUGS):
            raise
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)
        log.propagate = True

"""`firstsight images`."""

import typer

app = typer.Typer(no_args_is_help=True)


def register(root: typer.Typer, summary: str) -> None:
    root.add_typer(app, name="images", help=summary)

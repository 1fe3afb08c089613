"""`firstsight demo`."""

from typing import Annotated, Any

import typer

from firstsight.cli.options import with_options
from firstsight.pipelines.runtime.settings import Settings

app = typer.Typer()


@app.command(epilog="Example: firstsight demo demo/")
@with_options(Settings)
def demo(
    out: Annotated[str, typer.Argument(metavar="OUT", help="The folder to write.")], **options: Any
) -> None:
    from firstsight.flows.demo import demo

    print(demo(out, **options))

"""`firstsight serve`."""

from typing import Annotated

import typer

app = typer.Typer()


@app.command(epilog="Example: firstsight serve --deployments prefect.yaml")
def serve(
    deployments: Annotated[
        str | None, typer.Option(metavar="FILE", help="Your copy of prefect.yaml, with paths and schedules.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=1, max=65535, help="For the local server, if PREFECT_API_URL is not set.")
    ] = 4200,
) -> None:
    from firstsight.flows.server.serving import serve

    serve(deployments, port)

"""`firstsight series`."""

from typing import Annotated, Any

import typer

from firstsight import series
from firstsight.cli.options import with_options
from firstsight.pipelines.series.settings import DistancesSettings

app = typer.Typer(no_args_is_help=True)


def register(root: typer.Typer, summary: str) -> None:
    root.add_typer(app, name="series", help=summary)


@app.command(epilog="Example: firstsight series distances queries.npy references.npy --out distances.zarr")
@with_options(DistancesSettings)
def distances(
    queries: Annotated[str, typer.Argument(metavar="QUERIES", help="Series of one length, a row each.")],
    references: Annotated[str, typer.Argument(metavar="REFERENCES", help="Series at least as long.")],
    out: Annotated[str, typer.Option(metavar="STORE", help="The Zarr store to write.")],
    **options: Any,
) -> None:
    """Write the shifted distance from every query to every reference."""
    series.distances(queries, references, out, **options)

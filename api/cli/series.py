"""`firstsight series`."""

from typing import Annotated, Any

import typer

from firstsight import series
from firstsight.cli.options import Store, with_options
from firstsight.pipelines.series.settings import ClassifySettings, DistancesSettings

app = typer.Typer(no_args_is_help=True)


@app.command(
    epilog="Example: firstsight series classify GunPoint_TRAIN.tsv GunPoint_TEST.tsv --out result.zarr"
)
@with_options(ClassifySettings)
def classify(
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="Labelled series, a row each.")],
    test: Annotated[str, typer.Argument(metavar="TEST", help="The series to label.")],
    out: Store,
    **options: Any,
) -> None:
    """Label series by a vote of labelled ones, and record the nearest of those."""
    print(series.classify_summary(series.classify(train, test, out, **options)))


@app.command(epilog="Example: firstsight series distances queries.npy references.npy --out distances.zarr")
@with_options(DistancesSettings)
def distances(
    queries: Annotated[str, typer.Argument(metavar="QUERIES", help="Series of one length, a row each.")],
    references: Annotated[str, typer.Argument(metavar="REFERENCES", help="Series at least as long.")],
    out: Store,
    **options: Any,
) -> None:
    """Write the shifted distance from every query to every reference."""
    series.distances(queries, references, out, **options)

"""`firstsight images`."""

from typing import Annotated, Any

import typer

from firstsight import images
from firstsight.cli.options import Folder, Sources, Store, with_options
from firstsight.pipelines.images.ingest_settings import IngestSettings
from firstsight.pipelines.images.run_settings import RunSettings
from firstsight.pipelines.images.settings import EvaluateSettings, FitSettings, PredictSettings

app = typer.Typer(no_args_is_help=True)

Features = Annotated[str, typer.Argument(metavar="FEATURES", help="A store from `images ingest`.")]
Words = Annotated[
    str | None, typer.Option(metavar="FILE", help="Word vectors or attributes for the class names.")
]


def register(root: typer.Typer, summary: str) -> None:
    root.add_typer(app, name="images", help=summary)


@app.command(epilog="Example: firstsight images ingest shards/ --labels labels.csv --out features.zarr")
@with_options(IngestSettings)
def ingest(sources: Sources, out: Store, **options: Any) -> None:
    """Read image features into a store."""
    images.ingest(sources, out, **options)


@app.command(
    epilog="Example: firstsight images fit train.zarr --words glove.txt --unseen cat,truck --out model.zarr"
)
@with_options(FitSettings)
def fit(features: Features, out: Store, words: Words = None, **options: Any) -> None:
    """Learn the labelled classes, and how to flag and name others."""
    images.fit(features, words, out, **options)


@app.command(epilog="Example: firstsight images predict new.zarr --model model.zarr --out predictions.zarr")
@with_options(PredictSettings)
def predict(
    features: Features,
    model: Annotated[str, typer.Option(metavar="STORE", help="A store from `images fit`.")],
    out: Store,
    **options: Any,
) -> None:
    """Give every image a novelty and a label."""
    print(images.prediction_summary(images.predict(features, model, out, **options)))


@app.command(epilog="Example: firstsight images evaluate predictions.zarr")
@with_options(EvaluateSettings)
def evaluate(
    predictions: Annotated[str, typer.Argument(metavar="PREDICTIONS", help="A store from `images predict`.")],
    json: Annotated[bool, typer.Option("--json", help="Print JSON, with the seen-unseen curve.")] = False,
    **options: Any,
) -> None:
    """Compare predictions with the true labels."""
    show = images.evaluation_json if json else images.evaluation_table
    print(show(images.evaluate(predictions, **options)))


@app.command(
    epilog="Example: firstsight images run train/ new/ --words glove.txt --unseen cat,truck --out run/"
)
@with_options(RunSettings)
def run(
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="Labelled dumps, or a features store.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The dumps or store to label.")],
    out: Folder,
    words: Words = None,
    **options: Any,
) -> None:
    """Ingest, fit and predict, as a Prefect flow."""
    print(images.prediction_summary(images.run(train, new, words, out, **options)))

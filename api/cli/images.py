"""`firstsight images`."""

import sys
from typing import Annotated, Any, Literal

import typer

from firstsight import images
from firstsight.cli.options import Folder, Sources, Store, with_options
from firstsight.pipelines.images.settings import (
    DiscoverSettings,
    EvaluateSettings,
    ExportSettings,
    ExtendSettings,
    FitCommandSettings,
    ImageIngestSettings,
    ImageRunSettings,
    LabelSettings,
    PredictSettings,
    SearchSettings,
)
from firstsight.pipelines.runtime.settings import Settings

app = typer.Typer(no_args_is_help=True)

Features = Annotated[str, typer.Argument(metavar="FEATURES", help="A store from `images ingest`.")]
Predictions = Annotated[str, typer.Argument(metavar="PREDICTIONS", help="A store from `images predict`.")]
Model = Annotated[str, typer.Option(metavar="STORE", help="A store from `images fit`.")]
MovedWords = Annotated[
    str | None, typer.Option(metavar="FILE", help="The model's word vectors, if they have moved.")
]
MovedFeatures = Annotated[
    str | None, typer.Option(metavar="STORE", help="The features that were labelled, if they have moved.")
]
Words = Annotated[
    str | None,
    typer.Option(
        metavar="FILE", help="Word vectors or attributes for the names, in place of a sentence encoder."
    ),
]


@app.command(epilog="Example: firstsight images ingest pictures/ --out features.zarr")
@with_options(ImageIngestSettings)
def ingest(sources: Sources, out: Store, **options: Any) -> None:
    """Encode folders of pictures, or read dumps of features, into a store."""
    images.ingest(sources, out, **options)


@app.command(epilog="Example: firstsight images fit train.zarr --unseen cat,truck --out model.zarr")
@with_options(FitCommandSettings)
def fit(features: Features, out: Store, words: Words = None, **options: Any) -> None:
    """Learn the labelled classes, and how to flag and name others."""
    images.fit(features, words, out, **options)


@app.command(epilog="Example: firstsight images predict new.zarr --model model.zarr --out predictions.zarr")
@with_options(PredictSettings)
def predict(features: Features, model: Model, out: Store, **options: Any) -> None:
    """Give every image a novelty and a label."""
    print(images.prediction_summary(images.predict(features, model, out, **options)))


@app.command(epilog="Example: firstsight images evaluate predictions.zarr")
@with_options(EvaluateSettings)
def evaluate(
    predictions: Predictions,
    json: Annotated[bool, typer.Option("--json", help="Print JSON, with the seen-unseen curve.")] = False,
    **options: Any,
) -> None:
    """Compare predictions with the true labels."""
    show = images.evaluation_json if json else images.evaluation_table
    print(show(images.evaluate(predictions, **options)))


@app.command(epilog="Example: firstsight images discover new.zarr --model model.zarr --out clusters.zarr")
@with_options(DiscoverSettings)
def discover(features: Features, model: Model, out: Store, words: MovedWords = None, **options: Any) -> None:
    """Find groups of images that the model's classes do not explain."""
    print(images.cluster_summary(images.discover(features, model, out, words, **options)))


@app.command(
    epilog="Example: firstsight images extend model.zarr --clusters groups.zarr --name 1=otter --out more"
)
@with_options(ExtendSettings)
def extend(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A store from `images fit`.")],
    out: Store,
    examples: Annotated[
        str | None, typer.Option(metavar="STORE", help="Labelled features of classes to add.")
    ] = None,
    clusters: Annotated[
        str | None, typer.Option(metavar="STORE", help="From `images discover`, for --name.")
    ] = None,
    words: MovedWords = None,
    **options: Any,
) -> None:
    """Add classes to a model: by name, by a few examples, or by naming discovered groups."""
    images.extend(model, out, words, examples=examples, clusters=clusters, **options)


@app.command(epilog="Example: firstsight images label run/ verdicts.csv")
@with_options(LabelSettings)
def label(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The folder that `images run` wrote.")],
    table: Annotated[
        str, typer.Argument(metavar="TABLE", help="With the columns image or group, and label or verdict.")
    ],
    words: MovedWords = None,
    **options: Any,
) -> None:
    """Confirm, correct or dismiss images and groups. Every later fit learns from it."""
    print(images.review_summary(images.label(run, table, words, **options)))


@app.command(epilog="Example: firstsight images export run/ --out results.parquet")
@with_options(ExportSettings)
def export(
    predictions: Annotated[
        str, typer.Argument(metavar="PREDICTIONS", help="A store from `images predict`, or a run folder.")
    ],
    out: Annotated[str, typer.Option(metavar="PATH", help="A .parquet or .csv file, or a folder.")],
    features: MovedFeatures = None,
    clusters: Annotated[
        str | None,
        typer.Option(metavar="STORE", help="From `images discover`, if not beside the predictions."),
    ] = None,
    **options: Any,
) -> None:
    """Write the results as a table, or copy the pictures into a folder for each label."""
    print(images.export(predictions, out, features, clusters, **options))


@app.command(epilog="Example: firstsight images search predictions.zarr tiger --top 10")
@with_options(SearchSettings)
def search(
    predictions: Predictions,
    word: Annotated[
        str | None, typer.Argument(metavar="[WORD]", help="A word, or a phrase in quotes.")
    ] = None,
    words: MovedWords = None,
    features: MovedFeatures = None,
    form: Annotated[
        Literal["table", "csv", "json"],
        typer.Option("--format", case_sensitive=False, metavar="table|csv|json", help="How to print them."),
    ] = "table",
    **options: Any,
) -> None:
    """List the images nearest to any word, or to an image."""
    from firstsight.pipelines.reports import exports

    rows = images.search(predictions, word, words, features=features, **options).to_dataframe().reset_index()
    sys.stdout.write(exports.as_text(rows, form))


@app.command(epilog="Example: firstsight images report predictions.zarr --features features.zarr")
@with_options(Settings)
def report(
    predictions: Predictions,
    features: Annotated[
        str | None, typer.Option(metavar="STORE", help="The features that were labelled, for thumbnails.")
    ] = None,
    clusters: Annotated[str | None, typer.Option(metavar="STORE", help="From `images discover`.")] = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="The page to write.")] = "report.html",
    **options: Any,
) -> None:
    """Write a page of what is new in the images, which works offline."""
    print(images.report(predictions, features, clusters, out, **options))


@app.command(epilog="Example: firstsight images run train/ new/ --unseen cat,truck --out run/")
@with_options(ImageRunSettings)
def run(
    train: Annotated[str, typer.Argument(metavar="TRAIN", help="Labelled pictures or dumps, or a store.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The pictures, dumps or store to label.")],
    out: Folder,
    words: Words = None,
    **options: Any,
) -> None:
    """Ingest, fit, predict, discover and report, as a Prefect flow."""
    from firstsight.pipelines.images.run_steps import run_summary

    images.run(train, new, words, out, **options)
    print(run_summary(out, ImageRunSettings.parse(options)))

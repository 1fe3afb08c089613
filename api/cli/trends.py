"""`firstsight trends`."""

from typing import Annotated, Any

import typer

from firstsight import trends
from firstsight.cli.options import Folder, Sources, Store, with_options
from firstsight.pipelines.show_settings import ShortList
from firstsight.pipelines.trends.settings import (
    BacktestSettings,
    ReportSettings,
    ScanOutputSettings,
    ShapesSettings,
    TrendFitSettings,
    TrendIngestSettings,
    TrendRunSettings,
)

_TOP = 5  # stories printed after a run; a judgement of what fits in a terminal

app = typer.Typer(no_args_is_help=True)

Counts = Annotated[str, typer.Argument(metavar="COUNTS", help="A store from `trends ingest`.")]
Onsets = Annotated[str | None, typer.Option(metavar="FILE", help="A table of topic, onset: past trends.")]
Model = Annotated[str, typer.Option(metavar="STORE", help="A store from `trends fit`.")]


@app.command(epilog="Example: firstsight trends ingest dumps/ --out counts.zarr")
@with_options(TrendIngestSettings)
def ingest(sources: Sources, out: Store, **options: Any) -> None:
    """Count posts, or read count tables, into a store."""
    trends.ingest(sources, out, **options)


@app.command(epilog="Example: firstsight trends fit counts.zarr --onsets onsets.csv --out model.zarr")
@with_options(TrendFitSettings)
def fit(counts: Counts, out: Store, onsets: Onsets = None, **options: Any) -> None:
    """Learn what the run-up to a trend looks like."""
    trends.fit(counts, onsets, out, **options)


@app.command(epilog="Example: firstsight trends scan counts.zarr --model model.zarr --out scores.zarr")
@with_options(ScanOutputSettings)
def scan(counts: Counts, model: Model, out: Store, **options: Any) -> None:
    """Score every topic at every time, and raise alerts."""
    trends.scan(counts, model, out, **options)


@app.command(epilog="Example: firstsight trends backtest counts.zarr --onsets onsets.csv --out backtest/")
@with_options(BacktestSettings)
def backtest(counts: Counts, out: Folder, onsets: Onsets = None, **options: Any) -> None:
    """Judge forecasts on held-out data, beside the paper's method, boosting and simple rules."""
    print(trends.backtest_table(trends.backtest(counts, onsets, out, **options)))


@app.command(epilog="Example: firstsight trends shapes model.zarr --out shapes.zarr")
@with_options(ShapesSettings)
def shapes(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A store from `trends fit`.")],
    out: Store,
    **options: Any,
) -> None:
    """Cluster the model's past trends by their shape."""
    trends.shapes(model, out, **options)


@app.command(epilog="Example: firstsight trends report scores.zarr --counts counts.zarr --model model.zarr")
@with_options(ReportSettings)
def report(
    scores: Annotated[str, typer.Argument(metavar="SCORES", help="A store from `trends scan`.")],
    counts: Annotated[str, typer.Option(metavar="STORE", help="The counts that were scanned.")],
    model: Model,
    backtest: Annotated[str | None, typer.Option(metavar="STORE", help="From `trends backtest`.")] = None,
    out: Annotated[str, typer.Option(metavar="FILE", help="The page to write.")] = "report.html",
    **options: Any,
) -> None:
    """Write a page of the stories and the model's track record, which works offline."""
    print(trends.report(scores, counts, model, backtest, out, **options))


@app.command(epilog="Example: firstsight trends run dumps/ --onsets onsets.csv --out run/")
@with_options(TrendRunSettings)
def run(
    sources: Sources,
    out: Folder,
    onsets: Onsets = None,
    model: Annotated[str | None, typer.Option(metavar="STORE", help="Use this model; fit none.")] = None,
    **options: Any,
) -> None:
    """Ingest, fit, scan, backtest and report, as a Prefect flow."""
    from firstsight.pipelines.runtime.run_folder import RunFolder
    from firstsight.pipelines.show import list_stories

    trends.run(sources, onsets, model, out, **options)
    folder = RunFolder(out)
    listed = {name: options[name] for name in options.keys() & ShortList.model_fields}
    print(f"{list_stories(folder.store('scores'), _TOP, **listed)}\n\nOpen {folder.report}")


@app.command(epilog="Example: firstsight trends mark run/ 3fa29c0b71de --wrong")
def mark(
    run: Annotated[str, typer.Argument(metavar="RUN", help="The folder of a run or a deployment.")],
    id: Annotated[str, typer.Argument(metavar="ID", help="A story's or an alert's, as `show` lists it.")],
    right: Annotated[bool, typer.Option("--right", help="It was a real trend.")] = False,
    wrong: Annotated[bool, typer.Option("--wrong", help="It was not.")] = False,
) -> None:
    """Record a verdict on a story or an alert, for the next fit to learn from."""
    trends.mark(run, id, right or None, wrong or None)


@app.command(epilog="Example: firstsight trends check-webhook CHAT_URL")
def check_webhook(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The environment variable that holds the URL.")],
) -> None:
    """Post a test message to a chat webhook."""
    trends.check_webhook(name)
    print("The webhook took a test message.")

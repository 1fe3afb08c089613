"""`firstsight show`."""

import sys
from typing import Annotated, Any, Literal

import typer

from firstsight.cli.options import with_options
from firstsight.pipelines.show_settings import ShowSettings

_ROWS_IN_A_TABLE, _STORIES = 20, 10  # judgements of what fits in a terminal

app = typer.Typer()


@app.command(epilog="Example: firstsight show scores.zarr --top 20 --since 1h")
@with_options(ShowSettings, cluster=False)
def show(
    store: Annotated[str, typer.Argument(metavar="STORE", help="Any store that firstsight wrote.")],
    form: Annotated[
        Literal["table", "csv", "json"],
        typer.Option(
            "--format",
            case_sensitive=False,
            help="A table shows the top stories or rows; CSV and JSON, every row.",
        ),
    ] = "table",
    details: Annotated[
        bool, typer.Option("--details", help="Also list a trends store's variables and settings.")
    ] = False,
    **options: Any,
) -> None:
    from firstsight.pipelines import show as step
    from firstsight.pipelines.reports import exports

    if form != "table":
        sys.stdout.write(exports.as_text(step.show(store, **options), form))
        return
    summary = step.describe(store, details)
    if (kind := summary.partition(":")[0]) == "scores":
        print(f"{summary}\n\n{step.list_stories(store, _STORIES, **options)}")
        return
    rows = step.show(store, **options | {"top": options.get("top", sys.maxsize)})
    print(summary)
    if kind == "backtest":
        from firstsight.storage.store.inputs import open_any
        from firstsight.trends import backtest_table

        print(f"\n{backtest_table(open_any(store))}")
    elif len(rows.columns):
        shown = rows if "top" in options else rows.head(_ROWS_IN_A_TABLE)
        if not details:
            shown = shown.loc[:, ~shown.columns.str.startswith("reference_")]
        print("\n" + (exports.as_table(shown) if len(rows) else "No rows."))
        if len(rows) > len(shown):
            print(f"... and {len(rows) - len(shown):,} more: use --top, or --format csv")

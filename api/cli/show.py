"""`firstsight show`."""

import sys
from typing import Annotated, Any, Literal

import typer

from firstsight.cli.options import with_options
from firstsight.pipelines.show_settings import ShowSettings

_ROWS_IN_A_TABLE, _STORIES = 20, 10  # judgements of what fits in a terminal

app = typer.Typer()


@app.command(epilog="Example: firstsight show run/ --top 20 --since 1h")
@with_options(ShowSettings, cluster=False)
def show(
    store: Annotated[str, typer.Argument(metavar="STORE", help="Any store, or the folder of a run.")],
    form: Annotated[
        Literal["table", "csv", "json"],
        typer.Option(
            "--format",
            case_sensitive=False,
            metavar="table|csv|json",
            help="A table shows the top stories or rows. CSV and JSON have every row.",
        ),
    ] = "table",
    details: Annotated[
        bool,
        typer.Option("--details", help="Also list the store's variables and settings, and more columns."),
    ] = False,
    **options: Any,
) -> None:
    from firstsight.pipelines import show as step
    from firstsight.pipelines.reports import exports

    source = step.main_store(store)
    if form != "table":
        sys.stdout.write(exports.as_text(step.show(source, **options), form))
        return
    summary = step.describe(source, details)
    if (kind := summary.partition(":")[0]) == "scores":
        print(f"{summary}\n\n{step.list_stories(source, _STORIES, **options)}")
        return
    rows = step.show(source, **options | {"top": options.get("top", sys.maxsize)})
    print(summary)
    if kind == "backtest":
        from firstsight.storage.store.inputs import open_any
        from firstsight.trends import backtest_table

        print(f"\n{backtest_table(open_any(source))}")
    elif len(rows.columns):
        shown = rows if "top" in options else rows.head(_ROWS_IN_A_TABLE)
        if not details:
            shown = step.main_columns(shown, kind)
        print("\n" + (exports.as_table(shown) if len(rows) else "No rows."))
        if len(rows) > len(shown):
            print(f"... and {len(rows) - len(shown):,} more: use --top, or --format csv")

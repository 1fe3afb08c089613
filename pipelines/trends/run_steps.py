"""The steps that only `trends run` needs."""

import logging
from typing import Any

from firstsight.pipelines.reports.exports import as_table
from firstsight.pipelines.runtime.blocks import deliver_whole, made_from
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.show import show
from firstsight.pipelines.trends.backtest.step import backtest
from firstsight.pipelines.trends.ingest.step import ingest
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.report.step import report
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike, find_files
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import Input

log = logging.getLogger(__name__)

_TOP = 10


def ingest_without(others: list[str | None], sources: list[str], out: str, **options: Any) -> None:
    """Ingest, leaving out a run's other files, such as its onsets, which may lie among the dumps."""
    left_out = {Location.of(path) for path in others if path}
    ingest([file.url for file in find_files(sources) if file not in left_out], out, **options)


def adopt_model(model: str, out: str, overwrite: bool = False) -> None:
    """Copy a model into the run's folder, so that the folder explains its own scores."""
    wanted = TrendModel.read(model).fingerprint()
    if read_attrs(Location.of(out)) is not None:
        if TrendModel.read(out).fingerprint() == wanted:
            return
        if not overwrite:
            raise InputError(
                f"{out} is another model: pass --overwrite to replace it, or choose another --out"
            )
    dataset = Input(model, MODEL).dataset.load()
    deliver_whole(lambda: dataset, MODEL, dataset.attrs["settings"], wanted, out, overwrite)


def backtest_if_possible(counts: str, onsets: str | None, out: str, **options: Any) -> None:
    """A backtest holds out more data than a fit does, so it can lack the history where a fit did not."""
    try:
        backtest(counts, onsets, out, **options)
    except InputError as error:
        log.warning("The report has no backtest: %s", error)


def report_run(counts: str, out: str, **options: Any) -> None:
    """The folder's report, with its backtest if that has the same data and settings as its model."""
    folder = RunFolder(out)
    model, judged = folder.store("model"), folder.store("backtest")
    page = (Location.of(out) / "report.html").url
    report(
        folder.store("scores"),
        counts,
        model,
        judged if made_from(judged) == made_from(model) else None,
        page,
        **options,
    )


def run_summary(out: PathLike) -> str:
    """The highest alerts, and where the report is."""
    scores = RunFolder(out).store("scores")
    count = len(show(scores))
    table = f"{as_table(show(scores, top=_TOP))}\n" if count else ""
    return f"{table}{count:,} alerts in all. Open {Location.of(out) / 'report.html'}"

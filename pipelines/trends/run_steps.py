"""What the flows of the trends job add to its steps, so that all of them can share one folder."""

import logging
import os
from typing import Any

from firstsight.pipelines.runtime.blocks import deliver_whole, made_from
from firstsight.pipelines.runtime.intake import Listing
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.trends.backtest.step import backtest
from firstsight.pipelines.trends.ingest.step import ingest_files
from firstsight.pipelines.trends.mark import VERDICTS
from firstsight.pipelines.trends.model.model import TrendModel
from firstsight.pipelines.trends.report.step import report
from firstsight.pipelines.trends.settings import TrendIngestSettings
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.schemas import FORMAT_VERSION
from firstsight.storage.schemas.trends import MODEL
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import Input

log = logging.getLogger(__name__)

SENT_LOG = "alerts_sent.parquet"
CHAT_FOLDER = "_webhook"

_ONSETS_NOTE = "_onsets.txt"  # ingest skips a name that starts with an underscore


def ingest_dumps(
    folder: RunFolder, onsets: str | None, tables: list[str], sources: list[str], out: str, **options: Any
) -> None:
    """Ingest all but the onsets, other `tables` and the run's own outputs, which may lie among the dumps.

    The folder keeps the path of the last onsets that it was given, for later runs that fit no model.
    """
    table = Location.of(onsets).url if onsets else last_onsets(folder)
    others = {table, folder.file("report.html").url, folder.file(VERDICTS).url}
    others |= {Location.of(path).url for path in tables}
    own = tuple(f"{folder.file(name).url}/" for name in (SENT_LOG, CHAT_FOLDER))
    settings = TrendIngestSettings.parse(options)
    listing = Listing.of(sources, settings.keep_going)
    ingest_files(listing.without(lambda file: file.url in others or file.url.startswith(own)), out, settings)
    if onsets:
        folder.file(_ONSETS_NOTE).write_if_changed(os.fsencode(table))


def last_onsets(folder: RunFolder) -> str:
    """The path of the table of onsets that the folder was last fitted with; empty if it had none."""
    return os.fsdecode(folder.file(_ONSETS_NOTE).read() or b"")


def with_verdicts(folder: RunFolder, options: dict[str, Any]) -> dict[str, Any]:
    """A fit's options, with the verdicts that `trends mark` left in the folder unless they name others."""
    file = folder.file(VERDICTS)
    return options if options.get("verdicts") or not file.exists() else options | {"verdicts": file.url}


def is_outdated(model: str) -> bool:
    """Whether there is a model at the path, from a release whose models can no longer scan."""
    if read_attrs(Location.of(model)) is None:
        return False
    return bool(Input(model, MODEL).dataset.attrs.get("format_version") == 1)


def has_earlier_scores(scores: str) -> bool:
    """Whether the store holds scores from a model that is gone, which a new scan could not give again."""
    attrs = read_attrs(Location.of(scores)) or {}
    return "applies_from" in attrs or attrs.get("format_version", FORMAT_VERSION) < FORMAT_VERSION


def copy_model(model: str, out: str, overwrite: bool = False) -> None:
    """Copy a model into the run's folder, so that the folder explains its own scores."""
    wanted = TrendModel.read(model).fingerprint()
    if is_outdated(out):
        overwrite = True
    elif read_attrs(Location.of(out)) is not None:
        if TrendModel.read(out).fingerprint() == wanted:
            return
        if not overwrite:
            raise InputError(
                f"{out} is another model: pass --overwrite to replace it, or choose another --out"
            )
    dataset = Input(model, MODEL).dataset.load()
    deliver_whole(lambda: dataset, MODEL, dataset.attrs["settings"], wanted, out, overwrite)


def backtest_if_possible(counts: str, onsets: str | None, out: str, **options: Any) -> None:
    """Backtest, or else warn: it holds out more data than a fit, so history may be too short only for it."""
    try:
        backtest(counts, onsets, out, **options)
    except InputError as error:
        log.warning("The report has no backtest: %s", error)


def report_run(counts: str, out: PathLike, **options: Any) -> None:
    """Write the folder's report. Its backtest is shown only if made from the model's data and settings."""
    folder = RunFolder(out)
    model, stored = folder.store("model"), folder.store("backtest")
    (inputs, settings), (own_inputs, own) = made_from(stored), made_from(model)
    matching = stored if inputs == own_inputs and settings and own.items() <= settings.items() else None
    report(folder.store("scores"), counts, model, matching, folder.report, **options)

"""`trends mark`: an editor's verdict on a story or an alert, for the next fit to learn from."""

import logging
import time

import pandas as pd

from firstsight.pipelines.reports.exports import as_csv
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.trends.scan.alerts import alerts
from firstsight.storage.errors import InputError, format_list
from firstsight.storage.files.locations import Location, PathLike
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.lease import BusyError, Lease
from firstsight.storage.tables.columns import find_column
from firstsight.storage.tables.table import read_table
from firstsight.storage.tables.times import TIME_NAMES
from firstsight.storage.trends.column_names import TOPIC_NAMES
from firstsight.storage.trends.verdicts import HEADER_WORDS, is_blank

log = logging.getLogger(__name__)

VERDICTS = "verdicts.csv"

_WAIT_SECONDS = 10  # for someone else's verdict to be written; a judgement


def mark(run: PathLike, id: str, right: bool | None = None, wrong: bool | None = None) -> pd.DataFrame:
    """Record in ``RUN/verdicts.csv`` that a story, or one alert, was right or wrong.

    Args:
        run: The folder of a run or a deployment. Given a scores store, the file is written beside it.
        id: A story's id, which marks all the alerts that it has now, or an alert's.
        right: True if it was a real trend, or False if it was not.
        wrong: The opposite. Give one of the two.

    Returns:
        The rows that were added, one for each alert. An alert's last row is the one that counts.
    """
    answers = {bool(given) == means for given, means in ((right, True), (wrong, False)) if given is not None}
    if len(answers) != 1:
        raise InputError("say which it was: give either --right or --wrong")
    verdict, place = "right" if answers.pop() else "wrong", Location.of(run)
    is_store = read_attrs(place) is not None
    folder = RunFolder(place.url.rpartition("/")[0] if is_store else run)
    scores, wanted = place.url if is_store else folder.store("scores"), str(id).strip().lower()
    found = alerts(scores)
    rows = found.loc[(found["id"] == wanted) | (found["story"] == wanted), ["id", "story", "topic", "time"]]
    if not len(rows):
        raise InputError(f'no story or alert has the id "{id}": `firstsight show {place}` lists them')
    _append(file := folder.file(VERDICTS), rows := rows.assign(verdict=verdict).reset_index(drop=True))
    log.info(
        "Marked %s as %s in %s. The next fit learns from it", format_list(list(rows["topic"])), verdict, file
    )
    return rows


def _append(file: Location, rows: pd.DataFrame) -> None:
    """The file is written whole, since a spreadsheet may have saved it with another separator."""
    lease = _wait_for(file)
    try:
        rows = rows.assign(time=rows["time"].dt.strftime("%Y-%m-%dT%H:%M:%SZ"))
        if file.exists() and not is_blank(file):
            old = read_table(file, header_words=HEADER_WORDS).to_pandas()
            usual = {str(name): (str(name),) for name in rows} | {"topic": TOPIC_NAMES, "time": TIME_NAMES}
            known = {find_column(list(old), names, file): name for name, names in usual.items()}
            rows = pd.concat([old.rename(columns=known), rows])
        file.write(as_csv(rows.fillna("")).encode())
    finally:
        lease.release()


def _wait_for(file: Location) -> Lease:
    lock = Location(f"{file.url.rpartition('/')[0]}/.{file.name}.lease")
    deadline = time.time() + _WAIT_SECONDS
    while True:
        try:
            return Lease(lock, file)
        except BusyError:
            if time.time() > deadline:
                raise
            time.sleep(0.1)

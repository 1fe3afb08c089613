"""Posting each new story once. The run's folder remembers the recent ones that the channel knows of."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import pandas as pd

from firstsight.pipelines.production.chat.messages import story_message
from firstsight.pipelines.production.chat.webhook import DeliveryError, Webhook
from firstsight.pipelines.production.sent import STILL_NEWS
from firstsight.pipelines.runtime.run_folder import RunFolder
from firstsight.pipelines.show import show
from firstsight.pipelines.show_settings import ShortList
from firstsight.pipelines.trends.run_steps import CHAT_FOLDER
from firstsight.pipelines.trends.scan.stories import stories
from firstsight.pipelines.trends.stories.grouping import IDLE
from firstsight.pipelines.trends.stories.pages import keep_story_ids
from firstsight.storage.files.locations import Location
from firstsight.storage.store.drafts import read_attrs
from firstsight.storage.store.inputs import open_any
from firstsight.storage.store.lease import Lease

log = logging.getLogger(__name__)

_FAR_PAST = 2  # times the size at the top of a story's forecast range. A judgement of what surprises
_MAX_REFUSED = 2  # messages in one run. After two, the webhook is taken to be down until the next run
_GIVE_UP = pd.Timedelta(days=7)  # of new data, after which a story is no longer tried. A judgement: a holiday


@dataclass
class _Known:
    """A story that was posted, or that was history when the webhook was first used.

    Attributes:
        posts: Its size when it was posted.
        limit: The size past which it is posted a second time, until it has been.
    """

    id: str
    topics: list[str]
    time: str
    last_alert: str
    posts: float | None = None
    limit: float | None = None

    @classmethod
    def of(cls, story: Any, was_posted: bool) -> Self:
        known = cls(story.id, _topics(story), story.time.isoformat(), story.last_alert.isoformat())
        if was_posted and pd.notna(top := story.posts + story.forecast_high):
            known.posts, known.limit = float(story.posts), _FAR_PAST * float(top)
        return known

    def overlaps(self, story: Any, margin: pd.Timedelta) -> bool:
        first, last = pd.Timestamp(self.time) - margin, pd.Timestamp(self.last_alert) + margin
        return story.time < last and story.last_alert > first and bool({*self.topics} & {*_topics(story)})


@dataclass
class _Record:
    """What the channel has been told.

    Attributes:
        start: Stories with no alert from this time on are history.
        checked: The last bucket of the scores when nothing was left to post.
        model: The fingerprint of the model that gave those scores.
        failing_since: The last bucket of the scores when messages began to be left over, while some are.
        refusals: In how many runs the webhook has refused each story that is left over, by its id.
    """

    start: str
    checked: str
    model: str
    known: list[_Known]
    failing_since: str | None = None
    refusals: dict[str, int] = field(default_factory=dict)

    @classmethod
    def read(cls, file: Location) -> Self | None:
        if (content := file.read()) is None:
            return None
        fields = json.loads(content)
        return cls(**fields | {"known": [_Known(**known) for known in fields["known"]]})

    def write(self, file: Location) -> None:
        file.write_if_changed(json.dumps(asdict(self)).encode())

    def close_run(self, last: pd.Timestamp, is_all_posted: bool) -> None:
        """Move on to the bucket `last`. Stories that are left over wait, until they have waited too long."""
        if is_all_posted:
            self.checked, self.failing_since = last.isoformat(), None
        elif self.failing_since is None:
            self.failing_since = last.isoformat()
        elif last - pd.Timestamp(self.failing_since) > _GIVE_UP:
            self.give_up_on_old(last)

    def give_up_on_old(self, last: pd.Timestamp) -> None:
        oldest = (last - _GIVE_UP).isoformat()
        self.start, self.checked = max(self.start, oldest), max(self.checked, oldest)


@dataclass(frozen=True)
class Posted:
    """How many messages the webhook acknowledged, and why it took no more, if any are left."""

    messages: int
    fault: str | None = None


def mark_history(out: str) -> None:
    """Before the first scan with a webhook, take the folder's stories for history, never to be posted."""
    folder = RunFolder(out)
    if _file(folder).exists() or read_attrs(Location(store := folder.store("scores"))) is None:
        return
    with _one_at_a_time(folder):
        (_Record.read(_file(folder)) or _first_record(store)).write(_file(folder))


def pass_over_old_stories(out: str) -> None:
    """After a run with no webhook, see that one which is put back gets only the last week's stories."""
    folder = RunFolder(out)
    if not _file(folder).exists():
        return
    with _one_at_a_time(folder):
        if record := _Record.read(_file(folder)):
            record.give_up_on_old(open_any(folder.store("scores")).indexes["time"][-1])
            record.write(_file(folder))


def _first_record(store: str) -> _Record:
    keep_story_ids(store)
    scores = open_any(store)
    last = scores.indexes["time"][-1]
    known = [
        _Known.of(story, was_posted=False) for story in stories(store, since=last - STILL_NEWS).itertuples()
    ]
    return _Record(last.isoformat(), last.isoformat(), scores.attrs["settings"]["model"], known)


def post_new_stories(out: str, webhook: Webhook, settings: ShortList) -> Posted:
    """Post the stories that are new, or far past their forecast. What fails is left for the next run."""
    folder = RunFolder(out)
    with _one_at_a_time(folder) as lease:
        scores = open_any(store := folder.store("scores"))
        record = _Record.read(file := _file(folder)) or _first_record(store)
        keep_story_ids(store)
        bucket, last = pd.Timedelta(seconds=scores.attrs["bin_seconds"]), scores.indexes["time"][-1]
        horizon = open_any(folder.store("model")).attrs["horizon"] * bucket
        if pd.Timestamp(record.checked) > last:  # stray times that had stretched the axis were set aside
            record.start = record.checked = (last - STILL_NEWS).isoformat()
        elif record.model != scores.attrs["settings"]["model"]:  # what it finds in the past is no news
            record.start = record.checked
        record.model = scores.attrs["settings"]["model"]
        since = pd.Timestamp(record.checked) - max(STILL_NEWS, horizon)
        margin = scores.attrs["cooldown"] * bucket
        oldest = since - max(margin, IDLE * horizon)  # a story is remembered while an alert may still join it
        record.known = [known for known in record.known if pd.Timestamp(known.last_alert) >= oldest]

        due = _due(_unmuted(store, since, settings), record, margin)
        refusals = {story.id: record.refusals.get(story.id, 0) for story, _ in due}
        count, faults = 0, []
        # Stories that are refused for their own text must not stand in the way of the others.
        for story, known in sorted(due, key=lambda pair: refusals[pair[0].id]):
            lease.confirm()
            try:
                webhook.post(story_message(story, horizon, known.posts if known else None))
            except DeliveryError as error:
                faults.append(str(error))
                refusals[story.id] += 1
                if len(faults) == _MAX_REFUSED:
                    break
                continue
            if known:
                known.limit = None
            else:
                record.known.append(_Known.of(story, was_posted=True))
            record.write(file)
            refusals[story.id] = 0
            count += 1
        if faults:
            log.warning("Some stories wait for the next run: %s", faults[-1])
        record.refusals = {name: times for name, times in refusals.items() if times}
        record.close_run(last, is_all_posted=not faults)
        record.write(file)
    log.info("Posted %s messages to the webhook", f"{count:,}")
    return Posted(count, faults[-1] if faults else None)


def _due(rows: pd.DataFrame, record: _Record, margin: pd.Timedelta) -> list[tuple[Any, _Known | None]]:
    """The stories that need a message, each with its entry in the record if the message is its second.

    A new model can give a story another id. It is then known by its topics and times.
    """
    by_id, ids = {known.id: known for known in record.known}, set(rows["id"])
    due: list[tuple[Any, _Known | None]] = []
    orphans = [known for known in record.known if known.id not in ids]
    story: Any
    for story in rows.itertuples():
        known = by_id.get(story.id) or next((k for k in orphans if k.overlaps(story, margin)), None)
        if known is None:
            if story.last_alert >= pd.Timestamp(record.start):
                due.append((story, known))
            continue
        known.topics = sorted({*known.topics, *_topics(story)})
        known.last_alert = max(known.last_alert, story.last_alert.isoformat())
        if known.limit is not None and story.posts > known.limit and all(known is not k for _, k in due):
            due.append((story, known))
    return due


def _unmuted(store: str, since: pd.Timestamp, settings: ShortList) -> pd.DataFrame:
    """The stories with an alert from then on that is not muted, the earliest first."""
    rows = stories(store, since=since)
    if not (settings.mute or settings.mute_file):
        return rows
    heard = show(store, since=since, mute=settings.mute, mute_file=settings.mute_file)
    return rows[rows["id"].isin(heard["story"])]


def _topics(story: Any) -> list[str]:
    return list(story.topics.split(", "))


def _file(folder: RunFolder) -> Location:
    return folder.file(CHAT_FOLDER) / "stories.json"


@contextmanager
def _one_at_a_time(folder: RunFolder) -> Iterator[Lease]:
    lease = Lease(folder.file(CHAT_FOLDER) / "lease.json", _file(folder))
    try:
        yield lease
    finally:
        lease.release()

"""The stories of a report: which are listed, and what the page says of each."""

import logging
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import pandas as pd

from firstsight.pipelines.runtime.settings import spell_seconds
from firstsight.pipelines.trends.report.alert_charts import AlertCharts, spell_day
from firstsight.pipelines.trends.stories import listing
from firstsight.storage.errors import InputError
from firstsight.storage.files.locations import Location
from firstsight.storage.trends.verdicts import read_verdicts

log = logging.getLogger(__name__)

MAX_ALERTS = 10_000  # in the stories that are listed by default. Each has a chart, so this bounds the page

_NAMED = 2  # past trends that a story names; a judgement of what fits on a line
_UNFAMILIAR = 0.5  # the novelty above which an alert is further from the library than 95% of past trends


@dataclass(frozen=True)
class Present:
    """The end of the scanned data, and how far ahead forecasts look."""

    end: pd.Timestamp
    horizon: timedelta

    def is_open(self, alert_time: Any) -> Any:
        """Whether an alert's forecast still runs."""
        return alert_time >= self.end - self.horizon


def choose(stories: pd.DataFrame, alerts: pd.DataFrame, now: Present, top: int | None) -> pd.DataFrame:
    """The stories that have any of the alerts, largest forecast first.

    Without `top`, those with an open forecast are the first to be kept, however small.
    """
    sizes = alerts["story"].value_counts()
    rows = stories[stories["id"].isin(sizes.index)].sort_values(["forecast", "score"], ascending=False)
    if top:
        return rows.head(top)
    by_need = rows.sort_values("last_alert", key=now.is_open, ascending=False, kind="stable")
    wanted = by_need["id"].map(sizes).astype(int)
    return rows[(wanted.cumsum() - wanted < MAX_ALERTS).reindex(rows.index)]


def with_verdicts(alerts: pd.DataFrame, file: Location) -> pd.DataFrame:
    """Add ``verdict``, which is right, wrong or empty. A bad file does not keep an editor from the page."""
    verdicts: dict[Any, str] = {}
    try:
        for topic, time, is_right in read_verdicts(file.url).to_numpy() if file.is_file() else ():
            verdicts[topic, time] = "right" if is_right else "wrong"
    except InputError as error:
        log.warning("The report shows no verdicts: %s", error)
    keys = zip(alerts["topic"], alerts["time"], strict=True)
    return alerts.assign(verdict=[verdicts.get(key, "") for key in keys])


def cards(
    stories: pd.DataFrame, alerts: pd.DataFrame, charts: AlertCharts, now: Present
) -> list[dict[str, Any]]:
    """What report.js shows of each story. The `alerts` are in the order of the `charts`."""
    by_story: dict[Any, list[Any]] = {}
    for alert in alerts.assign(followed=charts.followed, faded=charts.faded).reset_index().itertuples():
        by_story.setdefault(alert.story, []).append(alert)
    return [_story(story, by_story[story.id], now) for story in stories.itertuples()]


def _story(story: Any, alerts: list[Any], now: Present) -> dict[str, Any]:
    lead = next((at for at, alert in enumerate(alerts) if alert.id == story.lead_alert), 0)
    verdicts, state = {alert.verdict for alert in alerts} - {""}, ""
    if still_open := [alert for alert in alerts if now.is_open(alert.time)]:
        # Where the leading topic's forecast is open, it speaks for the story.
        telling = [alerts[lead]] if now.is_open(alerts[lead].time) else still_open
        state = "past its peak" if all(alert.faded for alert in telling) else "rising"
    posts = zip(story.example_text, story.example_time, story.example_link, strict=True)
    return {
        "id": story.id,
        "title": story.title,
        "time": story.time.isoformat(timespec="minutes"),
        "day": spell_day(story.time),
        "state": state,
        "verdict": " and ".join(sorted(verdicts)),
        "brief": _brief(story),
        "size": listing.size(story),
        "forecast": listing.forecast(story, now.horizon),
        "chance": listing.chance(story),
        "like": _past_trends(alerts[lead]),
        "posts": [[text, _clock(time, story.time), _web_address(link)] for text, time, link in posts],
        "lead": lead,
        "alerts": [_alert(alert, story.time, now) for alert in alerts],
    }


def _brief(story: Any) -> list[str]:
    """The figures in a story's row of the list."""
    parts = [
        pd.notna(story.posts) and listing.in_posts(story.posts, story),
        pd.notna(story.authors) and listing.counted(story.authors, "author"),
        pd.notna(story.forecast) and f"{listing.in_posts(story.forecast, story)} forecast",
    ]
    return [part for part in parts if part]


def _alert(alert: Any, first: pd.Timestamp, now: Present) -> dict[str, Any]:
    sentences = [listing.forecast(alert, now.horizon), _outcome(alert, now), _onset(alert, now)]
    if alert.novelty > _UNFAMILIAR:
        sentences.append("It is unlike the past trends, so treat the forecast with care")
    return {
        "topic": alert.topic,
        "time": _clock(alert.time, first),
        "chart": alert.Index,
        "text": " ".join(f"{sentence}." for sentence in sentences if sentence),
    }


def _clock(time: Any, first: pd.Timestamp) -> str:
    """The time of day, after its date if that is not the date of the story's first alert."""
    time = pd.Timestamp(time)
    return ("" if time.date() == first.date() else f"{time.day} {time:%b} ") + f"{time:%H:%M}"


def _outcome(alert: Any, now: Present) -> str:
    if pd.isna(alert.followed):
        return ""
    span = f" in the next {listing.spell_horizon(now.horizon)}" * pd.isna(alert.forecast)
    return f"{listing.in_posts(alert.followed, alert)} followed{span}"


def _onset(alert: Any, now: Present) -> str:
    if pd.notna(alert.lead):
        gap, side = abs(alert.lead.total_seconds()), "after" if alert.lead > timedelta(0) else "before"
        return f"The trend began {f'{spell_seconds(gap)} {side}' if gap else 'with'} the alert"
    if pd.isna(alert.time_to_onset):
        return ""
    if not (latest := alert.time_to_onset_high.total_seconds()) > 0:
        return "If it is a trend, it had probably begun by the alert"
    return f"An onset {'is' if now.is_open(alert.time) else 'was'} expected within {spell_seconds(latest)}"


def _past_trends(alert: Any) -> str:
    past = zip(alert.neighbor_topic[:_NAMED], alert.neighbor_onset, strict=False)
    return " and ".join(f"“{topic}” on {spell_day(onset)}" for topic, onset in past if pd.notna(onset))


def _web_address(link: str) -> str:
    """Links come from the dumps, and any other scheme could run code or open files."""
    return link if re.match(r"https?://\S+\Z", link, re.IGNORECASE | re.ASCII) else ""

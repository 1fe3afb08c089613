"""`--webhook`: stories and notices, posted to a server of the test's own."""

import json
import logging
import os
import re
import socket
from types import SimpleNamespace

import httpx
import pandas as pd
import pytest
import requests
from prefect import get_client

import firstsight
from firstsight.flows import deployed_trends
from firstsight.flows.trends import post_to_chat
from firstsight.pipelines.production.chat import stories as chat
from firstsight.pipelines.production.chat import webhook
from firstsight.pipelines.production.chat.messages import story_message
from firstsight.pipelines.production.chat.webhook import Webhook
from firstsight.pipelines.production.models import use_model
from firstsight.pipelines.production.settings import UpdateSettings
from firstsight.pipelines.runtime.run_folder import RunFolder

from support import newsroom
from support.chat import SECRET, chat_channel, story_ids
from support.history import START, between
from support.prefect_api import events

PINGS = "<!channel> <@U1> @everyone @here <@&2> <at>Ann</at> [Sign in](https://a.test) & more"
STORY = {
    "alerts": 2,
    "id": "abc",
    "time": pd.Timestamp("2024-05-02 23:00"),
    "last_alert": pd.Timestamp("2024-05-03 01:00"),
    "title": "Blast at the port",
    "topics": "blast, port",
    "posts": 120.0,
    "authors": 95.0,
    "texts": 80.0,
    "usual": 4.2,
    "probability": 0.8,
    "forecast": 300.0,
    "forecast_low": 90.0,
    "forecast_high": 1200.0,
    "example_text": ["Blast at the port, says a witness"],
    "example_link": ["https://a.test/@ann/1"],
}


@pytest.fixture
def channel(monkeypatch):
    """A webhook named by CHAT."""
    monkeypatch.setattr(webhook, "_RETRY_SECONDS", [0.0])
    with chat_channel() as found:
        monkeypatch.setenv("CHAT", found.url)
        yield found


def test_a_deployment_posts_each_story_once_to_a_webhook_that_fails_at_first(
    channel, prefect_server, tmp_path, caplog
):
    caplog.set_level(logging.DEBUG)
    (posts, onsets), out = newsroom.stream(), tmp_path / "run"
    (dumps := tmp_path / "dumps").mkdir()
    settings = {"webhook": "CHAT", "stale_after": "50000d", "report": False}

    def update(first, stop, **more):
        """Add the posts of these buckets. Gives how many messages the channel has had."""
        steps = (posts["time"] - newsroom.START) // newsroom.BUCKET
        if first < stop:
            posts[steps.between(first, stop - 1)].to_parquet(dumps / f"{first}.parquet")
        deployed_trends.update([str(dumps)], str(out), settings=settings | more)
        return len(channel.texts)

    fitted_until = newsroom.START + 850 * newsroom.BUCKET
    posts[posts["time"] < fitted_until].to_parquet(dumps / "0.parquet")
    firstsight.trends.ingest(dumps, out / "counts.zarr", topics="words", bin="15min")
    known = onsets[onsets["onset"] < fitted_until - 10 * newsroom.BUCKET]
    firstsight.trends.fit(out / "counts.zarr", known, out / "model.zarr", horizon="2h")
    assert update(850, 900) == 0
    history = set(firstsight.trends.stories(out / "scores.zarr")["id"])
    assert history

    # The last dump ends in the middle of two stories, which later alerts join.
    channel.failures = [500, 429, 302, 503, 500]
    assert update(900, newsroom.story_start(20) + 3) == 0
    assert 0 < update(0, 0) < update(newsroom.story_start(20) + 3, 1200, mute="place23,event23,person23")
    found = firstsight.trends.stories(out / "scores.zarr").set_index("id")
    muted = found.index[found["topics"].str.fullmatch(r"([pe]\w+23(, )?)+")]
    new = set(found.index) - history - set(muted)
    rising = [text for text in channel.texts if text.startswith("Rising")]
    assert sorted(story_ids(rising)) == sorted(new)
    assert (len(muted), len(new) >= 5) == (1, True)
    assert all("https://example.org/" in text for text in rising)
    sent = pd.read_parquet(out / "alerts_sent.parquet").query("not muted")
    with httpx.Client(base_url=prefect_server, trust_env=False) as api:
        assert new <= set(sent["story"]) <= {event["story"] for event in events(api, "alert")}

    with get_client(sync_client=True) as client:
        kept = [
            client.request("POST", f"/{kind}/filter").text
            for kind in ("flow_runs", "logs", "artifacts", "events")
        ]
    assert "wait for the next run" in caplog.text
    assert SECRET not in "".join([*kept, caplog.text])
    assert not any(SECRET.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_run_that_fits_anew_posts_no_story_twice_and_learns_from_the_folders_verdicts(
    fitted, channel, request, tmp_path
):
    (onsets := tmp_path / "onsets.parquet").write_bytes(between(fitted.onsets, 0, 3, "onset"))
    out, edges = tmp_path / "run", [0, 2, 2.5, 3]
    for number in range(3):
        (tmp_path / f"{number}.parquet").write_bytes(between(fitted.counts, *edges[number : number + 2]))
        firstsight.trends.run(tmp_path, onsets, out=out, webhook="CHAT", backtest=False, seed=number)
        assert bool(channel.texts) == bool(number)
        (out / "verdicts.csv").write_text("topic,time,verdict\ntopic2,2024-05-01 12:00,wrong\n")
    topics = [text.partition("\n")[0].removeprefix("Rising: ") for text in channel.texts]
    trends = fitted.onsets["topic"][fitted.onsets["onset"] > START + pd.Timedelta(days=2.15)][:-1]
    assert [topics.count(topic) for topic in trends] == [1] * len(trends)

    (out / "verdicts.csv").write_text("topic,time,verdict\ntopic2,2024-05-01 12:00,maybe\n")
    request.getfixturevalue("prefect_server")
    for fit in (firstsight.trends.run, deployed_trends.refit):
        with pytest.raises(firstsight.InputError, match='"maybe" is no verdict'):
            fit([str(tmp_path)], onsets=str(onsets), out=str(out))


def test_a_test_message_arrives_and_a_mistake_is_one_line_without_the_url(channel, cli, monkeypatch):
    assert cli("trends", "check-webhook", "CHAT").code == 0
    assert channel.texts == ["This is a test from firstsight. New stories will appear here."]
    channel.failures = [404, 404]
    monkeypatch.setenv("TYPO", SECRET)
    for name, message in {
        "CHAT": "answered with status 404",
        "UNSET_CHAT": "set the environment variable UNSET_CHAT",
        "TYPO": "holds no webhook's URL",
        os.environ["CHAT"]: "takes the bare name of an environment variable",
    }.items():
        result = cli("trends", "check-webhook", name)
        assert (result.code, message in result.err, SECRET in result.err) == (1, True, False)


def test_failing_runs_and_stale_input_are_each_told_once(fitted, out, channel, prefect_server, tmp_path):
    def update(source, stale_after="50000d"):
        settings = {"webhook": "CHAT", "stale_after": stale_after, "report": False}
        deployed_trends.update([str(source)], str(out), settings=settings)

    for _ in range(2):
        with pytest.raises(firstsight.InputError):
            update(tmp_path / "missing")
    for stale_after in ("1h", "1h", "50000d", "1h"):
        update(fitted.root / "past.parquet", stale_after)
    with pytest.raises(firstsight.InputError):
        update(tmp_path / "missing")
    kinds = [re.search("no such file|STALE", text)[0] for text in channel.texts]
    assert kinds == ["no such file", "STALE", "STALE", "no such file"]


def test_a_story_is_posted_again_only_far_past_its_forecast_and_never_for_a_new_id(out, channel, monkeypatch):
    use_model(str(out), None)
    firstsight.trends.scan(out / "counts.zarr", out / "model.zarr", out / "scores.zarr")
    chat.mark_history(str(out))

    def post(**changes):
        monkeypatch.setattr(chat, "stories", lambda *_, since: pd.DataFrame([STORY | changes]))
        return chat.post_new_stories(str(out), Webhook("CHAT"), UpdateSettings()).messages

    assert [post(), post(posts=2000), post(id="other")] == [1, 0, 0]
    assert [post(posts=3000), post(posts=9000), post(id="third", topics="flood")] == [1, 0, 1]
    assert channel.texts[0].splitlines()[:3] == [
        "Rising: Blast at the port",
        "Topics: blast, port",
        "120 posts by 95 authors, 80 distinct texts; usually 4 posts",
    ]
    assert re.match("Far past its forecast.*3,000 posts.*Up from 120 posts", channel.texts[1], re.DOTALL)


def test_a_backlog_outlasts_an_outage_and_stories_that_are_always_refused_hold_back_none(
    out, channel, monkeypatch
):
    use_model(str(out), None)
    scores = firstsight.trends.scan(out / "counts.zarr", out / "model.zarr", out / "scores.zarr")
    chat.mark_history(str(out))
    last, record = scores.indexes["time"][-1], chat._Record.read(file := chat._file(RunFolder(out)))
    record.start = record.checked = (last - pd.Timedelta(days=30)).isoformat()  # this run brings a month
    record.write(file)
    times = [last - pd.Timedelta(days=days) for days in (25, 20, 15, 1)]
    rows = pd.DataFrame(
        STORY | {"id": name, "topics": name, "time": time, "last_alert": time}
        for name, time in zip(["bad1", "bad2", "old", "new"], times, strict=True)
    )
    monkeypatch.setattr(chat, "stories", lambda _, since: rows[rows["last_alert"] >= since])
    post = Webhook._post_json
    monkeypatch.setattr(
        Webhook, "_post_json", lambda own, text: "said no" if "bad" in text else post(own, text)
    )
    runs = [chat.post_new_stories(str(out), Webhook("CHAT"), UpdateSettings()) for _ in range(3)]
    assert [(run.messages, bool(run.fault)) for run in runs] == [(0, True), (2, True), (0, True)]
    assert story_ids(channel.texts) == ["old", "new"]

    record = chat._Record.read(file)
    record.failing_since = (last - pd.Timedelta(days=8)).isoformat()
    record.write(file)
    runs = [chat.post_new_stories(str(out), Webhook("CHAT"), UpdateSettings()) for _ in range(2)]
    assert [(run.messages, bool(run.fault)) for run in runs] == [(0, True), (0, False)]


@pytest.fixture
def month_behind(out, monkeypatch):
    """The record of a webhook that was last sent anything a month ago, and stories of that month."""
    use_model(str(out), None)
    scores = firstsight.trends.scan(out / "counts.zarr", out / "model.zarr", out / "scores.zarr")
    chat.mark_history(str(out))
    last, record = scores.indexes["time"][-1], chat._Record.read(file := chat._file(RunFolder(out)))
    record.start = record.checked = (last - pd.Timedelta(days=30)).isoformat()
    record.write(file)
    times = {f"hours{hours}": last - pd.Timedelta(hours=hours) for hours in (600, 180, 120)}
    rows = pd.DataFrame(STORY | {"id": n, "topics": n, "time": t, "last_alert": t} for n, t in times.items())
    monkeypatch.setattr(chat, "stories", lambda _, since: rows[rows["last_alert"] >= since])
    return record


@pytest.mark.parametrize("was_failing", [False, True])
def test_a_webhook_that_is_put_back_is_sent_only_the_last_week(was_failing, month_behind, out, channel):
    month_behind.failing_since = month_behind.checked if was_failing else None
    month_behind.write(chat._file(RunFolder(out)))
    post_to_chat(RunFolder(out), UpdateSettings(), is_live=False)
    chat.post_new_stories(str(out), Webhook("CHAT"), UpdateSettings())
    assert story_ids(channel.texts) == ["hours120"]


def test_a_run_that_is_killed_before_it_posts_a_backlog_loses_none_of_it(month_behind, out, channel):
    chat.mark_history(str(out))
    chat.post_new_stories(str(out), Webhook("CHAT"), UpdateSettings())
    assert story_ids(channel.texts) == ["hours600", "hours180", "hours120"]


def test_a_story_is_remembered_for_as_long_as_an_alert_may_join_it(out, channel, monkeypatch):
    use_model(str(out), None)
    scores = firstsight.trends.scan(out / "counts.zarr", out / "model.zarr", out / "scores.zarr")
    horizon = pd.Timedelta(seconds=scores.attrs["horizon"] * scores.attrs["bin_seconds"])
    last, quiet = scores.indexes["time"][-1], pd.DataFrame([STORY])
    monkeypatch.setattr(chat, "STILL_NEWS", pd.Timedelta(0))  # as if the horizon were over a day
    monkeypatch.setattr(chat, "stories", lambda *_, since: quiet.assign(last_alert=last - 2.5 * horizon))
    chat.mark_history(str(out))
    monkeypatch.setattr(chat, "stories", lambda *_, since: quiet.assign(last_alert=last))
    assert chat.post_new_stories(str(out), Webhook("CHAT"), UpdateSettings()).messages == 0


@pytest.mark.parametrize(
    ("url", "host", "answer", "text_of"),
    [
        (
            "https://hooks.slack.com/services/T1/B2/hunter2",
            "hooks.slack.com",
            200,
            lambda body: body["attachments"][0]["text"],
        ),
        ("https://ptb.discord.com/api/webhooks/1/hunter2", "discord.com", 204, lambda body: body["content"]),
        (
            "https://a.logic.azure.com:443/workflows/w1/triggers/manual/paths/invoke?api-version=2016-06-01&sig=hunter2",
            "a.logic.azure.com",
            202,
            lambda body: body["attachments"][0]["content"]["body"][-1]["text"],
        ),
        (
            "https://a.b.environment.api.powerplatform.com:443/powerautomate/automations/direct/workflows/w1"
            "/triggers/manual/paths/invoke?api-version=1&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig=hunter2",
            "a.b.environment.api.powerplatform.com",
            202,
            lambda body: body["attachments"][0]["content"]["body"][-1]["text"],
        ),
    ],
    ids=["Slack", "Discord", "Teams on Logic Apps", "Teams on Power Automate"],
)
def test_each_service_gets_its_own_form_and_no_post_can_ping(monkeypatch, url, host, answer, text_of):
    sent = []

    def intercept(adapter, request, **options):
        sent.append(request)
        response = requests.Response()
        response.status_code, response._content = answer, b"ok"
        return response

    # Nothing leaves the process.
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", intercept)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("a request was not intercepted"))
    monkeypatch.setattr(Webhook, "_post_json", lambda *_: pytest.fail("Apprise does not know this URL"))
    monkeypatch.setenv("CHAT", url)
    hostile = {
        "title": PINGS,
        "example_text": [PINGS, *["*_" * 3000] * 4],
        "example_link": ["https://a.test/@everyone"] * 5,
    }
    Webhook("CHAT").post(story_message(SimpleNamespace(**STORY | hostile), pd.Timedelta("1h")))
    ((request, body),) = [(request, json.loads(request.body)) for request in sent]
    assert (request.url.split("/")[2].removesuffix(":443"), SECRET in request.url) == (host, True)
    assert text_of(body).startswith("Rising")
    assert text_of(body).endswith("Story abc")
    assert len(text_of(body)) <= 2000
    assert not re.search(
        r"<[!@a]|@\w|\]\(|mention|apprise", json.dumps(body, ensure_ascii=False), re.IGNORECASE
    )

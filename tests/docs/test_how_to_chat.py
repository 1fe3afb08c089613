"""docs/how-to-chat.md, typed into a shell, with a collector and a chat channel of the test's own."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import pandas as pd
import pytest
import xarray as xr

import firstsight

from support import newsroom
from support.chat import chat_channel, story_ids
from support.prefect_api import finish, trigger
from support.servers import free_ports, running

PAGE = Path(__file__).parents[2] / "docs/how-to-chat.md"


def commands():
    blocks = re.findall(r"^```sh\n(.*?)^```", PAGE.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    return re.findall(r"[^\n]*<<END\n.*?\nEND|[^\n]+", "".join(blocks), re.DOTALL)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_collectors_dumps_become_stories_in_a_channel(tmp_path):
    export, *setup, serve, show, mark = typed = commands()
    assert len(typed) < 10
    (port,), (posts, _) = free_ports(1), newsroom.stream()
    env = {name: value for name, value in os.environ.items() if name != "PREFECT_API_URL"} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PREFECT_HOME": str(tmp_path / "prefect"),
        "PREFECT_SERVER_UI_ENABLED": "false",
        "PREFECT_RUNNER_POLL_FREQUENCY": "1",
    }
    (dumps := tmp_path / "dumps").mkdir()
    is_new = posts["time"] >= newsroom.START + (newsroom.story_start(22) - 10) * newsroom.BUCKET
    is_over = posts["time"] >= newsroom.START + (newsroom.story_start(22) + 20) * newsroom.BUCKET
    posts[~is_new].to_json(dumps / "past.jsonl", orient="records", lines=True, date_format="iso")

    def shell(*lines):
        return ["bash", "-ec", "\n".join([export.replace("YOUR_WEBHOOK_URL", channel.url), *lines])]

    def enter(*lines):
        result = subprocess.run(shell(*lines), cwd=tmp_path, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    with chat_channel() as channel:
        enter(*setup)
        assert [text[:14] for text in channel.texts] == ["This is a test"]
        past = set(firstsight.trends.stories(tmp_path / "run/scores.zarr")["id"])
        with (
            running(shell(f"exec {serve} --port {port}"), tmp_path, env, port),
            httpx.Client(base_url=f"http://127.0.0.1:{port}/api/", timeout=120, trust_env=False) as api,
        ):
            posts[is_new & ~is_over].to_json(
                tmp_path / "new", orient="records", lines=True, date_format="iso"
            )
            (tmp_path / "new").rename(dumps / "new.jsonl")
            finish(api, trigger(api, "trends-update"))  # in place of waiting for its schedule
            posted = story_ids(channel.texts)
            assert len(posted) == len(set(posted) - past)
            assert all(any(f"lace{number}" in text for text in channel.texts) for number in (22, 23))
            listed = enter(show)  # which has room only for the largest
            assert all(f"lace{number}" in listed for number in (22, 23))
            marked, *_ = (story for story in posted if story in listed)
            enter(mark.replace("STORY_ID", marked))
            assert "Accepted" in finish(api, trigger(api, "trends-refit"))
            served = api.post("deployments/filter").json()
            assert [entry["schedules"][0]["active"] for entry in served] == [True, True]
    assert set(pd.read_csv(tmp_path / "run/verdicts.csv", dtype=str)["story"]) == {marked}
    assert xr.open_zarr(tmp_path / "run/counts.zarr").attrs["keep"] == "30d"

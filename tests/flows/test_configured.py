"""A run reports to a Prefect server however that is configured, and otherwise needs no Prefect."""

import os
import subprocess
import sys

import pytest
from prefect.settings import Settings

from firstsight.flows.server.configured import _has_prefect_settings

URL = "http://127.0.0.1:4200/api"  # only read back, never opened
PROFILES = f'active = "own"\n[profiles.own]\nPREFECT_API_URL = "{URL}"'


@pytest.fixture
def blank(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path))
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "mine"')
    (tmp_path / ".env").write_text("CHAT_URL=https://chat.test")


@pytest.mark.parametrize(
    ("variables", "files"),
    [
        ({"PREFECT_API_URL": URL}, {}),
        ({"prefect_api_url": URL}, {}),
        ({"PREFECT_PROFILES_PATH": "elsewhere.toml"}, {"elsewhere.toml": PROFILES}),
        ({}, {"profiles.toml": PROFILES}),
        ({}, {".env": f"PREFECT_API_URL={URL}"}),
        ({}, {"prefect.toml": f'api.url = "{URL}"'}),
        ({}, {"pyproject.toml": f'[tool.prefect]\napi.url = "{URL}"'}),
    ],
)
def test_each_way_to_name_a_server_is_noticed(blank, tmp_path, monkeypatch, variables, files):
    assert not _has_prefect_settings()
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert Settings().api.url == URL
    assert _has_prefect_settings()


def test_with_no_server_neither_a_step_nor_a_run_imports_prefect_or_other_slow_libraries(blank, trend_run):
    script = (
        "import sys, firstsight.cli.trends, firstsight.cli.images; from firstsight import images, trends\n"
        "trends.ingest, trends.fit, trends.scan, trends.backtest, trends.report, images.run\n"
        "assert trends.run(sys.argv[1], model=sys.argv[2], out='run')['alert'].any()\n"
        "assert not {'prefect', 'scipy.stats', 'sklearn'} & set(sys.modules)"
    )
    environment = os.environ | {"PREFECT_API_URL": ""}
    subprocess.run(
        [sys.executable, "-c", script, trend_run.counts, trend_run.model], env=environment, check=True
    )

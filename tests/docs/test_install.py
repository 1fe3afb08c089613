"""The package as a user installs it: outside the checkout, with the newest releases that it allows."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import firstsight

ROOT = Path(__file__).parents[2]
KERNEL = """
import numpy as np
from firstsight.kernels.distances import votes
votes.add_votes(np.zeros((1, 20)), np.zeros(20, np.intp), 1.0, np.zeros((1, 1)))
print(sum(votes.add_votes.stats.cache_hits.values()))
"""


@pytest.mark.slow
def test_a_read_only_install_caches_its_kernels_in_the_home_folder_and_runs_without_one(tmp_path):
    site, home = tmp_path / "site", tmp_path / "home"
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(firstsight.__file__).parent, site / "firstsight", ignore=skip)
    home.mkdir(0o555)
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    # Root obeys permissions only once it has given up the right to override them.
    obey = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    env = {k: v for k, v in os.environ.items() if k not in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}

    def cache_hits():
        command = [*obey, sys.executable, "-W", "error", "-c", KERNEL]
        return int(subprocess.check_output(command, cwd=site, env=env | {"HOME": str(home)}))

    assert cache_hits() == 0
    assert os.listdir(home) == []
    home.chmod(0o755)
    assert [cache_hits(), cache_hits()] == [0, 1]
    assert list(home.rglob("*.nbi"))
    assert not list(site.rglob("__pycache__"))


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("python", ["3.11", "3.13"])
def test_the_wheel_runs_the_demo(tmp_path, python):
    def uv(*args):
        subprocess.run(["uv", "--quiet", *args], cwd=tmp_path, check=True)

    if subprocess.run(["uv", "python", "find", "--no-project", python], capture_output=True).returncode:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Python {python} is not on the PATH")
    uv("build", ROOT, "--out-dir", "dist")  # by way of the source archive, so that is tested too
    uv("venv", "--python", python, "venv")
    uv("pip", "install", "--python", "./venv", *tmp_path.glob("dist/*.whl"))
    env = {k: v for k, v in os.environ.items() if k not in ("PREFECT_API_URL", "NUMBA_BOUNDSCHECK")}
    env["PREFECT_HOME"] = str(tmp_path / "prefect")
    command = [tmp_path / "venv/bin/firstsight", "demo", "demo"]
    result = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert not re.search("(?i)warn|Traceback", result.stderr), result.stderr
    assert int(re.search(r"(\d+) of 5 stories", result.stdout)[1]) >= 4
    reports = re.findall(r"^Open (.*)", result.stdout, re.MULTILINE)
    assert [b"<h1" in (tmp_path / report).read_bytes() for report in reports] == [True, True]

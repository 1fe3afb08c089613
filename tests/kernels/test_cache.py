"""Compiled code is reused, but never for another processor, width or source."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import firstsight
from firstsight.kernels.simd.lanes import WIDTH

SCRIPT = """
import numpy as np
from firstsight.kernels.distances import votes
total = np.full((1, 1), -np.inf)
votes.add_votes(np.zeros((1, 20)), np.zeros(20, np.intp), 1.0, total)
print(sum(votes.add_votes.stats.cache_hits.values()), round(np.exp(total.item())))
"""


@pytest.fixture
def run(tmp_path):
    """Runs a kernel from a copy of the package; gives whether it came from the cache, and its result."""
    skip = shutil.ignore_patterns("__pycache__")
    shutil.copytree(Path(firstsight.__file__).parent, tmp_path / "firstsight", ignore=skip)

    def call(**variables):
        environment = {
            name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"
        } | variables
        output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)
        return tuple(map(int, output.split()))

    return call


def test_a_cache_serves_only_the_processor_width_and_source_that_it_was_compiled_for(run, tmp_path):
    assert [run(), run()] == [(0, 20), (1, 20)]
    assert run(NUMBA_CPU_NAME="generic") == (0, 20)
    assert run(FIRSTSIGHT_LANES="2") == (0, 20)
    # The kernel is in distances/, and inlines `total` from simd/. Make that return one lane's votes only.
    lanes = tmp_path / "firstsight/kernels/simd/lanes.py"
    lanes.write_text(lanes.read_text().replace("builder.fadd(a, b)", "_lesser(builder, a, b)"))
    assert run() == (0, 20 // WIDTH)


def test_importing_the_package_loads_nothing_heavy():
    script = (
        "import firstsight, sys; print({'numpy', 'numba', 'xarray', 'dask', 'prefect'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"

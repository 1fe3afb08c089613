import pytest

from firstsight.pipelines.runtime.blocks import deliver
from firstsight.pipelines.trends.fit.step import fit
from firstsight.storage.files.fingerprints import fingerprint
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.store.plans import Block, Grid, Plan

from support.made_up import world


@pytest.fixture(scope="session")
def model():
    return fit(*world(0))


@pytest.fixture(scope="session")
def paper_model():
    return fit(*world(0), method="paper", window=10, history=24, smoothing=6, gamma=1, persistence=2)


@pytest.fixture(params=["model", "paper_model"])
def any_model(request):
    return request.getfixturevalue(request.param)


def _as_block(values):
    return {"count": values}


@pytest.fixture
def store(tmp_path):
    """Writes counts as a store with blocks of a given shape, and gives its path."""

    def write(counts, topics, steps, name="counts.zarr"):
        values = counts["count"].values
        grid = Grid(dict(counts["count"].sizes), {"topic": topics, "time": steps})
        parts = {key: values[tuple(grid.region(key).values())] for key in grid.keys()}  # noqa: SIM118
        blocks = {
            key: Block(fingerprint(part), _as_block, [part]) for key, part in parts.items() if part.any()
        }
        frame = COUNTS.dataset({name: counts[name].values for name in counts.variables if name != "count"})
        deliver(Plan(COUNTS, {}, frame, grid, {"count": values.dtype}, blocks), tmp_path / name, False, "")
        return tmp_path / name

    return write

"""Running on a Dask cluster."""

import time

import pytest

from firstsight import InputError
from firstsight.pipelines.runtime.cluster import check_visible, run_tasks, use_cluster
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.files.locations import Location
from firstsight.storage.schemas.trends import COUNTS
from firstsight.storage.store.outputs import open_output


def test_a_path_that_workers_cannot_see_is_refused_by_name(tmp_path, scheduler):
    with use_cluster(Settings(scheduler=scheduler)), open_output(tmp_path / "out", COUNTS) as output:
        check_visible(output, Location.of(tmp_path), None)
        with pytest.raises(InputError, match=r"missing\.csv: the cluster's workers cannot see"):
            check_visible(Location.of(tmp_path / "missing.csv"), output)
        output.lease.file.remove()  # as for a worker with a folder of its own by that name
        with pytest.raises(InputError, match="out: the cluster's workers cannot see"):
            check_visible(output)


def test_a_run_that_fails_waits_for_its_other_tasks(tmp_path, scheduler):
    def slow():
        (tmp_path / "begun").touch()
        time.sleep(1)
        (tmp_path / "written").touch()

    def failing():
        while not (tmp_path / "begun").exists():
            time.sleep(0.01)
        raise RuntimeError

    with use_cluster(Settings(scheduler=scheduler)):
        with pytest.raises(RuntimeError):
            list(run_tasks([(slow, ()), (failing, ())], ""))
        assert (tmp_path / "written").exists()

import os

import pytest

from firstsight.storage.files import locations

from support.s3_proxy import s3_proxy


@pytest.fixture(params=["disk", "s3"])
def out(request, tmp_path):
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('bucket')}/out.zarr"


@pytest.fixture
def faults(bucket, monkeypatch):
    """The list of `Fault`s that firstsight's requests to S3 meet. Each is tried twice."""
    with s3_proxy(os.environ["AWS_ENDPOINT_URL"]) as (url, faults):
        monkeypatch.setitem(locations._OPTIONS, "endpoint_url", url)
        monkeypatch.setitem(locations._OPTIONS, "config_kwargs", {"retries": {"total_max_attempts": 2}})
        yield faults

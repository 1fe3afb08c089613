"""Secrets, retries and cluster classes."""

import json

import duckdb
import pytest
from botocore.exceptions import EndpointConnectionError, NoCredentialsError

import firstsight
from firstsight.pipelines.runtime.cluster import current_client, thread_count
from firstsight.pipelines.runtime.cluster_class import Cluster, start_cluster
from firstsight.pipelines.runtime.faults import is_transient
from firstsight.pipelines.runtime.settings import Settings
from firstsight.storage.files.locations import Location
from firstsight.storage.store.lease import BusyError, Lease


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:hunter2/x@bucket/posts.csv",
        "ftp://me:hunter2@{own}/posts.csv",
        "ftp://ann@lab.test:hunter2@{own}/posts.csv",
        "ftp://ann:a/hunter2@{own}/posts.csv",
        "http://hunter2@{own}/posts.csv",
        "http://{own}/posts.csv?X-Amz-Signature=hunter2",
    ],
)
def test_a_url_with_a_secret_is_refused_and_not_repeated(url, own_address, cli, tmp_path):
    url = url.format(own=own_address)
    (dump := tmp_path / "counts.csv").write_text("time,topic,count\n2024-05-01,a,1\n")
    out = ["--out", tmp_path / "out"]
    for args in (
        ["ingest", url, *out],
        ["ingest", dump, "--out", url],
        ["run", dump, *out, "--watchlist", url],
    ):
        result = cli("trends", *args)
        assert "has a password or a query" in result.err
        assert "hunter2" not in result.err
    assert list(tmp_path.iterdir()) == [dump]


@pytest.mark.parametrize(
    "url",
    ["s3://b/day-??.csv", "s3://b/t=12:00/me@x.csv", "http://127.0.0.1:9/me@x.csv", "abfs://box@account/a"],
)
def test_a_url_that_only_looks_like_one_is_taken(url):
    assert Location.of(url).url == url


def test_an_outage_or_a_full_disk_is_transient_and_missing_credentials_will_not():
    assert is_transient(EndpointConnectionError(endpoint_url="http://127.0.0.1:9"))
    assert is_transient(duckdb.IOException("No space left on device"))
    assert not is_transient(NoCredentialsError())
    assert is_transient(BusyError(), wait_for_others=True)
    assert not is_transient(BusyError())


def test_s3_being_down_is_one_message(cli, own_address, monkeypatch):
    def down(self):
        raise EndpointConnectionError(endpoint_url=own_address)

    monkeypatch.setattr(Location, "read", down)
    assert cli("show", "counts.zarr").err.startswith("Error: Could not connect")


def test_a_retry_takes_the_lease_that_an_outage_kept_it_from_deleting(tmp_path, monkeypatch):
    def down(self):
        raise EndpointConnectionError(endpoint_url="http://127.0.0.1:9")

    file = Location.of(tmp_path / "lease.json")
    first = Lease(file, file)
    with pytest.raises(BusyError):
        Lease(file, file)
    with monkeypatch.context() as patch:
        patch.setattr(Location, "remove", down)
        first.release()
    second = Lease(file, file)
    assert second.is_held()
    second.release()


def test_a_cluster_class_is_started_for_the_run_and_closed_after_it(monkeypatch):
    monkeypatch.setenv("CLUSTER_HOST", "127.0.0.1")
    options = {
        "host": "$CLUSTER_HOST",
        "n_workers": 1,
        "threads_per_worker": 3,
        "dashboard_address": "127.0.0.1:0",
    }
    with start_cluster(Cluster(name="distributed.LocalCluster", options=options), Settings()):
        cluster = current_client().cluster
        assert thread_count() == 3
    assert cluster.status.name == "closed"


@pytest.mark.parametrize(
    ("name", "message"), [("nowhere.Cluster", "install"), ("builtins.dict", "not a Dask")]
)
def test_only_a_cluster_class_is_started(name, message):
    with pytest.raises(firstsight.InputError, match=message), start_cluster(Cluster(name=name), Settings()):
        pass


@pytest.mark.parametrize(
    "options",
    [
        {"env": {"AWS_SECRET_ACCESS_KEY": "hunter2"}},
        {"spec": {"worker": {"containers": [{"env": [{"name": "API_TOKEN", "value": "hunter2"}]}]}}},
        {"job_script_prologue": ["export AWS_SECRET_ACCESS_KEY='hunter2'"]},
        {"preload": "s3://key:hunter2@bucket/setup.py"},
    ],
)
def test_a_secret_in_a_clusters_options_is_refused_before_any_server_sees_it(options, cli, tmp_path):
    cluster = {"name": "a.B", "options": options}
    with pytest.raises(ValueError, match=r"written out|has a password") as refusal:
        Cluster(**cluster)
    entry = {"name": "a", "entrypoint": "nowhere.flow", "parameters": {"cluster": cluster}}
    (file := tmp_path / "prefect.yaml").write_text(json.dumps({"deployments": [entry]}))
    message = cli("serve", "--deployments", file).err
    assert "written out" in message or "has a password" in message
    assert "hunter2" not in message + str(refusal.value)


def test_a_secret_may_be_named_in_a_clusters_options():
    stored = {"name": "API_TOKEN", "valueFrom": {"secretKeyRef": {"name": "s3", "key": "token"}}}
    options = {"env": [stored, {"name": "PASSWORD", "value": "${WORD}"}], "secretName": "s3"}
    assert Cluster(name="a.B", options=options).options == options

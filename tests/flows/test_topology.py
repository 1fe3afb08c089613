"""The topology of deploy/compose.yaml, as processes that share no folder."""

import io
import json
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import pytest
import s3fs
import xarray as xr

from firstsight.flows.deployments import DEPLOYMENTS
from firstsight.pipelines.images.demo import generate

from support.history import between
from support.prefect_api import events, finish, trigger
from support.servers import PYTHON, SECRET, Seaweed, dask_cluster, free_ports, prefect_at, running, wait_for

DEPLOY = Path(__file__).parents[2] / "deploy"


def needs(program):
    """CI installs the program, so there its absence is a failure."""
    return pytest.mark.skipif(not shutil.which(program) and not os.environ.get("CI"), reason=f"no {program}")


@pytest.mark.slow
@needs("weed")
@pytest.mark.timeout(900)
def test_each_deployment_runs_on_a_worker_a_cluster_and_s3(fitted, tmp_path, site_env):
    s3, (port,), prefect = Seaweed(tmp_path / "s3"), free_ports(1), [*PYTHON, "prefect"]
    url, bucket = f"http://127.0.0.1:{port}/api/", s3.bucket
    env = site_env | s3.env | {"PREFECT_API_URL": url}
    images, random = generate(tmp_path / "images"), np.random.default_rng(0)
    queries, references = random.normal(size=(5, 8)), random.normal(size=(4, 20))
    with (
        prefect_at(port, tmp_path / "server", env),
        running(
            [*prefect, "worker", "start", "--pool", "firstsight", "--type", "process"],
            tmp_path / "worker",
            env,
        ),
        s3.up(),
        dask_cluster(tmp_path / "dask", env) as (address, _),
        httpx.Client(base_url=url, timeout=60) as api,
    ):
        with pytest.raises(PermissionError):
            s3fs.S3FileSystem(**s3.options | {"secret": "wrong"}).cat_file(f"{bucket}/ready")
        s3.fs.put(str(tmp_path / "images"), f"{bucket}/images-in", recursive=True)
        s3.fs.pipe(f"{bucket}/dumps/past.parquet", between(fitted.counts, 0, 2))
        s3.fs.pipe(f"{bucket}/onsets.parquet", between(fitted.onsets, 0, 2, "onset"))
        for name, values in {"queries": queries, "references": references}.items():
            np.save(content := io.BytesIO(), values)
            s3.fs.pipe(f"{bucket}/{name}.npy", content.getvalue())
        s3.fs.pipe(f"{bucket}/train.tsv", b"1\t1\t2\t3\n1\t1\t2\t4\n2\t3\t2\t1\n2\t4\t2\t1\n")
        s3.fs.pipe(f"{bucket}/test.tsv", b"2\t5\t2\t1\n1\t1\t2\t5\n")
        wait_for(lambda: api.get("work_pools/firstsight").is_success)
        file = DEPLOY / "prefect.yaml"
        subprocess.run(
            [*prefect, "--no-prompt", "deploy", "--all", "--prefect-file", file],
            env=env,
            cwd=tmp_path,
            check=True,
        )

        def run(jobs):
            answers = [
                trigger(api, name, **job | {"settings": job.get("settings", {}) | {"scheduler": address}})
                for name, job in jobs.items()
            ]
            return {name: finish(api, answer) for name, answer in zip(jobs, answers, strict=True)}

        def opened(name):
            return xr.open_zarr(f"{bucket}/{name}.zarr", storage_options=s3.options)

        trends = {"sources": [f"{bucket}/dumps"], "out": f"{bucket}/trends"}
        artifacts = run(
            {
                "trends-refit": trends | {"onsets": f"{bucket}/onsets.parquet"},
                "images-fit": {
                    "sources": [f"{bucket}/images-in/train"],
                    "out": f"{bucket}/images",
                    "words": f"{bucket}/images-in/words.txt",
                    "settings": {"unseen": ",".join(images.unseen)},
                },
                "series-distances": {
                    "queries": f"{bucket}/queries.npy",
                    "references": f"{bucket}/references.npy",
                    "out": f"{bucket}/distances.zarr",
                },
            }
        )
        s3.fs.pipe(f"{bucket}/dumps/new.parquet", between(fitted.counts, 2, 3))
        artifacts |= run(
            {
                "trends-update": trends,
                "series-classify": {
                    "train": f"{bucket}/train.tsv",
                    "test": f"{bucket}/test.tsv",
                    "out": f"{bucket}/labels.zarr",
                },
                "images-predict": {"sources": [f"{bucket}/images-in/new"], "out": f"{bucket}/images"},
            }
        )
        assert artifacts.keys() == {entry["name"] for entry in DEPLOYMENTS}
        assert all(bucket in artifact for artifact in artifacts.values())

        assert opened("trends/models/000001")["label"].any()
        assert opened("trends/counts")["count"].sum() == fitted.counts["count"].sum()
        log = pd.read_parquet(f"{bucket}/trends/alerts_sent.parquet", storage_options=s3.options)
        assert opened("trends/scores")["alert"].sel(time="2024-05-03").sum() == len(log) > 0
        wait_for(lambda: len(events(api, "alert")) == len(log), 60)
        assert events(api, "model.accepted")
        predictions = opened("images/predictions").load()
        assert (predictions["label"] == predictions["true_label"]).mean() > 0.6
        assert opened("labels")["label"].values.tolist() == ["2", "1"]
        windows = np.lib.stride_tricks.sliding_window_view(references, 8, axis=1)
        expected = ((queries[:, None, None] - windows) ** 2).sum(axis=3).min(axis=2)
        np.testing.assert_allclose(opened("distances")["distance"], expected, rtol=1e-3)

        kept = [*(tmp_path / "prefect").glob("prefect.db*"), *tmp_path.rglob("log")]
        contents = [*s3.fs.cat(s3.fs.find(bucket)).values(), *(path.read_bytes() for path in kept)]
        assert not any(SECRET.encode() in content for content in contents)


@needs("docker-compose")
def test_compose_takes_its_file_and_publishes_only_on_loopback():
    command = ["docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json"]
    assert b"choose a" in subprocess.run(command, capture_output=True).stderr
    keys = {"FIRSTSIGHT_S3_KEY": "key", "FIRSTSIGHT_S3_SECRET": "secret"}
    services = json.loads(subprocess.check_output(command, env=os.environ | keys))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }

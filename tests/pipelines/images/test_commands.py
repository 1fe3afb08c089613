"""The commands and the flow, on the demo's dumps and on real features."""

import json
import subprocess
import sys

import numpy as np
import pytest
import xarray as xr

from firstsight import images
from firstsight.pipelines.images import demo


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    return demo.generate(tmp_path_factory.mktemp("dumps"))


def test_the_steps_lead_from_dumps_to_figures(cli, dumps, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli("images", "ingest", dumps.train, "--out", "train").code == 0
    assert cli("images", "ingest", dumps.new, "--out", "new").code == 0
    options = ["--words", dumps.words, "--unseen", "cat,truck", "--method", "paper", "--layers", "1"]
    assert cli("images", "fit", "train", *options, "--out", "model").code == 0
    assert "of 1,200 images as novel" in cli("images", "predict", "new", "--model", "model", "--out", "p").out
    assert json.loads(cli("images", "evaluate", "p", "--json").out)["zero_shot_accuracy"] > 0.9
    assert "Their harmonic mean" in cli("images", "evaluate", "p").out
    refused = cli("images", "fit", "train", "--words", dumps.words, "--unseen", "trucks", "--out", "other")
    assert refused.code == 1
    assert 'no vector for "trucks" (close: "truck"' in refused.err


def test_single_steps_load_neither_prefect_nor_scikit_learn():
    script = "import sys, firstsight.images as i; i.ingest, i.fit, i.predict, i.evaluate; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"prefect", "sklearn", "scipy.optimize", "h5py"} & set(loaded.split())


def test_the_flow_writes_its_stores_and_follows_a_refit(cli, dumps, prefect_server, tmp_path):
    options = ["--words", dumps.words, "--unseen", ",".join(dumps.unseen)]
    assert cli("images", "run", dumps.train, dumps.new, *options, "--out", tmp_path).code == 0
    assert {path.name for path in tmp_path.iterdir()} >= {"features.zarr", "model.zarr", "predictions.zarr"}
    found = xr.open_zarr(tmp_path / "predictions.zarr").compute()
    cats = found["label"].values[found["true_label"].values == "cat"]
    assert (cats == "cat").mean() > 0.5
    assert f"cat, never trained on: found and named {(cats == 'cat').mean():.0%}" in demo.findings(tmp_path)

    options = {"unseen": dumps.unseen, "keep_seen": 0.5, "overwrite": True}
    again = images.run(tmp_path / "train.zarr", dumps.new, dumps.words, tmp_path, **options)
    assert again["is_novel"].values.sum() > 2 * found["is_novel"].values.sum()


def test_the_flow_refuses_a_missing_path_before_it_starts(cli, dumps, tmp_path):
    refused = cli("images", "run", dumps.train, tmp_path / "absent", "--out", tmp_path / "run")
    assert (refused.code, "absent: no such file" in refused.err) == (1, True)
    assert not (tmp_path / "run").exists()


def measured(data, name, words, unseen, **options):
    train, test = (images.ingest(data / "images" / name / f"{part}.npz") for part in ("train", "test"))
    model = images.fit(train, data / "words" / words, unseen=unseen, **options)
    share = {} if options.get("method") == "paper" else {"novel_share": 0.5}  # H rewards flagging
    return images.evaluate(images.predict(test, model, **share).compute())


def test_the_papers_method_finds_real_cats_and_trucks(data):
    result = measured(data, "cifar10", "huang_50d.txt.gz", "cat,truck", method="paper")
    assert result["zero_shot_accuracy"] >= 0.9
    assert result["harmonic_mean"] >= 0.5
    assert np.interp(0.7, result["curve_seen"], result["curve_unseen"]) >= 0.4


def test_the_default_names_twenty_real_classes(data):
    unseen = np.unique(np.load(data / "images" / "cifar100" / "train.npz")["labels"])[::5].tolist()
    result = measured(data, "cifar100", "minilm_384d.txt.gz", unseen)
    # One split strays about 5 points from the mean of many, which benchmarks/images.py measures.
    assert result["zero_shot_accuracy"] >= 0.4
    assert result["harmonic_mean"] >= 0.36

"""`firstsight show`."""

import csv
import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import firstsight


@pytest.fixture
def stored(trend_run):
    return xr.open_zarr(trend_run.scores, group="alerts")[["topic", "time", "score", "forecast"]].to_pandas()


def test_a_table_says_what_the_store_holds_and_lists_its_stories(trend_run, stored, cli):
    out = cli("show", trend_run.scores).out
    assert "scores: 60 topics" in out
    assert "buckets of 2min, from 2024-05-01 00:00:00 to 2024-05-02 23:58:00 UTC" in out
    assert f"and {len(stored) - 10} more" in out
    assert "\x1b" not in cli("show", trend_run.scores, "--top", 1000).out


def test_the_short_list_is_ranked_recent_and_without_muted_topics(trend_run, stored, tmp_path):
    recent = stored[stored["time"] >= pd.Timestamp("2024-05-02 12:00")]
    recent = recent.sort_values(["forecast", "score"], ascending=False)
    first, second, *rest = recent["topic"].unique()
    (tmp_path / "muted.txt").write_text(f"\ufeff#{second.upper()} \r\n\r\n", newline="")
    rows = firstsight.show(trend_run.scores, since="12h", top=3, mute=first, mute_file=tmp_path / "muted.txt")
    assert rows["topic"].tolist() == recent["topic"][recent["topic"].isin(rest)].tolist()[:3]


def test_json_keeps_names_as_they_are_and_csv_keeps_them_from_running(trend_run, stored, cli):
    rows = json.loads(cli("show", trend_run.scores, "--format", "json").out)
    assert [row["topic"] for row in rows] == stored["topic"].tolist()
    assert rows[0]["time"] == f"{stored['time'].iloc[0].isoformat()}Z"
    cells = list(csv.DictReader(io.StringIO(cli("show", trend_run.scores, "--format", "CSV").out)))
    assert {row["topic"] for row in cells} == set(stored["topic"].replace("=1+1", "'=1+1"))
    assert "'=1+1" in {row["topic"] for row in cells}


@pytest.mark.parametrize(
    ("name", "start"), [("counts", "counts: "), ("model", "trend model: "), ("backtest", "backtest: ")]
)
def test_every_kind_of_store_is_shown(trend_run, cli, name, start):
    assert cli("show", getattr(trend_run, name)).out.startswith(start)


def test_counts_are_shown_by_their_busiest_topics(trend_run, cli):
    dataset = xr.open_zarr(trend_run.counts)
    totals = dataset["count"].sum("time").to_series().sort_values(ascending=False, kind="stable")
    for counts in (trend_run.counts, dataset.load()):
        assert firstsight.show(counts, top=100).to_numpy().tolist() == [[*row] for row in totals.items()]
    listed = cli("show", trend_run.counts, "--top", 1).out.split("\n\n")[1].split()
    assert listed == ["topic", "posts", totals.index[0], str(totals.iloc[0])]


def test_a_runs_folder_stands_for_its_scores(trend_run, cli, tmp_path):
    shutil.copytree(trend_run.scores, tmp_path / "scores.zarr")
    assert cli("show", tmp_path).out == cli("show", trend_run.scores).out
    assert firstsight.show(tmp_path).equals(firstsight.show(trend_run.scores))
    with pytest.raises(firstsight.InputError, match=r'a folder of stores: name one of them, "scores\.zarr"'):
        firstsight.trends.stories(tmp_path)


def test_the_stores_of_images_are_shown_without_internals(cli, tmp_path):
    labels = np.repeat(["dog", "horse"], 20)
    features = np.random.default_rng(0).normal(size=(40, 4)) + 5 * (labels == "dog")[:, None]
    (tmp_path / "words.txt").write_text("dog 1 0\nhorse 0 1\n")
    train = firstsight.images.ingest(features, tmp_path / "train.zarr", labels=labels)
    model = firstsight.images.fit(train, tmp_path / "words.txt", out=tmp_path / "model.zarr")
    firstsight.images.predict(train, model, tmp_path / "predictions.zarr")
    assert cli("show", tmp_path / "model.zarr").out == "image model: 2 seen classes\n"
    first, _, header, *_ = cli("show", tmp_path).out.splitlines()
    assert first == "predictions: 40 images"
    assert {"image", "label", "confidence"} <= set(header.split())
    assert "fits_name" not in header
    assert "fits_name" in cli("show", tmp_path, "--details").out.splitlines()[-22]


def test_internals_are_printed_only_on_request(trend_run, cli, tmp_path):
    assert "bin_is_guess" not in cli("show", trend_run.counts).out
    assert "bin_is_guess" in cli("show", trend_run.counts, "--details").out
    command = "trends", "scan", trend_run.counts, "--model", trend_run.model, "--out", tmp_path / "scores"
    assert re.fullmatch(r".*scores holds \d+ stories\n", cli(*command).err)
    assert "computed 0 of" in cli("--verbose", *command).err


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["nowhere.zarr"], "no such store"),
        (["{dump}"], "not a firstsight store"),
        (["{counts}", "--since", "1h"], "--since picks alerts"),
        (["{scores}", "--since", "yesterday"], "--since yesterday: give a time"),
        (["{scores}", "--mute-file", "nowhere.txt"], "no such file"),
    ],
)
def test_a_mistake_is_one_message(trend_run, cli, args, message):
    result = cli("show", *(arg.format(**vars(trend_run)) for arg in args))
    assert (result.code, result.out, result.err.count("\n")) == (1, "", 1)
    assert message in result.err

"""`images label`: a curator's verdicts, and how they last."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import InputError, images

CLASSES = ["ant", "bee", "cow", "dog", "eel"]
MEANS = dict(zip([*CLASSES, "otter"], 7 * np.eye(12), strict=False))


def dump(path, prefix, classes, each=40):
    labels = np.repeat(classes, each)
    noise = np.random.default_rng(list(prefix.encode())).normal(size=(len(labels), 12))
    ids = [f"{prefix}/{name}/{row}" for row, name in enumerate(labels)]
    features = np.array([MEANS[name] for name in labels]) + noise
    np.savez(path, features=features, ids=ids, **({"labels": labels} if prefix == "train" else {}))


def steps(folder, batch):
    """What `run` does, without the time that Prefect takes."""
    train, model, features = (folder / f"run/{name}.zarr" for name in ("train", "model", "features"))
    images.fit(images.ingest(folder / "train.npz", train), out=model, text_encoder="none")
    images.ingest(folder / batch, features)
    images.predict(features, model, folder / "run/predictions.zarr", overwrite=True)
    images.discover(features, model, folder / "run/clusters.zarr", overwrite=True)


@pytest.fixture(scope="module")
def first_week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weeks")
    dump(folder / "train.npz", "train", CLASSES)
    for week in ("one", "two"):
        dump(folder / f"{week}.npz", week, [*CLASSES, "otter"])
    steps(folder, "one.npz")
    return folder


@pytest.fixture
def run(first_week, tmp_path, monkeypatch):
    shutil.copytree(first_week, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "run"


def verdicts(run, text, **options):
    (table := run.parent / "verdicts.csv").write_text(text)
    reviews = images.label(run, table, **{"refit": False} | options)
    return dict(zip(reviews["image"].values.tolist(), reviews["label"].values.tolist(), strict=True))


def members(run):
    return xr.open_zarr(run / "clusters.zarr")["image"].values.tolist()


def test_images_are_confirmed_corrected_dismissed_and_undone(run):
    table = "image,label,verdict\none/ant/0,,confirm\none/ant/1,Bee,\none/ant/2,,Dismissed\none/ant/3,,\n"
    found = verdicts(run, table + "train/ant/0,cow,correct\none/ant/4,unknown,\n")
    assert found == {
        "one/ant/0": "ant",
        "one/ant/1": "bee",
        "one/ant/2": "",
        "one/ant/4": "",
        "train/ant/0": "cow",
    }
    later = verdicts(run, "ID;Class;Verdict\none/ant/1;;undo\none/ant/2;Sea Lion;\none/ant/3;sea_lion;\n")
    del found["one/ant/1"]
    assert later == found | {"one/ant/2": "Sea Lion", "one/ant/3": "Sea Lion"}


def test_a_verdict_in_the_column_of_labels_is_no_new_class(run):
    found = verdicts(run, "image,label\none/ant/0,Confirmed\none/ant/1,dismiss\none/ant/2,undo\n")
    assert found == {"one/ant/0": "ant", "one/ant/1": ""}


def test_of_an_exported_table_only_the_rows_that_were_edited_count(run):
    rows = pd.read_csv(images.export(run, "all.csv"), index_col="image").assign(verdict="")
    flagged = rows.index[rows["is_novel"]][0]
    rows.loc[["one/ant/0", flagged], "label"] = "bee", rows["seen_label"][flagged]
    rows.loc["one/cow/80", "verdict"] = "confirm"
    expected = {"one/ant/0": "bee", "one/cow/80": "cow", flagged: rows["seen_label"][flagged]}
    assert verdicts(run, rows.to_csv().replace("False", "FALSE")) == expected
    with pytest.raises(InputError, match="which labels are yours"):
        verdicts(run, rows.drop(columns="is_novel").to_csv())


def test_a_group_is_added_to_a_model_by_its_rank_or_its_id(run):
    clusters = xr.open_zarr(run / "clusters.zarr")
    keys = "1", clusters["cluster_id"].values[0]
    one, other = (images.extend(run / "model.zarr", clusters=clusters, name=f"{key}=otter") for key in keys)
    assert one["seen_class"].values.tolist() == [*CLASSES, "otter"]
    xr.testing.assert_equal(one, other)


def test_a_group_is_named_less_the_members_that_do_not_belong(run):
    first, second, *rest = members(run)
    table = f"group,image,label,verdict\n1.0,NA,otter,\n,{first},,exclude\n,{second},eel,\n"
    expected = dict.fromkeys(rest, "otter") | {second: "eel"}
    assert verdicts(run, table, refit=True) == expected
    # The group has gone, and its rank with it.
    assert xr.open_zarr(run / "clusters.zarr").sizes["cluster"] == 0
    assert verdicts(run, table) == expected
    key = max(xr.open_zarr(run / "reviews.zarr")["cluster_id"].values)
    assert verdicts(run, f"group,verdict\n{key},undo\n") == {second: "eel"}


def test_a_named_group_is_learned_at_once_and_by_every_later_fit(run, cli):
    (run.parent / "table.csv").write_text("group,label\n1,otter\n")
    done = cli("images", "label", "run", "table.csv")
    assert (done.code, 'labelled, as "otter"' in done.out) == (0, True)
    assert "otter" in xr.open_zarr(run / "model.zarr")["seen_class"]
    for name in ("model", "features", "predictions", "clusters"):
        shutil.rmtree(run / f"{name}.zarr")
    (run.parent / "one.npz").unlink()
    steps(run.parent, "two.npz")
    labels = xr.open_zarr(run / "predictions.zarr")["label"].to_series()
    assert (labels[labels.index.str.contains("otter")] == "otter").mean() > 0.8
    assert members(run) == []


def test_run_keeps_the_labels_and_needs_no_overwrite(run):
    images.label(run, pd.DataFrame({"group": [1], "label": ["otter"]}), refit=False)
    for options in ({}, {"overwrite": True, "sample": 1000}):
        found = images.run("train.npz", ["one.npz", "two.npz"], out=run, text_encoder="none", **options)
        labels = found["label"].to_series()
        assert (labels[labels.index.str.contains("two/otter")] == "otter").mean() > 0.8


def test_a_dismissed_group_teaches_nothing_and_is_not_reported_again(run):
    verdicts(run, "cluster,verdict\n1,dismiss\n", refit=True)
    assert xr.open_zarr(run / "model.zarr")["seen_class"].values.tolist() == CLASSES
    assert members(run) == []


def test_an_id_that_a_later_batch_uses_again_keeps_both_verdicts(run):
    verdicts(run, "image,label\none/ant/0,ant\n")
    for name in ("features", "predictions", "clusters"):
        shutil.rmtree(run / f"{name}.zarr")
    np.savez("again.npz", features=MEANS["bee"][None], ids=["one/ant/0"])
    images.ingest("again.npz", run / "features.zarr")
    found = verdicts(run, "image,label\none/ant/0,bee\n")
    assert (found["one/ant/0"], sorted(found.values())) == ("bee", ["ant", "bee"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("nowhere,,ant,", 'names "nowhere"'),
        (",9,otter,", 'names the group "9"'),
        ("one/ant/0,,ant,\none/ant/0,,bee,", "different verdicts"),
        ("one/ant/0,,,maybe", 'the verdict "maybe"'),
        ("one/ant/0,,,correct", "without a label"),
        (",1,,exclude", "name the image"),
        (",,ant,", "no image or group"),
        ("one/ant/0,,,", "no row with a label"),
    ],
)
def test_a_bad_table_is_refused_whole(run, rows, message):
    held = verdicts(run, "image,label\none/ant/1,cow\n")
    with pytest.raises(InputError, match=message):
        verdicts(run, f"image,group,label,verdict\n{rows}\n")
    assert xr.open_zarr(run / "reviews.zarr")["label"].to_series().to_dict() == held


def test_a_folder_that_is_no_run_is_refused(run):
    with pytest.raises(InputError, match=r"no features\.zarr"):
        verdicts(run / "absent", "image,label\na,b\n")


def test_a_run_folder_on_s3_takes_verdicts_and_can_lose_them_all(run, bucket):
    images.ingest("one.npz", f"{bucket}/features.zarr")
    for verdict, left in (("dismiss", 1), ("undo", 0), ("dismiss", 1)):
        reviews = images.label(bucket, pd.DataFrame({"image": ["one/ant/0"], "verdict": [verdict]}))
        assert reviews.sizes["image"] == left

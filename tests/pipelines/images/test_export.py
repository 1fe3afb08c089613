"""`images export`, and `images search --like`, on a run of pictures."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from firstsight import InputError, images
from firstsight.pipelines.images.ingest import encoding
from firstsight.pipelines.images.reviews import read_reviews
from firstsight.storage.schemas.images import FEATURES
from firstsight.storage.store.inputs import Input

from support.picture_folders import Colours, paint

SEEN = {"red": (200, 40, 40), "green": (40, 200, 40), "yellow": (200, 200, 40), "black": (40, 40, 40)}
LABELS = {"red": "../red", "green": "Green", "yellow": "green", "black": "=black"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("pictures"), []
    for part, classes in (("train", SEEN), ("new", SEEN | {"blue": (40, 40, 220)})):
        for name, colour in classes.items():
            for number in range(30):
                paint(folder / part / name / f"{part}{name}{number}.png", colour, noise=20)
                rows += [(f"{name}/{part}{name}{number}.png", LABELS[name])] if part == "train" else []
    paint(folder / "new/again/newred0.png", SEEN["red"], noise=10)
    pd.DataFrame(rows, columns=["file", "label"]).to_csv(folder / "labels.csv", index=False)
    out = folder / "run"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "picture_encoder", Colours)
        train = images.ingest(folder / "train", out / "train.zarr", labels=folder / "labels.csv")
        images.fit(train, out=out / "model.zarr", text_encoder="none")
        images.ingest(folder / "new", out / "features.zarr", folders="none")
        found = images.predict(out / "features.zarr", out / "model.zarr", out / "predictions.zarr").load()
        images.discover(out / "features.zarr", out / "model.zarr", out / "clusters.zarr")
        yield SimpleNamespace(folder=folder, out=out, predictions=found, store=out / "predictions.zarr")


def test_the_table_has_each_images_path_label_and_group(run, cli, tmp_path):
    for _ in range(2):
        assert cli("images", "export", run.out, "--out", tmp_path / "all.parquet").code == 0
    rows = pd.read_parquet(tmp_path / "all.parquet").set_index("image")
    assert rows["path"].tolist() == [str(run.folder / image) for image in rows.index]
    assert rows["label"].tolist() == run.predictions["label"].values.tolist()
    groups = xr.open_zarr(run.out / "clusters.zarr")["image_cluster"].to_series()
    assert (len(groups) > 20, rows["cluster"].dropna().to_dict()) == (True, groups.to_dict())
    assert ((rows["cluster_id"] != "") == rows["cluster"].notna()).all()


def test_a_file_of_the_users_is_replaced_only_on_request(run, tmp_path):
    for name in ("mine.parquet", "mine.csv"):
        (tmp_path / name).write_text("mine")
        with pytest.raises(InputError, match="--overwrite"):
            images.export(run.store, tmp_path / name)
    with pytest.raises(InputError, match="not an earlier export"):
        images.export(run.store, tmp_path)
    images.export(run.store, tmp_path / "mine.csv", overwrite=True)
    assert ",'=black," in (tmp_path / "mine.csv").read_text()


def test_every_picture_is_copied_into_its_labels_folder_and_follows_a_new_label(run, tmp_path):
    out = tmp_path / "sorted"
    images.export(run.store, out)
    copies = list(out.glob("*/*"))
    assert sorted(file.read_bytes() for file in copies) == sorted(
        file.read_bytes() for file in run.folder.glob("new/*/*")
    )
    counts = sorted(run.predictions["label"].to_series().value_counts())
    assert sorted(len(list(folder.iterdir())) for folder in out.glob("*/")) == counts
    assert [path.name for path in tmp_path.iterdir()] == ["sorted"]

    (notes := copies[0].parent / "notes.txt").write_text("mine")
    relabelled = run.predictions.assign(label=("image", ["all"] * len(copies)))
    images.export(relabelled, out, run.out / "features.zarr")
    assert (len(list(out.glob("all/*"))), len(list(out.glob("*/*")))) == (len(copies), len(copies) + 1)
    assert notes.exists()


def test_the_copy_of_a_deleted_picture_stays_when_a_later_one_has_its_name(run, tmp_path):
    pictures = [
        paint(tmp_path / week / "IMG_1.png", SEEN["red"], 20 + len(week)) for week in ("one", "later")
    ]
    contents = sorted(picture.read_bytes() for picture in pictures)
    for picture in pictures:
        features = images.ingest(picture.parent, tmp_path / "features.zarr")
        images.export(images.predict(features, run.out / "model.zarr"), tmp_path / "sorted")
        picture.unlink()
    assert sorted(file.read_bytes() for file in tmp_path.glob("sorted/*/*")) == contents


def test_images_like_a_stored_one_are_those_of_brute_force(run):
    features = xr.open_zarr(run.out / "features.zarr")["feature"].to_pandas().astype(float)
    units = features.div(np.linalg.norm(features, axis=1), axis=0)
    cosines = (units @ units.loc["new/blue/newblue3.png"]).nlargest(6)[1:]
    for store in (run.store, run.out / "features.zarr"):
        found = images.search(store, like="new/blue/newblue3.png", top=5)["similarity"].to_series()
        assert found.to_dict() == pytest.approx(cosines.to_dict(), abs=1e-5)


def test_images_like_a_picture_file_are_found(run, cli, tmp_path):
    done = cli("images", "search", run.store, "--like", paint(tmp_path / "query.png", (30, 50, 230)))
    assert done.out.count("new/blue/") == 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["new/blue/newblue3.png"], "pass it with --like"),
        (["elsewhere.JPG"], "pass it with --like"),
        (["--like", "absent.png"], "no such picture file"),
        (["red", "--like", "new/blue/newblue3.png"], "either"),
        ([], "either"),
    ],
)
def test_an_image_is_never_taken_for_a_word(run, cli, arguments, message):
    done = cli("images", "search", run.store, *arguments)
    assert (done.code, message in " ".join(done.err.split())) == (1, True)


def test_reviewed_pictures_are_encoded_again_when_the_encoder_changes(run, tmp_path):
    images.ingest(run.folder / "new/blue", tmp_path / "features.zarr")
    images.label(tmp_path, pd.DataFrame({"file": ["newblue3.png"], "label": ["blue"]}), refit=False)
    other = images.ingest(run.folder / "new/blue", tmp_path / "features.zarr", size=64, overwrite=True)
    reviews = read_reviews(None, tmp_path / "model.zarr", Input(other, FEATURES))
    assert reviews.labels.tolist() == ["blue"]
    assert (reviews.features == other["feature"].sel(image=["blue/newblue3.png"]).values).all()
    assert xr.open_zarr(tmp_path / "reviews.zarr").attrs["encoder"] == other.attrs["encoder"]

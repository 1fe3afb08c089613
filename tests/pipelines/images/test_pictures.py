"""Ingesting folders of pictures."""

import os
import re
import shutil

import numpy as np
import pytest
import s3fs
import xarray as xr
from PIL import Image

from firstsight import InputError, images
from firstsight.pipelines.images.encoders import loading as encoders
from firstsight.pipelines.images.ingest import encoding

from support.picture_folders import Colours, paint


@pytest.fixture
def stand_in(monkeypatch, tmp_path):
    monkeypatch.setattr(encoding, "picture_encoder", Colours)
    monkeypatch.setattr(Colours, "encoded", 0)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def pets(tmp_path):
    for red, name in enumerate(["cat/a.png", "cat/2019/_DSC1.JPG", "dog/[b].jpeg", "dog/bare", "loose.png"]):
        paint(tmp_path / "pets" / name, (red, 0, 0))
    return tmp_path / "pets"


def rows(features):
    """Each id's label, and the red that its picture was painted with."""
    labels = features["label"].values.tolist() if "label" in features else [""] * features.sizes["image"]
    reds = features["feature"].values[:, 0].tolist()
    return dict(zip(features["image"].values.tolist(), zip(labels, reds, strict=True), strict=True))


PETS = {
    "pets/cat/a.png": ("cat", 0),
    "pets/cat/2019/_DSC1.JPG": ("cat", 1),
    "pets/dog/[b].jpeg": ("dog", 2),
    "pets/dog/bare": ("dog", 3),
    "pets/loose.png": ("", 4),
}


def test_folders_name_the_classes_and_only_hidden_files_go_unmentioned(stand_in, pets, cli):
    for name in ("cat/._a.png", ".cache/c.png", "__MACOSX/cat/a.png"):
        paint(pets / name, (9, 9, 9))
    (pets / "notes.txt").write_text("about")
    done = cli("images", "ingest", "pets", "--out", "pets/out.zarr")
    assert 'as not pictures: "pets/notes.txt"' in done.err
    features = xr.open_zarr("pets/out.zarr")
    assert rows(features) == PETS
    assert features["path"].values.tolist() == [str(pets.parent / name) for name in features["image"].values]
    assert features.attrs["encoder"].startswith("facebook/dinov2-small at 32 pixels")
    assert rows(images.ingest("pets")) == PETS


def test_other_layouts(stand_in, pets, tmp_path):
    assert rows(images.ingest("pets", folders="parent"))["pets/cat/2019/_DSC1.JPG"] == ("2019", 1)
    assert "label" not in images.ingest("pets", folders="none")
    assert rows(images.ingest("pets/*/*.png")) == {"pets/cat/a.png": ("cat", 0)}
    assert rows(images.ingest("pets/loose.png")) == {"pets/loose.png": ("", 4)}
    paint(tmp_path / "old/pets/loose.png", (7, 0, 0))
    assert rows(images.ingest(["pets", "old/pets"])) == PETS | {"old/pets/loose.png": ("", 7)}
    (tmp_path / "old/pets/cats").symlink_to(pets / "cat")
    (pets / "cat/loop").symlink_to(pets / "cat")
    assert [label for label, _ in rows(images.ingest("old/pets")).values()] == ["cats", "cats", ""]


def test_what_is_unclear_is_refused(stand_in, pets, tmp_path):
    shutil.copytree(pets, tmp_path / "set/train")
    with pytest.raises(InputError, match="look like splits"):
        images.ingest("set")
    with pytest.raises(InputError, match="absent: no such file"):
        images.ingest(["pets", "absent"])
    np.save(pets / "features.npy", np.ones((2, 48)))
    with pytest.raises(InputError, match=r"both pictures.*features\.npy"):
        images.ingest("pets")


@pytest.mark.parametrize("name", ["a", "a.png", "cat/a.png", "pets\\cat\\a.png"])
def test_a_table_labels_pictures_by_any_spelling_and_its_labels_stay(stand_in, pets, name):
    (pets / "labels.csv").write_text(f"filename,label\n{name},tabby\n")
    for options in ({"labels": "pets/labels.csv"}, {}):
        labelled = {
            id: label for id, (label, _) in rows(images.ingest("pets", "out", **options)).items() if label
        }
        assert labelled == {"pets/cat/a.png": "tabby"}


def test_a_name_in_a_table_must_be_one_picture(stand_in, pets):
    paint(pets / "dog/a.png", (9, 0, 0))
    (pets / "labels.csv").write_text("id,label\na.png,tabby\n")
    with pytest.raises(InputError, match="could be several pictures"):
        images.ingest("pets", labels="pets/labels.csv")


def test_unreadable_files_are_listed_until_they_are_mended(stand_in, pets, cli):
    (pets / "cat/empty.jpg").touch()
    (pets / "cat/raw.CR3").write_bytes(b"raw")
    (pets / "dog/link.png").symlink_to("nowhere")
    odd = paint(pets / os.fsdecode(b"caf\xe9.png"), (9, 9, 9))
    for _ in range(2):
        done = cli("images", "ingest", "pets", "--out", "out")
        assert (done.code, "'pets/cat/empty.jpg': it is empty" in done.err) == (0, True)
    features = xr.open_zarr("out")
    listed = [path.rpartition("/")[2] for path in features["unreadable"].values]
    assert (listed, rows(features)) == (["empty.jpg", "link.png", "raw.CR3", "caf\\xe9.png"], PETS)

    paint(pets / "cat/empty.jpg", (8, 0, 0))
    for file in (pets / "cat/raw.CR3", pets / "dog/link.png", odd):
        file.unlink()
    features = images.ingest("pets", "out")
    assert (features["unreadable"].size, rows(features)) == (0, PETS | {"pets/cat/empty.jpg": ("cat", 8)})


def test_a_raw_file_that_a_store_has_as_its_thumbnail_is_taken_out(stand_in, pets, monkeypatch):
    paint(pets / "cat/raw.DNG", (9, 0, 0))
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "RAW_NAME", re.compile("no such name"))
        assert "pets/cat/raw.DNG" in rows(images.ingest("pets", "out"))
    features = images.ingest("pets", "out")
    assert (rows(features), "camera raw" in features["problem"].values[0]) == (PETS, True)


def test_a_folder_with_nothing_readable_leaves_no_store(stand_in, tmp_path):
    (tmp_path / "a.jpg").write_text("no")
    with pytest.raises(InputError, match=r"no picture could be read:\n.*a\.jpg"):
        images.ingest("a.jpg", "out")
    assert not (tmp_path / "out").exists()


def test_only_new_and_changed_pictures_are_encoded(stand_in, pets, monkeypatch):
    images.ingest("pets", "out")
    with monkeypatch.context() as patch:
        patch.delattr(encoding, "picture_encoder")
        assert rows(images.ingest("pets", "out")) == PETS
    paint(pets / "ant/new.png", (5, 0, 0))
    paint(pets / "loose.png", (6, 0, 0))
    (pets / "dog/bare").touch()
    (pets / "dog/[b].jpeg").unlink()
    (pets / "cat/a.png").rename(pets / "dog/a.png")
    now = PETS | {"pets/ant/new.png": ("ant", 5), "pets/loose.png": ("", 6), "pets/dog/a.png": ("dog", 0)}
    del now["pets/cat/a.png"]
    assert (rows(images.ingest("pets", "out")), Colours.encoded) == (now, 5 + 2)
    del now["pets/dog/[b].jpeg"]
    with pytest.raises(InputError, match=r"only copy of the features of 1 picture.*--allow-loss"):
        images.ingest("pets", "out", overwrite=True)
    afresh = images.ingest("pets", "out", overwrite=True, allow_loss=True)
    assert (rows(afresh), Colours.encoded) == (now, 5 + 2)


def test_a_run_that_is_cut_short_resumes(stand_in, pets, monkeypatch):
    monkeypatch.setattr(encoding, "_PER_TASK", 1)
    encode = Colours.encode
    with monkeypatch.context() as patch:
        patch.setattr(Colours, "encode", lambda *args: encode(*args) if Colours.encoded < 3 else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            images.ingest("pets", "out", workers=1)
    assert (rows(images.ingest("pets", "out")), Colours.encoded) == (PETS, 5)


def test_a_store_keeps_its_encoder_and_takes_no_other(stand_in, pets, tmp_path):
    first = images.ingest("pets", "out", encoder="one", size=64).attrs["encoder"]
    for other in ({"encoder": "another"}, {"size": 32}):
        with pytest.raises(InputError, match="holds features from one at 64 pixels"):
            images.ingest("pets", "out", **other)
    paint(pets / "more.png", (5, 0, 0))
    assert images.ingest("pets", "out").attrs["encoder"] == first
    np.save("dump.npy", np.ones((2, 48)))
    images.ingest("dump.npy", "dumps")
    for source, store in (("dump.npy", "out"), ("pets", "dumps")):
        with pytest.raises(InputError, match="different encoders"):
            images.ingest(source, store)
    again = images.ingest("pets", "out", encoder="another", overwrite=True)
    assert (again.attrs["encoder"][:7], Colours.encoded) == ("another", 6 + 6)


def test_pictures_and_store_on_s3(stand_in, pets, bucket):
    (pets / "cat/empty.jpg").touch()
    for file in pets.rglob("*"):
        if file.is_file():
            s3fs.S3FileSystem().pipe_file(f"{bucket}/{file.relative_to(pets.parent)}", file.read_bytes())
    for _ in range(2):
        features = images.ingest(f"{bucket}/pets", f"{bucket}/pets/out")
        assert (rows(features), Colours.encoded) == (PETS, 5)
        assert features["unreadable"].values.tolist() == [f"{bucket}/pets/cat/empty.jpg"]


def test_without_the_extra_the_message_says_how_to_get_it(pets, monkeypatch, cli, tmp_path):
    monkeypatch.setattr(encoders, "_LIBRARIES", ["not_installed"])
    refused = cli("images", "ingest", pets, "--out", tmp_path / "out")
    assert (refused.code, "uv sync --extra encoders" in refused.err) == (1, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.encoders
def test_the_default_encoder_gives_its_class_token_on_a_cluster_and_from_a_folder(tmp_path, scheduler):
    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (3, 7, 7, 3), np.uint8).repeat(32, axis=1).repeat(32, axis=2)
    for number, picture in enumerate(pixels):
        Image.fromarray(picture).save(tmp_path / f"{number}.png")
    found = images.ingest(tmp_path / "*.png", tmp_path / "out", scheduler=scheduler)

    from transformers import AutoImageProcessor, AutoModel

    processor, model = (
        kind.from_pretrained("facebook/dinov2-small") for kind in (AutoImageProcessor, AutoModel)
    )
    tokens = model(**processor(list(pixels), do_resize=False, return_tensors="pt")).last_hidden_state
    ours, exact = found["feature"].values, tokens[:, 0].detach().numpy()
    assert (
        np.linalg.norm(ours - exact, axis=1) < 0.045 * np.linalg.norm(exact, axis=1)
    ).all()  # cosine 0.999

    for part in (processor, model):
        part.save_pretrained(tmp_path / "copy")
    copied = images.ingest(tmp_path / "*.png", tmp_path / "out", encoder=tmp_path / "copy")
    assert encoders.same_encoder(copied.attrs["encoder"], found.attrs["encoder"])
    model.layernorm.bias.data += 1
    model.save_pretrained(tmp_path / "copy")
    paint(tmp_path / "3.png", (0, 0, 0))
    with pytest.raises(InputError, match="the encoder is now"):
        images.ingest(tmp_path / "*.png", tmp_path / "out")


@pytest.mark.encoders
def test_a_convolutional_encoder_gives_its_pooled_output(tmp_path):
    for name, colour in {"a": (200, 0, 0), "b": (190, 5, 0), "c": (0, 90, 250)}.items():
        paint(tmp_path / f"{name}.png", colour)
    a, b, c = images.ingest(tmp_path, encoder="microsoft/resnet-50", size=64)["feature"].values
    assert (a.shape, np.linalg.norm(a - b) < np.linalg.norm(a - c)) == ((2048,), True)


def test_a_missing_folder_is_not_taken_for_a_name(pets, monkeypatch):
    monkeypatch.setattr(encoders, "_LIBRARIES", [])
    with pytest.raises(InputError, match="absent: no such folder"):
        images.ingest(pets, encoder="./absent")


@pytest.mark.encoders
def test_real_pictures_give_the_features_that_the_figures_were_measured_with(data, tmp_path):
    pictures, test = (np.load(data / "images/cifar10" / name) for name in ("pixels.npz", "test.npz"))
    ids, rows, known = np.intersect1d(pictures["ids"], test["ids"], return_indices=True)
    for name, picture in zip(ids[::40], pictures["images"][rows[::40]], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(tmp_path / name)
    ours = images.ingest(tmp_path / "test", size=112)["feature"].sel(image=ids[::40]).values
    theirs = test["features"][known[::40]].astype(np.float32)
    assert (np.linalg.norm(ours - theirs, axis=1) < 0.1 * np.linalg.norm(theirs, axis=1)).all()

"""The plots of the images job, and its report in a real browser."""

import base64
import io
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from plotly.graph_objects import Scatter

from firstsight import InputError, images
from firstsight.pipelines.images import rows
from firstsight.pipelines.images.ingest import encoding
from firstsight.pipelines.images.report.plots import _text_sides

from support.browser import offline_page
from support.picture_folders import Colours, paint

SEEN = {
    '<img src=x onerror="document.title=`run`">': (200, 40, 40),
    "<b>bold": (40, 200, 40),
    "2024": (200, 200, 40),
    "東京": (40, 40, 40),
}
NEW = (40, 40, 220)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Pictures of four known colours and a new one, with names that try to be more than text."""
    folder = tmp_path_factory.mktemp("pictures")
    for part, classes in (("train", SEEN), ("new", SEEN | {"blue": NEW})):
        for at, (name, colour) in enumerate(classes.items()):
            for number in range(40):
                paint(folder / part / name / f'_{part}{at}-{number}"><a href=x>.png', colour, noise=20)
    (folder / "new/<script>broken.png").write_text("no")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(encoding, "picture_encoder", Colours)
        patch.setattr("firstsight.pipelines.images.encoders.loading._LIBRARIES", ["not_installed"])
        images.ingest(folder / "train", folder / "train.zarr", size=48)
        found = images.run(folder / "train.zarr", folder / "new", out=folder / "run").compute()
    return SimpleNamespace(folder=folder, out=folder / "run", predictions=found)


@pytest.fixture(scope="module")
def page(run):
    with offline_page(run.out / "report.html") as page:
        yield page


def colour(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))).mean(axis=(0, 1))


def test_new_pictures_are_encoded_as_the_training_ones_were(run):
    assert "at 48 pixels" in xr.open_zarr(run.out / "features.zarr").attrs["encoder"]


def test_the_report_draws_every_chart_offline(page):
    assert page.locator("#map .point").count() == 200 + len(SEEN)
    assert page.locator("#novelty .bars .point").count() > 10
    assert page.locator("#curve .scatterlayer .js-line").count() == 1
    assert page.locator("#confusions .hm image").count() == 1
    assert page.faults == []


def test_the_most_novel_pictures_are_shown(page, run):
    ranked = run.predictions.sortby("novelty", ascending=False)["image"].values[:40].tolist()
    assert page.locator("#novel .id").all_text_contents() == ranked
    assert page.evaluate("[...document.querySelectorAll('figure img')].every(img => img.naturalWidth == 40)")
    for image, picture in zip(ranked, page.locator("#novel img").all(), strict=True):
        painted = (SEEN | {"blue": NEW})[image.split("/")[1]]
        assert colour(picture.get_attribute("src")) == pytest.approx(painted, abs=20)


def test_the_new_colour_is_shown_as_a_group_and_marked_on_the_map(page):
    assert page.locator(".group").count() == 1
    pictures = page.locator(".group img").all()
    assert len(pictures) >= 35
    for picture in pictures[:10]:
        assert colour(picture.get_attribute("src")) == pytest.approx(NEW, abs=20)
    assert "In a new group" in page.text_content("#map .legend")


def test_the_least_confident_and_the_wrong_are_shown_with_their_files(page, run):
    rows = run.predictions[["label", "true_label", "confidence", "is_novel"]].to_dataframe()
    shown = page.locator("#unsure .id").all_text_contents()
    assert rows["confidence"][shown].tolist() == sorted(rows["confidence"])[:40]
    is_wrong = (rows["label"] != rows["true_label"]) & ~((rows["true_label"] == "blue") & rows["is_novel"])
    assert set(page.locator("#wrong .id").all_text_contents()) == set(rows.index[is_wrong])
    assert page.locator("#unsure .file").all_text_contents() == [str(run.folder / image) for image in shown]
    assert "seen accuracy, on 4 of 4 trained classes" in page.text_content(".tiles")
    assert 'flagged of "blue" (40 images)' in page.text_content("#coverage")


def test_a_review_by_keyboard_at_phone_width_saves_the_table_that_its_command_takes(
    page, run, cli, tmp_path, monkeypatch
):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page.set_viewport_size({"width": 360, "height": 740})
    page.reload()
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    members = page.locator(".group .id").all_text_contents()
    press("Tab", "Enter", "Tab")  # to the groups, and into the first one's class
    page.keyboard.type("=blue, dark")
    press("Tab", "Tab", "Tab", "ArrowRight", "Space")  # its second picture does not belong
    others = [
        at for at, image in enumerate(page.locator("#unsure .id").all_text_contents()) if image not in members
    ]
    tiles = [page.locator("#unsure figure").nth(at) for at in others[:2]]
    tiles[0].locator(".right").focus()
    press("Tab", "Space")  # dismissed
    tiles[1].locator(".dismiss").focus()
    press("Tab")
    page.keyboard.type("2024")
    page.reload()  # nothing is lost
    with page.expect_download() as download:
        press("Control+s")
    download.value.save_as(tmp_path / download.value.suggested_filename)

    _, *command, folder, table = shlex.split(page.text_content("#next code"))
    monkeypatch.chdir(tmp_path)
    assert cli(*command, shutil.copytree(folder, tmp_path / "run"), table, "--no-refit").code == 0
    expected = dict.fromkeys([members[0], *members[2:]], "=blue, dark")
    expected |= dict(zip((tile.locator(".id").text_content() for tile in tiles), ["", "2024"], strict=True))
    assert xr.open_zarr(tmp_path / "run/reviews.zarr")["label"].to_series().to_dict() == expected
    page.set_viewport_size({"width": 1280, "height": 720})
    page.reload()


def test_groups_of_another_batch_are_refused(run, tmp_path):
    with pytest.raises(InputError, match="same batch"):
        images.report(
            run.predictions.isel(image=[0]), None, run.out / "clusters.zarr", tmp_path / "page.html"
        )


def test_a_named_group_is_not_found_again(run, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, features, clusters = (run.out / f"{name}.zarr" for name in ("model", "features", "clusters"))
    assert (
        cli("images", "extend", model, "--clusters", clusters, "--name", "1=blue", "--out", "more").code == 0
    )
    assert cli("images", "discover", features, "--model", "more", "--out", "again").code == 0
    images.report(images.predict(features, "more", "labelled"), clusters="again")
    assert "There are none." in (tmp_path / "report.html").read_text()


def test_the_scheduled_predict_follows_the_models_encoder_and_writes_the_report(run, tmp_path, monkeypatch):
    from firstsight.flows import deployed_images

    monkeypatch.setattr(encoding, "picture_encoder", Colours)
    deployed_images.predict([str(run.folder / "new")], str(tmp_path), str(run.out / "model.zarr"))
    text = (tmp_path / "report.html").read_text()
    assert ("Group 1" in text, text.count('<img src="data:image/jpeg') >= 35 + 40 + 40) == (True, True)


def test_labels_and_file_names_stay_text(page):
    assert "<script>broken.png: it is not a picture" in page.text_content("#unreadable")
    for chart in ("#map .textpoint", "#confusions .ytick"):
        assert {"<b>bold", "2024", "東京"} <= set(page.locator(chart).all_text_contents())
    page.evaluate("Plotly.Fx.hover('map', [{curveNumber: 0, pointNumber: 0}])")
    assert '"><a href=x>.png' in page.text_content("#map .hoverlayer")
    assert page.locator("a, img:not([src^='data:'])").count() == 0
    assert (page.title(), page.faults) == ("New in the images · firstsight", [])


def test_a_picture_that_is_gone_leaves_a_gap(run, cli, tmp_path):
    most = run.folder / run.predictions["image"].values[run.predictions["novelty"].values.argmax()]
    most.rename(tmp_path / "aside")
    stores = run.out / "predictions.zarr", "--features", run.out / "features.zarr"
    assert cli("images", "report", *stores, "--out", tmp_path / "page.html").code == 0
    (tmp_path / "aside").rename(most)
    assert (tmp_path / "page.html").read_text().count(">Not found<") in (1, 2, 3)  # once in each gallery


def test_the_plots_hold_the_predictions_own_figures(world, monkeypatch):
    found = images.predict(world.new, images.fit(world.train, world.words, unseen=world.unseen)).compute()
    monkeypatch.setattr(rows, "block_rows", lambda _: 256)
    assert [sum(bars.y) for bars in images.plot_novelty(found).data] == [1000, 200]
    assert images.plot_curve(found).data[1].y[0] == pytest.approx(
        float(images.evaluate(found)["unseen_accuracy"]), abs=1e-3
    )
    confusions = images.plot_confusions(found)
    assert confusions.layout.yaxis.ticktext[1] == confusions.layout.xaxis.ticktext[1] == "<b>truck</b>"
    trucks = found["label"].values[found["true_label"].values == "truck"]
    assert confusions.data[0].z[1][1] == pytest.approx((trucks == "truck").mean(), abs=1e-3)

    *points, seen, _ = images.plot_map(found.isel(image=slice(300))).data
    places = np.array([place for trace in points for place in zip(trace.x, trace.y, strict=True)])
    notes = [note for trace in points for note in trace.hovertext]
    nearest = [notes[np.hypot(*(places - place).T).argmin()] for place in zip(seen.x, seen.y, strict=True)]
    assert sum(note.endswith(name) for note, name in zip(nearest, seen.text, strict=True)) >= 8


def test_a_name_that_others_crowd_on_the_map_goes_beside_its_marker():
    sides = _text_sides(np.array([[1, 1], [0, 0], [0, 0.03], [0, -0.03]]), ["name"] * 3)
    assert Scatter(textposition=sides).textposition == ("middle right", "top center", "bottom center")


@pytest.mark.parametrize("count", [1, 30])
def test_few_images_with_labels_that_are_no_classes_get_a_report_without_accuracy(world, tmp_path, count):
    new = world.new.isel(image=[0] * count).assign_coords(image=list(map(str, range(count))))
    new["label"] = "image", ["2024-05-01"] * count
    found = images.predict(new, images.fit(world.train, world.words)).compute()
    text = (tmp_path / images.report(found, out=tmp_path / "page.html")).read_text()
    assert ('id="map"' in text, "seen accuracy" in text, "truly 2024" in text) == (True, False, False)
    with pytest.raises(InputError, match="no true labels"):
        images.plot_confusions(found)


@pytest.mark.encoders
def test_real_pictures_and_two_names_lead_to_a_report_in_one_command(data, cli, tmp_path):
    pictures = np.load(data / "images/cifar10/pixels.npz")
    for name, picture in zip(pictures["ids"][::4], pictures["images"][::4], strict=True):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(tmp_path / name)
    options = "--unseen", "cat,truck", "--size", 112, "--out", tmp_path / "run"
    done = cli("images", "run", tmp_path / "train", tmp_path / "test", *options)
    assert done.out.endswith("run/report.html\n")
    assert images.evaluate(tmp_path / "run/predictions.zarr")["zero_shot_accuracy"] >= 0.8
    assert (tmp_path / "run/report.html").read_text().count('<img src="data:image/jpeg') >= 40

"""Object stores as they are: odd names, folder markers, and error replies."""

import errno
import os

import pytest
import s3fs

from firstsight import InputError, images, trends
from firstsight.pipelines.runtime.faults import is_transient
from firstsight.storage.files.locations import Location, refuse_secret
from firstsight.storage.images.picture_files import find_pictures

from support.copier import VALUES, Copier
from support.picture_folders import Colours, paint
from support.s3_proxy import Fault


def dump(day):
    return f"time,topic,count\n2024-05-0{day} 00:00,a,{day}\n2024-05-0{day} 01:00,a,1\n".encode()


def test_brackets_in_an_output_are_no_pattern(bucket):
    neighbor = Location(f"{bucket}/run1/out")
    Copier()(VALUES[:4, :4], neighbor.url)
    before = neighbor.files().keys()
    (neighbor / "_firstsight/next/file").write(b"")
    for values in (VALUES[:4, :4], VALUES[:4, :4] * 0, VALUES[:2, :4]):
        assert (Copier()(values, f"{bucket}/run[1]/out")["value"] == values).all()
    assert neighbor.files().keys() == {*before, "_firstsight/next/file"}


def test_s3a_gives_the_same_files_and_folders_as_s3(bucket):
    Location(f"{bucket}/in/cat/1.png").write(b"x")
    for source in ("in", "in/*"):
        (found,) = find_pictures([f"{bucket.replace('s3', 's3a', 1)}/{source}"]).files
        assert found.path.removeprefix(found.root) == "/cat/1.png"


def test_folders_made_in_a_console_are_only_folders(bucket):
    for folder in ("in", "in/empty", "out"):
        s3fs.S3FileSystem().call_s3("put_object", Bucket=bucket[5:], Key=f"{folder}/")
    Location(f"{bucket}/in/1.csv").write(dump(1))
    for source in ("in", "in/*", "in/**"):
        assert trends.ingest(f"{bucket}/{source}", f"{bucket}/out")["count"].sum() == 2


def test_an_outage_is_no_missing_file_and_costs_no_finished_part(bucket, faults, tmp_path):
    for day in (1, 2):
        Location(f"{bucket}/in/{day}.csv").write(dump(day))
    for fault in (Fault("GET .*csv", skip=1), Fault("HEAD .*/2.csv"), Fault("HEAD .*/2.csv", skip=1)):
        faults[:] = [fault]
        with pytest.raises(OSError, match=r"Service ?Unavailable") as caught:
            trends.ingest(f"{bucket}/in", tmp_path / "out", workers=1)
        assert is_transient(caught.value)
        assert list((tmp_path / "out/_firstsight/parts").iterdir())
    faults.clear()
    assert trends.ingest(f"{bucket}/in", tmp_path / "out")["count"].sum() == 5


@pytest.mark.parametrize("look", [Location.exists, Location.is_file, Location.children, Location.read])
def test_no_look_takes_an_error_for_absence(look, bucket, faults):
    faults.append(Fault("", "AccessDenied"))
    with pytest.raises(PermissionError):
        look(Location(f"{bucket}/file"))


def test_a_chunk_is_read_with_one_request(bucket, faults):
    stored = Copier()(VALUES[:2], f"{bucket}/out")
    (file := Location(f"{bucket}/file")).write(b"x")
    faults.append(Fault("HEAD", "AccessDenied"))
    assert (file.read(), Location(f"{bucket}/missing").read()) == (b"x", None)
    assert (stored["value"].values == VALUES[:2]).all()


def test_only_the_named_files_and_folders_are_removed(bucket):
    folder = Location(f"{bucket}/folder")
    folder.write_inside(dict.fromkeys(["a[1]", "a1", "b/c", "b/d", "bb"], b"x"))
    folder.remove_inside(["a[1]", "b", "missing"])
    assert sorted(folder.files()) == ["a1", "bb"]


def test_an_interrupted_write_leaves_no_file_behind(tmp_path, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        Location.of(tmp_path).write_inside({"a": b"x", "b": b"y"})
    assert not list(tmp_path.iterdir())


def test_a_delete_that_fails_is_an_error(bucket, faults):
    folder = Location(f"{bucket}/folder")
    for name in "ab":
        (folder / name).write(b"x")
    faults.append(Fault("POST|DELETE", "AccessDenied"))
    with pytest.raises(PermissionError, match="folder: S3 answered AccessDenied"):
        folder.remove()
    faults[:] = [Fault("POST", "InternalError")]
    folder.remove()
    assert not folder.exists()


def test_a_block_that_becomes_empty_needs_no_delete(bucket, faults):
    Copier()(VALUES[:2], out := f"{bucket}/out")
    faults.append(Fault("DELETE .*/value/|POST", "AccessDenied"))
    assert Copier()(VALUES[:2] * 0, out)["value"].sum() == 0


@pytest.mark.parametrize("code", ["SignatureDoesNotMatch", "ExpiredToken"])
@pytest.mark.parametrize("refused", ["input", "output"])
def test_refused_credentials_are_named_with_the_path(refused, code, bucket, faults, cli, tmp_path):
    (tmp_path / "1.csv").write_bytes(dump(1))
    faults.append(Fault("", code))
    source, out = (f"{bucket}/in", tmp_path / "out") if refused == "input" else (tmp_path, f"{bucket}/out")
    result = cli("trends", "ingest", source, "--out", out)
    assert result.code == 1
    assert f"Error: {bucket}/" in result.err
    assert "AWS_SECRET_ACCESS_KEY" in result.err


def test_an_archived_dump_holds_back_no_other_in_a_run_that_keeps_going(bucket, faults, tmp_path):
    for day in (1, 2):
        Location(f"{bucket}/in/{day}.csv").write(dump(day))
    faults.append(Fault("GET .*/2.csv", "InvalidObjectState"))
    assert trends.ingest(f"{bucket}/in", tmp_path / "out", keep_going=True)["count"].sum() == 2
    faults.clear()
    assert trends.ingest(f"{bucket}/in", tmp_path / "out", keep_going=True)["count"].sum() == 5


def test_a_picture_that_s3_withheld_is_not_unreadable_for_good(bucket, faults, tmp_path, monkeypatch):
    monkeypatch.setattr("firstsight.pipelines.images.ingest.encoding.picture_encoder", Colours)
    for red in (1, 2):
        Location(f"{bucket}/in/{red}.png").write(paint(tmp_path / "a.png", (red, 0, 0)).read_bytes())
    faults[:] = [Fault("GET .*/2.png", "ExpiredToken")]
    with pytest.raises(PermissionError, match="ExpiredToken"):
        images.ingest(f"{bucket}/in", tmp_path / "out")
    faults[:] = [Fault("GET .*/2.png", "InvalidObjectState")]
    for _ in range(2):
        problems = images.ingest(f"{bucket}/in", tmp_path / "out")["problem"].values
        assert problems.tolist() == ["it cannot be opened: InvalidObjectState"]
    faults.clear()
    assert images.ingest(f"{bucket}/in", tmp_path / "out")["feature"].values[:, 0].tolist() == [1, 2]


def test_a_file_is_on_the_disk_before_it_has_its_name(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda file: synced.append((os.fstat(file).st_size, target.exists())))
    (target := Location.of(tmp_path / "file")).write(b"four")
    assert synced == [(4, False)]


def test_files_written_together_all_arrive_and_a_full_disk_keeps_no_part_of_them(tmp_path, monkeypatch):
    files, folder = {f"{n % 3}/{n}": bytes(n) for n in range(40)}, Location.of(tmp_path)
    folder.write_inside(files)
    assert folder.read_inside([*files, "missing"]) == [*files.values(), None]

    def refuse(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", refuse)
    with pytest.raises(OSError, match="No space"):
        folder.write_inside(dict.fromkeys(files, b"new"))
    assert {name: (folder / name).read() for name in folder.files()} == files


@pytest.mark.parametrize(
    "url",
    [
        "ftp://ann@lab.test:hunter2@host/",
        "ftp://ann@lab.test:12/hunter2@host/a.csv",
        "ftp://ann.lee:12/hunter2@host/a.csv",
        "ftp://ann::hunter2@host/a.csv",
        "ftp://ann:hunter2?a=hunter2@host/a.csv",
        "https://host/a.csv?token=hunter2@hunter2",
        "s3://KEY:hunter2/hunter2@bucket/a.csv",
        "s3://KEY:12/hunter2@bucket",
        "s3://KEY:/hunter2@bucket/a.csv",
        "s3:/KEY:hunter2@bucket/a.csv",  # as pathlib leaves it
    ],
)
def test_a_password_is_refused_and_hidden_however_it_is_spelled(url):
    with pytest.raises(InputError, match="has a password") as refusal:
        refuse_secret(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    "url",
    ["ftp://ann@lab.test@host:21/a.csv", "https://lab.test:8443/a@2x.png", "http://[::1]:9/me@x/a.csv"],
)
def test_a_port_or_an_address_is_no_password(url):
    assert Location.of(url).url == url

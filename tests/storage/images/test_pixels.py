"""Picture files as people save them."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from firstsight.storage.images.pixels import UnreadableError, decode

RAMP = np.add.outer(np.arange(48) * 2, np.arange(64) * 2).astype(np.uint8) + 20
COLOUR = np.dstack([RAMP, RAMP[::-1], 255 - RAMP])


def saved(picture, format="PNG", **options):
    picture.save(content := io.BytesIO(), format, **options)
    return content.getvalue()


def shown(content):
    return np.asarray(decode(content, 64, lambda picture: picture)).astype(int)


@pytest.mark.parametrize("format", ["PNG", "TIFF", "BMP", "PPM", "JPEG2000", "JPEG", "WEBP", "AVIF", "GIF"])
def test_each_format_gives_the_picture(format):
    assert np.abs(shown(saved(Image.fromarray(COLOUR), format)) - COLOUR).mean() < 3


@pytest.mark.parametrize(
    ("values", "format"),
    [
        (RAMP, "PNG"),
        (RAMP.astype(np.uint16) * 257, "PNG"),
        ((RAMP.astype(np.uint16) * 257).astype(">u2"), "TIFF"),
        ((RAMP * (4095 / 255)).round().astype(np.uint16), "TIFF"),
        (RAMP.astype(np.int32) * 257, "TIFF"),
        (RAMP.astype(np.float32) / 255, "TIFF"),
    ],
)
def test_greyscale_of_any_depth_keeps_its_tones(values, format):
    assert (shown(saved(Image.fromarray(values), format)) == RAMP[..., None]).all()


def test_signed_values_are_stretched_from_black_to_white():
    found = shown(saved(Image.fromarray(np.array([[-1000, 0, 3000]], np.int32)), "TIFF"))
    assert found[0, :, 0].tolist() == [0, 64, 255]


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_is_not_inverted(format):
    assert np.abs(shown(saved(Image.fromarray(COLOUR).convert("CMYK"), format)) - COLOUR).mean() < 3


def test_what_is_transparent_shows_white_whatever_colour_it_hides():
    rgba = np.array([[[255, 0, 0, 0], [0, 0, 255, 255], [0, 0, 0, 128]]], np.uint8)
    assert shown(saved(Image.fromarray(rgba))).tolist() == [[[255] * 3, [0, 0, 255], [127] * 3]]
    assert shown(saved(Image.fromarray(rgba[..., [1, 3]])))[0, :, 0].tolist() == [255, 0, 127]
    palette = Image.fromarray(np.array([[0, 1]], np.uint8))
    palette.putpalette([255, 0, 0, 0, 0, 255])
    assert shown(saved(palette)).tolist() == [[[255, 0, 0], [0, 0, 255]]]
    assert shown(saved(palette, "GIF", transparency=0)).tolist() == [[[255] * 3, [0, 0, 255]]]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(
    ("orientation", "stored"),
    [(2, COLOUR[:, ::-1]), (3, COLOUR[::-1, ::-1]), (6, np.rot90(COLOUR)), (8, np.rot90(COLOUR, -1))],
    ids=["2", "3", "6", "8"],
)
def test_a_turned_camera_gives_an_upright_picture(format, orientation, stored):
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert np.abs(shown(saved(Image.fromarray(stored), format, exif=exif)) - COLOUR).mean() < 3


def test_a_phones_heic_is_turned_once():
    """The file holds `COLOUR` on its side, with the orientation that rights it."""
    assert np.abs(shown(Path(__file__).with_name("turned.heic").read_bytes()) - COLOUR).mean() < 3


def test_a_colour_profile_is_applied_and_a_broken_one_ignored():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    picture = Image.fromarray(COLOUR)
    assert np.abs(shown(saved(picture, icc_profile=swapped)) - COLOUR[..., ::-1]).max() <= 1
    assert (
        np.abs(shown(saved(picture, "JPEG", icc_profile=b"broken", exif=b"Exif\0\0no")) - COLOUR).mean() < 3
    )


def claiming(side):
    content = saved(Image.new("1", (1, 1)))
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"<html>Not found</html>", "not a picture"),
        (saved(Image.fromarray(COLOUR), "EPS"), "not a picture"),
        (saved(Image.fromarray(COLOUR), "JPEG")[:-150], "damaged"),
        (claiming(13_100), "more than 170 megapixels"),
        (claiming(100_000), "more than 170 megapixels"),
    ],
    ids=["page", "postscript", "cut short", "large", "huge"],
)
def test_a_bad_file_is_refused_with_its_reason(content, reason):
    with pytest.raises(UnreadableError, match=reason):
        shown(content)


@pytest.mark.parametrize("tags", [{50706: b"\1\4\0\0"}, {254: 1}], ids=["DNG", "other raw"])
def test_a_raw_file_is_not_read_as_its_thumbnail(tags):
    with pytest.raises(UnreadableError, match="camera raw"):
        shown(saved(Image.fromarray(COLOUR), "TIFF", tiffinfo=tags))


def test_a_tiff_that_begins_with_a_thumbnail_gives_the_full_picture():
    full = Image.fromarray(COLOUR)
    small = full.resize((8, 6))
    full.encoderinfo = {"tiffinfo": {254: 0}}
    assert (
        shown(saved(small, "TIFF", tiffinfo={254: 1}, save_all=True, append_images=[full])) == COLOUR
    ).all()

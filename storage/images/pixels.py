"""A picture file as the 8-bit sRGB picture that a viewer would show."""

import io
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
from pi_heif import register_heif_opener
from PIL import Image, ImageCms, ImageOps, ImageSequence, UnidentifiedImageError

from firstsight.storage.files.locations import Location, is_own_fault, s3_error_code

MAX_PIXELS = 170_000_000  # just under the size at which Pillow refuses a picture as a decompression bomb
MAX_BYTES = 512 << 20  # about that many pixels as uncompressed RGB; a file is read whole

# Pillow knows more formats, and opens some of them by running another program.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "HEIF", "JPEG2000", "PPM")
CAMERA_RAW = "it is a camera raw file: export it as JPEG or TIFF"
_SUBFILE_TYPE, _DNG_VERSION = 254, 50706  # TIFF tags. The first has bit 0 set in a thumbnail
_NOT_OPENED = "it cannot be opened"
_TOO_LARGE = f"it has more than {MAX_PIXELS // 10**6} megapixels"

register_heif_opener()


class UnreadableError(Exception):
    """A file cannot be read as a picture. The message says why."""


def read_bytes(file: Location, size: int = 0) -> bytes:
    """`size` is the file's, if known. A lost connection or an expired token is no fault of the file."""
    if size > MAX_BYTES:
        raise UnreadableError(f"it is larger than {MAX_BYTES >> 20} MB")
    try:
        content = file.content()
    except OSError as error:
        if not is_own_fault(error):
            raise
        reason = s3_error_code(error) or error.strerror or type(error).__name__
        raise UnreadableError(f"{_NOT_OPENED}: {reason}") from None
    if not content:
        raise UnreadableError("it is empty")
    return content


def opens_now(file: Location, problem: str) -> bool:
    """Whether a file's only `problem` was that it could not be opened, and that has passed."""
    try:
        return problem.startswith(_NOT_OPENED) and file.read(1) is not None
    except OSError as error:
        if not is_own_fault(error):
            raise
        return False


def decode(content: bytes, side: int, resize: Callable[[Image.Image], Image.Image]) -> Image.Image:
    """The first frame, upright and on white. `resize` must scale it to about `side` pixels across."""
    warnings.filterwarnings("ignore", module=r"PIL\.")  # about odd metadata, and sizes below our limit
    try:
        with Image.open(io.BytesIO(content), formats=_FORMATS) as picture:
            if picture.format == "TIFF":
                _skip_thumbnails(picture)
            if picture.width * picture.height > MAX_PIXELS:
                raise UnreadableError(_TOO_LARGE)
            picture.draft(None, (side * 3 // 2,) * 2)  # a JPEG decodes several times faster at a lower scale
            picture.load()
            with suppress(Exception):  # broken metadata does not stop a viewer either
                ImageOps.exif_transpose(picture, in_place=True)
            return _srgb(resize(_opaque(_eight_bits(picture))), picture.info.get("icc_profile"))
    except (UnreadableError, MemoryError):
        raise
    except Image.DecompressionBombError:
        raise UnreadableError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableError("it is not a picture in a known format") from None
    except Exception as error:  # each decoder has errors of its own
        raise UnreadableError(f"it is damaged: {error}") from None


def _skip_thumbnails(picture: Any) -> None:
    """Go to a TIFF's first full picture. Most raw formats are TIFFs, of which Pillow sees only a preview."""
    if _DNG_VERSION not in picture.tag_v2:
        for frame in ImageSequence.Iterator(picture):
            if not frame.tag_v2.get(_SUBFILE_TYPE, 0) & 1:  # type: ignore[attr-defined]
                return
    raise UnreadableError(CAMERA_RAW)


def _eight_bits(picture: Image.Image) -> Image.Image:
    """Scale a 16-bit or float picture to 8 bits. Pillow's own conversion clips, which turns it white."""
    if picture.mode[0] not in "IF":
        return picture
    values = np.array(picture, np.float32)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    low, high = min(values.min(), 0), values.max()
    # Instruments often put 8 or 12 bits in a 16-bit file.
    whites = (1, 255, 4095, 65535) if picture.mode == "F" else (255, 4095, 65535)
    white = next((white for white in whites if high <= white and not low), high)
    values -= low
    values *= 255 / (white - low or 1)
    return Image.fromarray(values.round(out=values).astype(np.uint8))


def _opaque(picture: Image.Image) -> Image.Image:
    if picture.has_transparency_data:
        white, picture = Image.new("RGB", picture.size, "white"), picture.convert("RGBA")
        white.paste(picture, mask=picture)
        return white
    return picture if picture.mode in ("L", "RGB", "CMYK") else picture.convert("RGB")


def _srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    if profile and picture.mode != "L" and (transform := _to_srgb(profile, picture.mode)):
        return transform.apply(picture)
    return picture.convert("RGB")


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None

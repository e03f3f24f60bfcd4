"""Decodes stored images of any usual mode to RGB, by the rules that a protocol records."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.protocol import ImageRules

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif")
# Pillow knows more formats, and hands some of them to outside programs.
FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "GIF", "AVIF", "JPEG2000", "PPM")

# What makes an image upright, by its EXIF orientation.
EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Image.MAX_IMAGE_PIXELS = None  # Pillow's limit refuses real pages; ours is checked below
warnings.filterwarnings("ignore", module=r"PIL\.")


class Decoded(NamedTuple):
    """Holds an RGB image, and whether other ImageRules could have given other pixels."""

    image: Image.Image
    rules_matter: bool  # it has transparency or an orientation, so other rules may differ


def decode(data: bytes, frame: int, rules: ImageRules, name: str) -> Decoded:
    """Decode one frame of an image file, counted from 0, to RGB.

    Raises BadInput, which calls the file `name`, if it is damaged, too large or of an unknown
    format.
    """
    with _opened(data, name) as image:
        image.seek(frame)
        limits.require_at_most(name, image.width * image.height, limits.PAGE_PIXELS, "pixels")
        image.load()
        return to_rgb(image, rules)


def to_rgb(image: Image.Image, rules: ImageRules) -> Decoded:
    """Convert an image to RGB, treating its transparency and EXIF orientation as `rules` say."""
    transpose = _exif_transpose(image)
    rgb = _to_rgb(image, rules)
    if transpose is not None and rules.exif_orientation == "applied":
        rgb = rgb.transpose(transpose)
    return Decoded(rgb, image.has_transparency_data or transpose is not None)


def count_frames(data: bytes, name: str) -> int:
    """Return the number of frames in an image file, such as the pages of a TIFF."""
    with _opened(data, name) as image:
        return int(getattr(image, "n_frames", 1))


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Image.Image]:
    """Open an image lazily, and turn any error while it is in use into BadInput."""
    advice = "Replace it with a good copy."
    try:
        yield Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError as error:
        raise BadInput(f"{name} is not an image in a known format", advice) from error
    except BadInput:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        raise BadInput(f"{name} is a damaged image ({error})", advice) from error


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Return the flip or rotation that the image's EXIF orientation asks for, if any."""
    try:
        return EXIF_TRANSPOSES.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # noqa: BLE001 - damaged EXIF, of whatever kind, means no orientation
        return None


def _to_rgb(image: Image.Image, rules: ImageRules) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image)
    if image.has_transparency_data and rules.alpha == "on-white":
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit, 32-bit or floating-point grey to 8 bits, where Pillow would clip it.

    Levels are taken to end at 65535 if the mode is 16-bit or any is above 255, at 1 if they are
    floats that go no higher, and otherwise at 255.
    """
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16") or levels.max() > 255:
        levels /= 257
    elif image.mode == "F" and levels.max() <= 1:
        levels *= 255
    return Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))

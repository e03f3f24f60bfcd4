"""Decoding stored images, in any usual mode, by recorded rules."""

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

TURNS = {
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
    image: Image.Image
    rules_matter: bool  # it has transparency or an orientation, so other rules may differ


def decode(data: bytes, frame: int, rules: ImageRules, name: str) -> Decoded:
    with _opened(data, name) as image:
        image.seek(frame)
        limits.require_at_most(name, image.width * image.height, limits.PAGE_PIXELS, "pixels")
        image.load()
        return upright(image, rules)


def upright(image: Image.Image, rules: ImageRules) -> Decoded:
    turn = _turn(image)
    rgb = _to_rgb(image, rules)
    if turn is not None and rules.exif_orientation == "applied":
        rgb = rgb.transpose(turn)
    return Decoded(rgb, image.has_transparency_data or turn is not None)


def count_frames(data: bytes, name: str) -> int:
    with _opened(data, name) as image:
        return int(getattr(image, "n_frames", 1))


@contextmanager
def _opened(data: bytes, name: str) -> Iterator[Image.Image]:
    advice = "Replace it with a good copy."
    try:
        yield Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError as error:
        raise BadInput(f"{name} is not an image in a known format", advice) from error
    except BadInput:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged data
        raise BadInput(f"{name} is a damaged image ({error})", advice) from error


def _turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # noqa: BLE001 - damaged EXIF, of whatever kind, means no orientation
        return None


def _to_rgb(image: Image.Image, rules: ImageRules) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_8_bits(image)
    if image.has_transparency_data and rules.alpha == "on-white":
        ground = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(ground, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Scale deep grey, which Pillow would clip to white."""
    levels = np.nan_to_num(np.asarray(image, dtype=np.float32))
    if image.mode.startswith("I;16") or levels.max() > 255:
        levels /= 257
    elif image.mode == "F" and levels.max() <= 1:
        levels *= 255
    return Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))

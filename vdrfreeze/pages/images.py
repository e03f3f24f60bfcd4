"""Decodes stored images of any usual mode to RGB, by the rules that a protocol records."""

import io
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from numbers import Real
from typing import Literal, NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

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
QUARTER_TURNS = {EXIF_TRANSPOSES[orientation] for orientation in (5, 6, 7, 8)}

# Resolutions that differ by less are rounding, and by more are a writer's mistake. A fax has 2.08.
MIN_STRETCH = 1.02
MAX_STRETCH = 5
# Pillow scales these PNG samples to 8 bits, and leaves the transparent colour as it was stored.
PNG_SAMPLE_MAXIMA = {"L;2": 3, "L;4": 15, "RGB;16B": 65535}
NOT_A_PAGE = 0b101  # in a TIFF's NewSubfileType: a reduced copy, or a transparency mask

# Its pixels are not square; its transparent colour is not of 8 bits; its file has several frames.
Trait = Literal["stretched", "scaled-key", "frames"]

Image.MAX_IMAGE_PIXELS = None  # Pillow's limit refuses real pages; ours is checked below
warnings.filterwarnings("ignore", module=r"PIL\.")


class Decoded(NamedTuple):
    """Holds an RGB image, and whether other ImageRules could have given other pixels."""

    image: Image.Image
    rules_matter: bool  # it has transparency or an orientation, or is stretched
    traits: tuple[Trait, ...] = ()


def decode(
    data: bytes, frame: int, rules: ImageRules, name: str, uncorrected: Collection[str] = ()
) -> Decoded:
    """Decode one frame of an image file, counted from 0, to RGB.

    Traits that are `uncorrected` are reported, and not acted on. Raises BadInput, which calls the
    file `name`, if it is damaged, too large or of an unknown format.
    """
    with _opened(data, name) as image:
        traits: list[Trait] = ["frames"] if getattr(image, "is_animated", False) else []
        image.seek(frame)
        size = _true_size(image)
        limits.require_at_most(name, size[0] * size[1], limits.PAGE_PIXELS, "pixels")
        stored_colour = image.info.get("transparency")
        if _scale_transparent_colour(image):
            traits.append("scaled-key")
            if "scaled-key" in uncorrected:
                _restore_transparent_colour(image, stored_colour)
        if size != image.size:
            traits.append("stretched")
        image.load()
        is_turned = _exif_transpose(image) in QUARTER_TURNS
        rgb, rules_matter, _ = to_rgb(image, rules)
    # The other protocols' evaluators take the pixels as they are.
    if "stretched" in traits and "stretched" not in uncorrected and rules == ImageRules():
        rgb = rgb.resize(size[::-1] if is_turned else size, Image.Resampling.BILINEAR)
    return Decoded(rgb, rules_matter or "stretched" in traits, tuple(traits))


def to_rgb(image: Image.Image, rules: ImageRules) -> Decoded:
    """Convert an image to RGB, treating its transparency and EXIF orientation as `rules` say."""
    transpose = _exif_transpose(image)
    rgb = _to_rgb(image, rules)
    if transpose is not None and rules.exif_orientation == "applied":
        rgb = rgb.transpose(transpose)
    return Decoded(rgb, image.has_transparency_data or transpose is not None)


def is_tiff(name: str) -> bool:
    """Say whether a file's name is that of a TIFF."""
    return name.lower().endswith((".tif", ".tiff"))


def count_frames(data: bytes, name: str) -> int:
    """Return the number of frames in an image file, such as the pages of a TIFF."""
    with _opened(data, name) as image:
        return int(getattr(image, "n_frames", 1))


def page_frames(data: bytes, name: str) -> tuple[list[int], list[int]]:
    """Return the frames of a TIFF that are pages, and then its thumbnails and masks, from 0."""
    pages: list[int] = []
    others: list[int] = []
    with _opened(data, name) as image:
        for frame in range(getattr(image, "n_frames", 1)):
            image.seek(frame)
            tags = getattr(image, "tag_v2", {})
            is_reduced = tags.get(ExifTags.Base.SubfileType) == 2  # the tag's older form
            is_other = is_reduced or tags.get(ExifTags.Base.NewSubfileType, 0) & NOT_A_PAGE
            (others if is_other else pages).append(frame)
    return (pages, others) if pages else (others, [])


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


def _true_size(image: Image.Image) -> tuple[int, int]:
    """Return the size at which the pixels of an image, not yet loaded, would be square."""
    info = image.info
    across, down = info.get("jfif_density") or info.get("dpi") or info.get("aspect") or (1, 1)
    if tags := getattr(image, "tag_v2", None):
        across = tags.get(ExifTags.Base.XResolution, 0)
        down = tags.get(ExifTags.Base.YResolution, 0)
        if EXIF_TRANSPOSES.get(tags.get(ExifTags.Base.Orientation)) in QUARTER_TURNS:
            across, down = down, across  # Pillow itself turns a TIFF upright
    if not all(isinstance(density, Real) and float(density) > 0 for density in (across, down)):
        return image.size
    finest = float(max(across, down))
    if not MIN_STRETCH < finest / float(min(across, down)) <= MAX_STRETCH:
        return image.size
    return round(image.width * finest / float(across)), round(image.height * finest / float(down))


def _scale_transparent_colour(image: Image.Image) -> bool:
    """Scale a PNG's transparent colour as its samples will be. Says whether it is not of 8 bits."""
    colour = image.info.get("transparency")
    if colour is None or not isinstance(image, PngImageFile):
        return False
    maximum = PNG_SAMPLE_MAXIMA.get(str(image.tile[0].args))
    if maximum and isinstance(colour, tuple):
        image.info["transparency"] = tuple(sample >> 8 for sample in colour)
    elif maximum and colour <= maximum:
        image.info["transparency"] = colour * 255 // maximum
    return bool(maximum) or image.mode.startswith("I")


def _restore_transparent_colour(image: Image.Image, colour: object) -> None:
    """Leave the colour as Pillow gives it. Deep grey then has none, since it is scaled first."""
    image.info["transparency"] = colour
    if image.mode.startswith("I"):
        del image.info["transparency"]


def _to_rgb(image: Image.Image, rules: ImageRules) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        grey = _to_8_bits(image)
        if "transparency" in image.info:
            is_opaque = np.asarray(image) != image.info["transparency"]
            grey.putalpha(Image.fromarray(is_opaque))
        image = grey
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

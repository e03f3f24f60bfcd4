"""A page's pixels as a binary PPM file, whose SHA-256 is the page's pixel hash.

The header holds the size, so the same bytes as 2 x 3 and as 3 x 2 hash differently.
"""

import hashlib
import io
from collections.abc import Iterator

import zstandard
from PIL import Image

from vdrfreeze import limits


def digest(image: Image.Image) -> str:
    hasher = hashlib.sha256()
    for strip in _ppm(image):
        hasher.update(strip)
    return hasher.hexdigest()


def compress(image: Image.Image) -> bytes:
    compressor = zstandard.ZstdCompressor(level=3).compressobj()
    return b"".join([*map(compressor.compress, _ppm(image)), compressor.flush()])


def decompress(data: bytes) -> Image.Image:
    """Raises ValueError for anything but a page within the limit."""
    try:
        ppm = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(data))
        _, size, _ = (ppm.readline(32) for _ in range(3))
        width, height = map(int, size.split())
        if not 0 < min(width, height) <= width * height <= limits.PAGE_PIXELS:
            raise ValueError("the page is too large")
        return Image.frombytes("RGB", (width, height), ppm.read(3 * width * height))
    except zstandard.ZstdError as error:
        raise ValueError(error) from error


def _ppm(image: Image.Image) -> Iterator[bytes]:
    width, height = image.size
    yield b"P6\n%d %d\n255\n" % (width, height)
    rows = max(1, limits.MIB // width)
    for top in range(0, height, rows):
        yield image.crop((0, top, width, min(height, top + rows))).tobytes()

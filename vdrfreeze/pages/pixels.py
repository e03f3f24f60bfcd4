"""Hashes and compresses a page's pixels, in the form of a binary PPM file.

The PPM header holds the size, so the same bytes as 2 x 3 and as 3 x 2 hash differently.
"""

import hashlib
import io
from collections.abc import Iterator

import zstandard
from PIL import Image

from vdrfreeze import limits


def digest(image: Image.Image) -> str:
    """Return an RGB page's pixel hash: the SHA-256 of its PPM file, in hexadecimal."""
    hasher = hashlib.sha256()
    for chunk in _ppm_chunks(image):
        hasher.update(chunk)
    return hasher.hexdigest()


def compress(image: Image.Image) -> bytes:
    """Return an RGB page's PPM file, compressed with Zstandard."""
    compressor = zstandard.ZstdCompressor(level=3).compressobj()
    return b"".join([*map(compressor.compress, _ppm_chunks(image)), compressor.flush()])


def decompress(data: bytes) -> Image.Image:
    """Restore the page that `compress` made.

    Raises ValueError if the data is anything but a page within the limit on pixels.
    """
    try:
        ppm = io.BufferedReader(zstandard.ZstdDecompressor().stream_reader(data))
        ppm.readline(32)  # P6
        width, height = map(int, ppm.readline(32).split())
        ppm.readline(32)  # 255
        if not 0 < min(width, height) <= width * height <= limits.PAGE_PIXELS:
            raise ValueError("the page is empty or too large")
        return Image.frombytes("RGB", (width, height), ppm.read(3 * width * height))
    except zstandard.ZstdError as error:
        raise ValueError(error) from error


def _ppm_chunks(image: Image.Image) -> Iterator[bytes]:
    """Yield the PPM header and then strips of rows, so that the page is never copied whole."""
    width, height = image.size
    yield b"P6\n%d %d\n255\n" % (width, height)
    rows = max(1, limits.MIB // width)
    for top in range(0, height, rows):
        yield image.crop((0, top, width, min(height, top + rows))).tobytes()

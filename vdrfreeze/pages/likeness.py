"""Tells whether two pages look the same, though they differ in size or compression."""

from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

COARSE_SIDE = 16
FINE_SIDE = 128
MIN_REDUCTION = 5  # which hides how the edges of letters were drawn
# Differences in grey levels, at the pixel that differs most.
MAX_COARSE_DIFFERENCE = 24
MAX_FINE_DIFFERENCE = 32
MAX_CANDIDATES = 3
MAX_SHAPE_DIFFERENCE = 0.02


def thumbnail(page: Image.Image, side: int = COARSE_SIDE) -> bytes:
    """Return the grey levels of a page that is reduced to a square."""
    return page.convert("L").resize((side, side), Image.Resampling.BILINEAR).tobytes()


def candidates(wanted: Sequence[bytes], others: Sequence[bytes]) -> Iterator[list[int]]:
    """Yield, for each wanted thumbnail, the indexes of the few others that are closest to it."""
    table = np.stack([_levels(other) for other in others])
    squares = np.square(table).sum(axis=1)
    for levels in map(_levels, wanted):
        distances = squares - 2 * (table @ levels)  # whole numbers, so the same on any machine
        nearest = np.argsort(distances, kind="stable")[:MAX_CANDIDATES].tolist()
        yield [n for n in nearest if np.abs(table[n] - levels).max() <= MAX_COARSE_DIFFERENCE]


def are_alike(one: Image.Image, other: Image.Image) -> bool:
    """Say whether two pages have the same shape and look. Blank pages are like no other."""
    if abs(one.width * other.height / (one.height * other.width) - 1) > MAX_SHAPE_DIFFERENCE:
        return False
    side = min(FINE_SIDE, min(*one.size, *other.size) // MIN_REDUCTION + 1)
    ours, theirs = (_levels(thumbnail(page, side)) for page in (one, other))
    allowed = min(MAX_FINE_DIFFERENCE, np.ptp(ours) / 4)  # faint pages must agree more closely
    return bool(np.abs(ours - theirs).max() < allowed)


def _levels(thumbnail: bytes) -> np.ndarray:
    return np.frombuffer(thumbnail, np.uint8).astype(np.float64)

"""Computes and looks up perceptual hashes of pages.

This is the first stage for pages. It only proposes candidates, which `alignment` then checks.
"""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIDE = 64  # pixels of the thumbnail that is transformed
FREQUENCIES = 16  # kept along each axis, which gives 256 bits
# A page is nearly blank if, at INK_SIDE x INK_SIDE, fewer than MIN_INK_PIXELS differ from the
# background by more than INK_CONTRAST grey levels.
INK_SIDE = 512
INK_CONTRAST = 24
MIN_INK_PIXELS = 40
# The basis of the cosine transform, in whole numbers so that every machine gives the same hash.
COSINES = np.rint(
    4096 * np.cos(np.pi * np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5) / SIDE)
).astype(np.int64)


def hash_page(grey: Image.Image) -> bytes | None:
    """Return a grey page's 256-bit pHash, or None if the page is nearly blank.

    Each bit says whether one of the lowest frequencies lies above their median.
    """
    small = grey.resize((INK_SIDE, INK_SIDE), Image.Resampling.BOX)
    histogram = np.array(small.histogram())
    background = np.searchsorted(histogram.cumsum(), INK_SIDE**2 // 2)  # the median grey
    is_ink = np.abs(np.arange(256) - background) > INK_CONTRAST
    if histogram[is_ink].sum() < MIN_INK_PIXELS:
        return None
    thumbnail = np.asarray(small.resize((SIDE, SIDE), Image.Resampling.LANCZOS))
    spectrum = COSINES @ thumbnail @ COSINES.T
    return np.packbits(spectrum > np.median(spectrum)).tobytes()


class PageLookup:
    """Finds the hashes nearest to a given one, by its Hamming distance to each of them."""

    def __init__(self, hashes: Sequence[bytes]) -> None:
        # One row for each of a hash's four 64-bit words, and one column for each hash.
        self._words = np.frombuffer(b"".join(hashes), np.uint64).reshape(-1, 4).T.copy()

    def nearest(self, wanted: bytes, max_bits: int, limit: int) -> list[tuple[int, int]]:
        """Return the index and distance of up to `limit` hashes within `max_bits`, nearest first.

        Equal distances keep the order in which the hashes were given.
        """
        distances = np.zeros(self._words.shape[1], np.uint16)
        for words, word in zip(self._words, np.frombuffer(wanted, np.uint64), strict=True):
            distances += np.bitwise_count(words ^ word)
        near = np.flatnonzero(distances <= max_bits)
        nearest = near[np.argsort(distances[near], kind="stable")[:limit]]
        return list(zip(nearest.tolist(), distances[nearest].tolist(), strict=True))

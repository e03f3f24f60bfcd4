"""The first stage for pages: a perceptual hash, which only proposes candidates."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

SIDE, FREQUENCIES = 64, 16
INK_SIDE, INK_CONTRAST, MIN_INK = 512, 24, 40  # in pixels, grey levels and pixels
# Whole numbers, so that every machine gives the same hash.
COSINES = np.rint(
    4096 * np.cos(np.pi * np.outer(np.arange(FREQUENCIES), np.arange(SIDE) + 0.5) / SIDE)
).astype(np.int64)


def of_page(grey: Image.Image) -> bytes | None:
    """pHash-256: which of the lowest frequencies lie above their median. None: nearly blank."""
    small = grey.resize((INK_SIDE, INK_SIDE), Image.Resampling.BOX)
    levels = np.array(small.histogram())
    ground = np.searchsorted(levels.cumsum(), INK_SIDE**2 // 2)
    if levels[np.abs(np.arange(256) - ground) > INK_CONTRAST].sum() < MIN_INK:
        return None
    spectrum = (
        COSINES @ np.asarray(small.resize((SIDE, SIDE), Image.Resampling.LANCZOS)) @ COSINES.T
    )
    return np.packbits(spectrum > np.median(spectrum)).tobytes()


class Lookup:
    def __init__(self, hashes: Sequence[bytes]) -> None:
        self._words = np.frombuffer(b"".join(hashes), np.uint64).reshape(-1, 4).T.copy()

    def nearest(self, wanted: bytes, within: int, most: int) -> list[tuple[int, int]]:
        """Return places and distances in bits, the nearest first."""
        distances = np.zeros(self._words.shape[1], np.uint16)
        for theirs, ours in zip(self._words, np.frombuffer(wanted, np.uint64), strict=True):
            distances += np.bitwise_count(theirs ^ ours)
        near = np.flatnonzero(distances <= within)
        near = near[np.argsort(distances[near], kind="stable")[:most]]
        return list(zip(near.tolist(), distances[near].tolist(), strict=True))

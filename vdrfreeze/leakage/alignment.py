"""The second stage for pages: lay one on the other, and measure where they differ most.

Shared features alone prove nothing, since pages of one template have hundreds.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from PIL import Image

LONGEST_SIDE, FEATURE_SIDE = 1600, 800
FEATURES, MIN_PAIRS = 700, 8
MIN_OVERLAP = 0.75  # of each page
BLUR, WINDOW, MARGIN, SLACK = 1.0, 4, 6, 0.5  # in pixels of the smaller page
EDGE, NOISE_PERCENTILE, NOISE_WEIGHT, MAX_NOISE = 24, 90, 6, 4  # in grey levels, but the second
UNRELATED = 255.0

Grey = Any  # OpenCV's matrices


class Sheet:
    """A page, ready to be compared."""

    def __init__(self, grey: Image.Image) -> None:
        self.pixels = _shrunk(np.asarray(grey), LONGEST_SIDE / max(grey.size))

    @cached_property
    def features(self) -> tuple[Grey, Grey]:
        small = _shrunk(self.pixels, FEATURE_SIDE / max(self.pixels.shape))
        if min(small.shape) < 64:  # which ORB cannot take
            return np.empty((0, 2)), None
        points, descriptors = cv2.ORB.create(FEATURES, nlevels=4).detectAndCompute(small, None)
        places = np.array([point.pt for point in points]).reshape(-1, 2)
        return (places + 0.5) * _size(self.pixels) / _size(small) - 0.5, descriptors


def difference(a: Sheet, b: Sheet, enough: float) -> float:
    """In grey levels, under the best alignment. It looks no further once it is at most `enough`."""
    small, large = sorted((a, b), key=lambda sheet: sheet.pixels.size)
    least = UNRELATED
    for onto_large in _alignments(small, large):
        if (least := min(least, _worst_window(small.pixels, large.pixels, onto_large))) <= enough:
            break
    return round(least, 1)


def _alignments(small: Sheet, large: Sheet) -> Iterator[Grey]:
    yield (plain := _scaling(small.pixels, large.pixels))
    if (rough := _by_features(small, large)) is not None:
        yield _refined(small, large, rough, levels=2)
        yield _refined(small, large, plain, levels=5)  # features mistake one table row for another


def _by_features(small: Sheet, large: Sheet) -> Grey:
    """Return the affine map from one page to the other that their features suggest, or None."""
    (ours, our_looks), (theirs, their_looks) = small.features, large.features
    if min(len(ours), len(theirs)) < MIN_PAIRS:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(our_looks, their_looks)
    return _fitted(ours[[p.queryIdx for p in pairs]], theirs[[p.trainIdx for p in pairs]], 4)


def _refined(small: Sheet, large: Sheet, rough: Grey, levels: int) -> Grey:
    """Follow each feature to a fraction of a pixel."""
    laid, _ = _laid(small.pixels, large.pixels, rough)
    here = small.features[0].astype(np.float32)
    there, found, _ = cv2.calcOpticalFlowPyrLK(
        small.pixels, laid, here, here.copy(), maxLevel=levels
    )
    nudge = _fitted(here[found[:, 0] > 0], there[found[:, 0] > 0], 1)
    return rough if nudge is None else rough @ nudge


def _fitted(here: Grey, there: Grey, tolerance: float) -> Grey:
    if len(here) < MIN_PAIRS:
        return None
    found, _ = cv2.estimateAffine2D(here, there, ransacReprojThreshold=tolerance)
    is_sane = found is not None and 0.5 < np.linalg.det(found[:, :2]) < 1e4
    return np.vstack([found, [0, 0, 1]]) if is_sane else None


def _laid(small: Grey, large: Grey, onto_large: Grey) -> tuple[Grey, Grey]:
    """Return the large page in the small one's frame, and where in it both pages lie."""
    alike = _shrunk(large, np.linalg.det(onto_large) ** -0.5)
    onto, size = (_scaling(large, alike) @ onto_large)[:2], small.shape[::-1]
    laid = cv2.warpAffine(alike, onto, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    shared = cv2.warpAffine(np.ones_like(alike), onto, size, flags=cv2.WARP_INVERSE_MAP)
    if cv2.countNonZero(shared) < MIN_OVERLAP * max(small.size, alike.size):
        shared[:] = 0
    return laid, cv2.erode(shared, np.ones((2 * MARGIN + 1,) * 2), borderValue=(0,))


def _worst_window(small: Grey, large: Grey, onto_large: Grey) -> float:
    """Copying disturbs all edges a little, and an edit one place a lot. So noise is taken off."""
    laid, shared = _laid(small, large, onto_large)
    if not shared.any():
        return UNRELATED
    a, b = (cv2.GaussianBlur(image, (0, 0), BLUR) for image in (small, laid))
    excess = cv2.max(_outside(a, b), _outside(b, a)) * shared
    windows = cv2.boxFilter(excess, cv2.CV_32F, (WINDOW, WINDOW))
    at_edges = windows[cv2.morphologyEx(a, cv2.MORPH_GRADIENT, np.ones((3, 3))) * shared > EDGE]
    noise = min(MAX_NOISE, np.percentile(at_edges, NOISE_PERCENTILE)) if at_edges.size else 0
    return max(0.0, float(windows.max() - NOISE_WEIGHT * noise))


def _outside(a: Grey, b: Grey) -> Grey:
    """How far each pixel of `a` lies outside the range that `b` has within SLACK pixels of it."""
    low, high = (
        cv2.addWeighted(b, 1 - SLACK, reach(b, np.ones((3, 3))), SLACK, 0)
        for reach in (cv2.erode, cv2.dilate)
    )
    return cv2.max(cv2.subtract(a, high), cv2.subtract(low, a))


def _scaling(source: Grey, target: Grey) -> Grey:
    x, y = _size(target) / _size(source)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def _shrunk(image: Grey, scale: float) -> Grey:
    size = np.rint(_size(image) * scale).clip(1).astype(int).tolist()
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if scale < 0.98 else image


def _size(image: Grey) -> Grey:
    return np.array(image.shape[::-1])

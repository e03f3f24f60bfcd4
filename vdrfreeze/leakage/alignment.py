"""Checks whether two pages are copies: aligns them, and measures where they differ most.

This is the second stage for pages, after `phash` has proposed candidates. Shared features alone
prove nothing, since pages of one template have hundreds.

A transform is a 3 x 3 affine matrix, from the smaller page's pixels to the larger page's.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import cv2
import numpy as np
from PIL import Image

MAX_SIDE = 1600  # pixels; a larger page is shrunk
FEATURE_SIDE = 800  # pixels; features are found on a copy of at most this size
MIN_FEATURE_SIDE = 64  # ORB cannot take a smaller image
MAX_FEATURES = 700
MIN_POINT_PAIRS = 8  # to fit a transform
MIN_OVERLAP = 0.75  # the share of each page that must lie on the other

# In pixels of the smaller page:
BLUR_SIGMA = 1.0
WINDOW = 4  # the side of the squares over which differences are averaged
MARGIN = 6  # the border of the overlap that is ignored
SLACK = 0.5  # the misalignment that is forgiven

# In grey levels:
EDGE_CONTRAST = 24  # a pixel whose neighbours span more than this lies at an edge
MAX_NOISE = 4
UNRELATED = 255.0  # the difference of pages that cannot be aligned

NOISE_PERCENTILE = 90
NOISE_WEIGHT = 6

Matrix = Any  # an OpenCV array: an image, a list of points or a transform


class GreyPage:
    """Holds a page's grey pixels at the size for comparing, and finds its features on demand."""

    def __init__(self, grey: Image.Image) -> None:
        self.pixels = _shrink(np.asarray(grey), MAX_SIDE / max(grey.size))

    @cached_property
    def features(self) -> tuple[Matrix, Matrix]:
        """Return the ORB keypoints, as (x, y) rows in the frame of `pixels`, and descriptors."""
        small = _shrink(self.pixels, FEATURE_SIDE / max(self.pixels.shape))
        if min(small.shape) < MIN_FEATURE_SIDE:
            return np.empty((0, 2)), None
        detector = cv2.ORB.create(MAX_FEATURES, nlevels=4)
        keypoints, descriptors = detector.detectAndCompute(small, None)
        points = np.array([keypoint.pt for keypoint in keypoints]).reshape(-1, 2)
        return (points + 0.5) * _size(self.pixels) / _size(small) - 0.5, descriptors


def difference(a: GreyPage, b: GreyPage, good_enough: float) -> float:
    """Return how much two pages differ under their best alignment, in grey levels from 0 to 255.

    No further alignment is tried once the difference is at most `good_enough`.
    """
    small, large = sorted((a, b), key=lambda page: page.pixels.size)
    best = UNRELATED
    for transform in _candidate_transforms(small, large):
        best = min(best, _worst_window(small.pixels, large.pixels, transform))
        if best <= good_enough:
            break
    return round(best, 1)


def _candidate_transforms(small: GreyPage, large: GreyPage) -> Iterator[Matrix]:
    """Yield the alignments that are worth trying, the cheapest first."""
    scaling = _scaling(small.pixels, large.pixels)
    yield scaling
    by_features = _match_features(small, large)
    if by_features is not None:
        yield _refine(small, large, by_features, levels=2)
        # Features can mistake one row of a table for another, so start from plain scaling too.
        yield _refine(small, large, scaling, levels=5)


def _match_features(small: GreyPage, large: GreyPage) -> Matrix:
    """Return the transform that the pages' matching features suggest, or None."""
    small_points, small_descriptors = small.features
    large_points, large_descriptors = large.features
    if min(len(small_points), len(large_points)) < MIN_POINT_PAIRS:
        return None
    matcher = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True)
    pairs = matcher.match(small_descriptors, large_descriptors)
    sources = small_points[[pair.queryIdx for pair in pairs]]
    targets = large_points[[pair.trainIdx for pair in pairs]]
    return _fit_transform(sources, targets, tolerance=4)


def _refine(small: GreyPage, large: GreyPage, rough: Matrix, levels: int) -> Matrix:
    """Correct a rough transform to a fraction of a pixel, by the optical flow of each feature."""
    warped, _ = _warp(small.pixels, large.pixels, rough)
    sources = small.features[0].astype(np.float32)
    targets, status, _ = cv2.calcOpticalFlowPyrLK(
        small.pixels, warped, sources, sources.copy(), maxLevel=levels
    )
    tracked = status[:, 0] > 0
    correction = _fit_transform(sources[tracked], targets[tracked], tolerance=1)
    return rough if correction is None else rough @ correction


def _fit_transform(sources: Matrix, targets: Matrix, tolerance: float) -> Matrix:
    """Fit a transform to pairs of points by RANSAC, or return None if no plausible one fits."""
    if len(sources) < MIN_POINT_PAIRS:
        return None
    affine, _ = cv2.estimateAffine2D(sources, targets, ransacReprojThreshold=tolerance)
    is_plausible = affine is not None and 0.5 < np.linalg.det(affine[:, :2]) < 1e4
    return np.vstack([affine, [0, 0, 1]]) if is_plausible else None


def _warp(small: Matrix, large: Matrix, transform: Matrix) -> tuple[Matrix, Matrix]:
    """Return the large page in the small one's frame, and a mask of where the two overlap.

    The mask leaves out a margin, and is all 0 if the overlap is under MIN_OVERLAP.
    """
    rescaled = _shrink(large, np.linalg.det(transform) ** -0.5)
    affine = (_scaling(large, rescaled) @ transform)[:2]
    size = small.shape[::-1]
    warped = cv2.warpAffine(rescaled, affine, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    overlap = cv2.warpAffine(np.ones_like(rescaled), affine, size, flags=cv2.WARP_INVERSE_MAP)
    if cv2.countNonZero(overlap) < MIN_OVERLAP * max(small.size, rescaled.size):
        overlap[:] = 0
    side = 2 * MARGIN + 1
    return warped, cv2.erode(overlap, np.ones((side, side)), borderValue=(0,))


def _worst_window(small: Matrix, large: Matrix, transform: Matrix) -> float:
    """Return the largest mean difference in any window of the aligned pages, less the noise.

    Copying disturbs all edges a little, while an edit disturbs one spot a lot. So the result is

        max(0, worst window - NOISE_WEIGHT * noise)

    where noise is the NOISE_PERCENTILE-th percentile of the windows at edges, up to MAX_NOISE.
    """
    warped, overlap = _warp(small, large, transform)
    if not overlap.any():
        return UNRELATED
    a = cv2.GaussianBlur(small, (0, 0), BLUR_SIGMA)
    b = cv2.GaussianBlur(warped, (0, 0), BLUR_SIGMA)
    excess = cv2.max(_excess(a, b), _excess(b, a)) * overlap
    windows = cv2.boxFilter(excess, cv2.CV_32F, (WINDOW, WINDOW))
    contrast = cv2.morphologyEx(a, cv2.MORPH_GRADIENT, np.ones((3, 3))) * overlap
    at_edges = windows[contrast > EDGE_CONTRAST]
    noise = min(MAX_NOISE, np.percentile(at_edges, NOISE_PERCENTILE)) if at_edges.size else 0
    return max(0.0, float(windows.max() - NOISE_WEIGHT * noise))


def _excess(a: Matrix, b: Matrix) -> Matrix:
    """Return how far each pixel of `a` lies outside the range of `b` within SLACK pixels of it."""
    neighbours = np.ones((3, 3))
    low = cv2.addWeighted(b, 1 - SLACK, cv2.erode(b, neighbours), SLACK, 0)
    high = cv2.addWeighted(b, 1 - SLACK, cv2.dilate(b, neighbours), SLACK, 0)
    return cv2.max(cv2.subtract(a, high), cv2.subtract(low, a))


def _scaling(source: Matrix, target: Matrix) -> Matrix:
    """Return the transform that stretches one image over another, from pixel centre to centre."""
    x, y = _size(target) / _size(source)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def _shrink(image: Matrix, scale: float) -> Matrix:
    """Scale an image down. A scale near 1, or above it, leaves the image as it is."""
    size = np.rint(_size(image) * scale).clip(1).astype(int).tolist()
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA) if scale < 0.98 else image


def _size(image: Matrix) -> Matrix:
    """Return an image's width and height."""
    return np.array(image.shape[::-1])

"""How far an honest second encoding may lie from the first. docs/auditing.md has the reasons."""

from typing import NamedTuple

import numpy as np

from vdrfreeze.formats.vectors import Embedding, Floats, is_scorable
from vdrfreeze.models.base import Model
from vdrfreeze.retrieval import fixed

STRAY_COSINE = 0.7  # a token with no closer match than this is another token


class Tolerance(NamedTuple):
    """What rounding, or another device, can do to one page's or query's vectors."""

    cosine: float  # of every token; or, with `stray_share`, on average of all but the strays
    noise: float  # a generous distance between a typical token's two unit vectors
    stray_share: float = 0  # of the tokens, which may be added, dropped or replaced
    stray_tokens: int = 0  # beyond that share
    position_shift: float = 1e-6  # as a share of the page

    @property
    def is_aligned(self) -> bool:
        """Whether both encodings must have the same tokens, in the same order."""
        return not self.stray_share


FLOAT32 = Tolerance(0.9999, noise=0.005)
FLOAT16 = Tolerance(0.99, noise=0.03)
# Another device may read a letter differently, which changes a word's tokens.
OCR_PAGE = Tolerance(0.98, FLOAT32.noise, stray_share=0.05, stray_tokens=4, position_shift=0.02)
# A caller's model may run in bfloat16, in which a few tokens can move far.
EXTERNAL = Tolerance(0.98, noise=0.1, stray_share=0.03, position_shift=0.02)


class Tolerances(NamedTuple):
    """An encoder's tolerance for its pages, and for its queries."""

    page: Tolerance
    query: Tolerance


def of_model(model: Model) -> Tolerances:
    """Return a model's tolerances, which follow from the precision of its arithmetic."""
    tolerance = {"float32": FLOAT32, "float16": FLOAT16}.get(model.precision or "", EXTERNAL)
    if model.record().settings.get("family") == "ocr":
        return Tolerances(OCR_PAGE._replace(noise=tolerance.noise), tolerance)
    return Tolerances(tolerance, tolerance)


def fault(signed: Embedding, fresh: Embedding, tolerance: Tolerance) -> str | None:
    """Say how signed vectors differ from fresh ones by more than the tolerance, if they do."""
    theirs, ours = len(signed.vectors), len(fresh.vectors)
    allowed = int(tolerance.stray_share * ours) + tolerance.stray_tokens
    if abs(theirs - ours) > allowed or signed.vectors.shape[1] != fresh.vectors.shape[1]:
        return f"its vectors have the shape {signed.vectors.shape}, and not {fresh.vectors.shape}"
    if not theirs or not ours:
        return None
    if not is_scorable(signed):
        return "its vectors do not have unit length"
    if tolerance.is_aligned:
        cosine = float((fixed.unit(signed.vectors) * fixed.unit(fresh.vectors)).sum(axis=1).min())
    else:
        cosines = fixed.unit(signed.vectors) @ fixed.unit(fresh.vectors).T
        best = cosines.max(axis=0), cosines.max(axis=1)
        strays = max(int((side < STRAY_COSINE).sum()) for side in best)
        if strays > allowed:
            return f"{strays:,} of its tokens match no other, and {allowed} may"
        # The strays are left out, or one misread word would fail a page that has few.
        cosine = min(float(np.mean(side[side >= STRAY_COSINE].tolist() or 0)) for side in best)
    if not cosine >= tolerance.cosine:
        kind = "lowest" if tolerance.is_aligned else "mean"
        return f"its {kind} token cosine is {cosine:.6f}, and {tolerance.cosine} is needed"
    return None if _has_same_positions(signed, fresh, tolerance) else "it has other positions"


def max_distance(these: Embedding, those: Embedding) -> float:
    """Return how far one of `these` tokens can lie from the nearest of `those`, in stored units."""
    if not len(these.vectors) or not len(those.vectors):
        return np.inf if len(these.vectors) else 0.0
    a: Floats = these.vectors.astype(np.float64)
    b: Floats = those.vectors.astype(np.float64)
    squares = (a * a).sum(axis=1)[:, None] - 2 * a @ b.T + (b * b).sum(axis=1)
    return float(np.sqrt(squares.min(axis=1).max()))


def _has_same_positions(signed: Embedding, fresh: Embedding, tolerance: Tolerance) -> bool:
    if signed.positions is None or fresh.positions is None:
        return signed.positions is fresh.positions
    if len(signed.positions) != len(fresh.positions):
        return True  # a stray token has shifted the others
    shift = tolerance.position_shift
    close = np.isclose(signed.positions, fresh.positions, rtol=0, atol=shift, equal_nan=True)
    return bool(close.all() if tolerance.is_aligned else close.mean() > 0.5)

"""Where on a page a query matches, under one index."""

from typing import NamedTuple

import numpy as np

from vdrfreeze.formats import vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding, Floats, Integers
from vdrfreeze.retrieval import compress, fixed
from vdrfreeze.retrieval.kernels import Kernel


class Match(Record, frozen=True):
    """What won one query token's maximum."""

    cosine: float
    position: tuple[float, float] | None  # None: a context token
    cluster_size: int


class Heat(NamedTuple):
    name: str  # of the index
    places: Floats  # of the page's image tokens, from 0 to 1 across the page
    heat: Floats  # for each, the best cosine that its entry in the index has with a query token
    clusters: Integers | None
    matches: list[Match]

    @property
    def hottest(self) -> tuple[float, float]:
        x, y = self.places[self.heat == self.heat.max()].mean(axis=0)
        return float(x), float(y)


def measure(page: Embedding, query: Embedding, spec: IndexSpec, kernel: Kernel) -> Heat:
    """The page must have positions. The cosines are those of the index's real entries."""
    asked = fixed.unit(fixed.truncate(query, spec.d).vectors)
    (entry,) = compress.compress(page, [spec], kernel)
    cosines = asked @ fixed.unit(vectors.to_int16(entry.vectors)).T
    tokens, _ = compress.split(fixed.truncate(page, spec.d), spec)
    (labels,) = compress.groups(tokens, [spec], kernel)
    rows = (
        np.arange(len(tokens.vectors))
        if labels is None
        else np.unique(labels, return_inverse=True)[1]
    )
    rows = rows.clip(max=cosines.shape[1] - 1)  # a group that sums to zero has no entry

    positions = np.asarray(tokens.positions)
    placed = ~np.isnan(positions[:, 0])
    places, rows = _on_page(positions[placed]), rows[placed]
    own = asked @ fixed.unit(tokens.vectors[placed]).T
    matches = []
    for of_token, of_members in zip(cosines, own, strict=True):
        members = np.flatnonzero(rows == of_token.argmax())
        x, y = places[members[of_members[members].argmax()]] if len(members) else (0, 0)
        position = (float(x), float(y)) if len(members) else None
        matches.append(Match(float(of_token.max()), position, max(1, len(members))))
    return Heat(
        str(spec), places, cosines.max(axis=0)[rows], None if labels is None else rows, matches
    )


def _on_page(positions: Floats) -> Floats:
    """A grid's positions run from its first cell to its last, so they move to cell centres."""
    if len(positions) < 4 or positions[0].any() or (positions[-1] != 1).any():
        return positions
    steps = np.array([axis[axis > 0][0] for axis in positions.T])
    centres: Floats = (positions + steps / 2) / (1 + steps)
    return centres

"""Measures where on a page a query matches, under one index."""

from typing import NamedTuple

import numpy as np

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import vectors
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.formats.vectors import Embedding, Floats, Integers
from vdrfreeze.retrieval import compress, fixed
from vdrfreeze.retrieval.kernels import Kernel


class TokenMatch(Record, frozen=True):
    """Describes the index entry that won one query token's maximum in MaxSim."""

    cosine: float
    position: tuple[float, float] | None  # of its best image token; None for a context token
    cluster_size: int


class Heat(NamedTuple):
    """Holds the heat map of one page for one query. Its arrays have a row for each image token."""

    name: str  # of the index
    positions: Floats  # x and y, from 0 to 1 across the page
    cosines: Floats  # the best that the token's entry in the index has with any query token
    clusters: Integers | None  # the token's entry; None if the index merges no tokens
    matches: list[TokenMatch]  # one for each query token

    @property
    def hottest(self) -> tuple[float, float]:
        """Return the mean position of the image tokens that have the highest cosine."""
        x, y = self.positions[self.cosines == self.cosines.max()].mean(axis=0)
        return float(x), float(y)


def has_heat(spec: IndexSpec) -> bool:
    """Say whether an index's scores can be traced back to the tokens of a page."""
    return spec.method != "muvera" or bool(spec.rescore)


def measure(page: Embedding, query: Embedding, spec: IndexSpec, kernel: Kernel) -> Heat:
    """Compress a page as an index does, and trace each entry's cosines back to its image tokens.

    The page must have positions. The cosines are those of the index's real entries. With two
    stages they are those of `full`, which gives the score. Raises BadInput unless `has_heat`.
    """
    name = str(spec)
    if not has_heat(spec):
        problem = f"{name} mixes all of a page's tokens into one vector, so it has no heat map"
        raise BadInput(problem, "Name another index.")
    if spec.rescore:
        spec = IndexSpec("full")
    query_vectors = fixed.unit(compress.query_vectors(query, spec))
    (compressed,) = compress.compress(page, [spec], kernel)
    entry_cosines = query_vectors @ fixed.unit(vectors.to_int16(compressed.vectors)).T

    # Find the entry that each of the page's tokens went into.
    tokens, _ = compress.split(fixed.truncate(page, spec.d), spec)
    (labels,) = compress.groups(tokens, [spec], kernel)
    if labels is None:
        entries = np.arange(len(tokens.vectors))
    else:
        _, entries = np.unique(labels, return_inverse=True)
    entries = entries.clip(max=entry_cosines.shape[1] - 1)  # a group that sums to 0 has no entry

    # Keep the image tokens, which are those with a position.
    all_positions = np.asarray(tokens.positions)
    is_image_token = ~np.isnan(all_positions[:, 0])
    positions = _to_cell_centres(all_positions[is_image_token])
    entries = entries[is_image_token]
    token_cosines = query_vectors @ fixed.unit(tokens.vectors[is_image_token]).T

    matches = []
    for with_entries, with_tokens in zip(entry_cosines, token_cosines, strict=True):
        members = np.flatnonzero(entries == with_entries.argmax())
        position = None
        if len(members):
            x, y = positions[members[with_tokens[members].argmax()]]
            position = (float(x), float(y))
        matches.append(TokenMatch(float(with_entries.max()), position, max(1, len(members))))
    return Heat(
        name=name,
        positions=positions,
        cosines=entry_cosines.max(axis=0)[entries],
        clusters=None if labels is None else entries,
        matches=matches,
    )


def _to_cell_centres(positions: Floats) -> Floats:
    """Move a grid's positions to the centres of its cells, and leave any others as they are.

    A grid's positions run from (0, 0) for its first cell to (1, 1) for its last.
    """
    if len(positions) < 4 or positions[0].any() or (positions[-1] != 1).any():
        return positions
    steps = np.array([axis[axis > 0][0] for axis in positions.T])
    centres: Floats = (positions + steps / 2) / (1 + steps)
    return centres


def require_positions(page_id: str, page: Embedding, query: Embedding) -> None:
    """Raise BadInput unless the query can match some place on the page."""
    if page.positions is None or np.isnan(page.positions).all() or not len(query.vectors):
        raise BadInput(
            f"page {page_id} has no vectors with positions, or the query has no vectors",
            "A heat map needs an encoder with a vector for each part of a page.",
        )

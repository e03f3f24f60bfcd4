"""BM25 as sparse vectors, whose dot product is its score.

A page has each term's saturated frequency, and a query its inverse document frequency. A term's
place is a 32-bit hash, so that a later page needs no vocabulary.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from vdrfreeze.retrieval.bm25.index import Fields

Sparse = dict[str, NDArray[Any]]  # "indices", rising, and "values"


def of_page(fields: Fields, text: str) -> Sparse:
    """Return a page's vector, by the mean length of the indexed pages."""
    return _joined(index.page_weights(text) for index in fields.indexes)


def of_query(fields: Fields, text: str) -> Sparse:
    """Return a query's vector, by the frequencies in the indexed pages."""
    return _joined(index.query_weights(text) for index in fields.indexes)


def _joined(by_field: Iterable[Mapping[str, float]]) -> Sparse:
    weights: dict[int, float] = defaultdict(float)
    for field, terms in enumerate(by_field):
        for term, weight in terms.items():
            weights[xxhash.xxh32_intdigest(term.encode(), seed=field)] += weight
    places = sorted(weights)
    values = [weights[place] for place in places]
    return {"indices": np.array(places, np.uint32), "values": np.array(values, np.float32)}

"""`vdrfreeze.compress`: compresses one page's vectors, or fits one query's, as `eval` does."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import index, vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import compress, fixed, indexing, kernels, serving
from vdrfreeze.workspace.runtime.graph import CPU

ADVICE = (
    "Give one item's vectors, of the shape (tokens, width), and any positions as (tokens, 2) "
    "from 0 to 1, with None or NaN for a context token."
)


def compress_vectors(given: Any, text: str, positions: Any, is_query: bool) -> NDArray[np.float32]:
    """Return an encoder's vectors as `export --format vectors` writes them for the index `text`."""
    spec, *others = index.parse(text)
    if others:
        raise BadInput(f"index {text!r} is a sweep", f"Name one of its indexes, such as {spec}.")
    item = fixed.quantize(_embedding(given, positions))
    indexing.require_width([spec], item.vectors.shape[1])
    if is_query:
        return serving.query_floats(item, spec)
    (entry,) = compress.compress(item, [spec], _kernel())
    return serving.page_floats(entry, spec)


def _embedding(given: Any, positions: Any) -> Embedding:
    """Check a caller's arrays, as an encoder's outputs are checked."""
    try:
        matrix = np.atleast_2d(np.asarray(given, np.float64))
        places = None
        if positions is not None and len(positions):
            places = np.array([(np.nan,) * 2 if xy is None else xy for xy in positions], np.float64)
    except (TypeError, ValueError) as error:
        raise BadInput(f"the vectors or positions are not numbers: {error}", ADVICE) from error
    item = Embedding(matrix, places)
    if fault := vectors.fault(item, matrix.shape[-1]):
        raise BadInput(f"the item {fault}", ADVICE)
    return item


@cache
def _kernel() -> kernels.Kernel:
    return kernels.choose("auto", CPU, Reporter())

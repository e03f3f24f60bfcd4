"""Refuses, before any work, an evaluation whose manifest could be too large for `verify`."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from vdrfreeze import limits
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.manifest import Slice
from vdrfreeze.metrics import query
from vdrfreeze.progress import counted

LONGEST_MEAN = 0.000012345678901234568  # no number from 0 to 1 takes more characters in JSON
SLICE_BYTES = len(msgspec.json.encode(Slice(10**9, dict.fromkeys(query.SIGNED, LONGEST_MEAN))))
# Besides its facets, a score has metrics, a share in an average, digests, file names and costs.
SCORE_BYTES = 2 * SLICE_BYTES + 2048


def upper_bound(tasks: Sequence[ProtocolTask], indexes: int) -> int:
    """Return the most bytes that these tasks and their scores can take in a signed manifest."""
    size = sum(len(msgspec.json.encode(task.base.files)) for task in tasks)
    for task in tasks:
        values = _facet_values(task)
        names = len(msgspec.json.encode(list(values)))
        size += indexes * (SCORE_BYTES + names + len(values) * SLICE_BYTES)
    return size * 4 // 3  # the envelope holds it in base64


def require_verifiable(tasks: Sequence[ProtocolTask], indexes: int, carried: int = 0) -> None:
    """Raise BadInput if the manifest could pass its limit. Its parents' take `carried` bytes."""
    size = carried + upper_bound(tasks, indexes)
    if size <= limits.MANIFEST_BYTES:
        return
    by_facet = Counter(facet for task in tasks for facet, _ in _facet_values(task))
    raise BadInput(
        f"the manifest could take {size:,} bytes, and verify reads {limits.MANIFEST_BYTES:,}: "
        f"it has the metrics of {counted(by_facet.total(), 'facet value')} for each of "
        f"{indexes:,} indexes",
        "Nothing was computed. Split the indexes or the tasks among several runs, or leave out a "
        "facet that has many values.",
        [f"the facet {facet} has {count:,} values" for facet, count in by_facet.most_common(3)],
    )


def _facet_values(task: ProtocolTask) -> set[tuple[str, str]]:
    return {pair for judgment in task.judgments() for pair in judgment.facets}

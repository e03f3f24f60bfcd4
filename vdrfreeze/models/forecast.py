"""Works out, from the cache alone, what a system has yet to compute and the disk that it needs."""

import math
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.index import IndexSpec
from vdrfreeze.progress import in_bytes
from vdrfreeze.workspace.store.home import Store

BYTES_PER_NUMBER = 2
RENDERED_PAGE_BYTES = 200_000  # compressed, at 144 dpi
# The vectors of a usual page, on the low side, so that a run which would fit is not refused
TEXT_VECTORS = 200
IMAGE_VECTORS = 700


class Workload(NamedTuple):
    """The tasks that can be read now, and the size of those whose files are not here yet."""

    tasks: Sequence[ProtocolTask]
    unread_pages: int = 0
    unread_queries: int = 0

    @property
    def queries(self) -> int:
        """The number of distinct queries."""
        texts = {query.text for task in self.tasks for query in task.queries}
        return len(texts) + self.unread_queries

    @property
    def unread_texts(self) -> list[str]:
        """A stand-in of a usual length for each query that cannot be read yet."""
        return [
            f"query {n}, which has about as many words as most" for n in range(self.unread_queries)
        ]

    def as_unread(self) -> "Workload":
        """Return the same amount of work, for a system of which the cache can know nothing."""
        pages = {(t.base.spec.name, t.base.degradation, p.id) for t in self.tasks for p in t.pages}
        return Workload([], len(pages) + self.unread_pages, self.queries)


class Traffic(Record, frozen=True):
    """The most that would be sent to a server. Tokens are estimated, and an image has none."""

    host: str
    requests: int
    tokens: int
    pages: int = 0  # or chunks, or pairs
    queries: int = 0
    cost: float | None = None  # at the prices that were set


class Forecast(Record, frozen=True):
    """The most that a system has yet to compute, and an estimate of what it will store."""

    pages: int = 0  # to encode, or to read the text of
    queries: int = 0
    pairs: int = 0  # of a query and a page, to rerank
    vector_bytes: int = 0
    pixel_bytes: int = 0  # of rendered pages, which all systems share
    traffic: Traffic | None = None


def vector_bytes(pages: int, vectors: int, width: int, specs: Iterable[IndexSpec]) -> int:
    """Estimate the size of some pages' vectors, and of these indexes over them."""
    numbers = vectors * width
    for spec in {spec.stored for spec in specs} - {IndexSpec("full")}:
        numbers += _kept_vectors(spec, vectors) * spec.width(width)
    return pages * numbers * BYTES_PER_NUMBER


def _kept_vectors(spec: IndexSpec, vectors: int) -> int:
    match spec.method:
        case "mean" | "muvera":
            return 1
        case "pool":
            return math.ceil(vectors / spec.factor)
        case "rows":
            return math.isqrt(vectors)
        case _:
            return min(spec.k or vectors, vectors)


def pixel_bytes(dpi: int) -> int:
    """Estimate the size of a rendered page, which is compressed and so grows about as its sides."""
    return RENDERED_PAGE_BYTES * dpi // 144


def total_bytes(forecasts: Sequence[Forecast]) -> int:
    """Return the bytes that these systems will store together."""
    pixels = max((forecast.pixel_bytes for forecast in forecasts), default=0)
    return pixels + sum(forecast.vector_bytes for forecast in forecasts)


def free_bytes(folder: Path) -> int:
    """Return the room that is left on the disk where this folder is, or would be."""
    return shutil.disk_usage(next(filter(Path.exists, (folder, *folder.absolute().parents)))).free


def require_room(store: Store, forecasts: Sequence[Forecast]) -> None:
    """Raise Unavailable if what these systems will store does not fit on the store's disk."""
    needed = total_bytes(forecasts)
    free = free_bytes(store.root)
    if needed > free:
        raise Unavailable(
            f"this run needs about {in_bytes(needed)}, and {store.root} has {in_bytes(free)} free",
            "Nothing was encoded. Free some space, as `vdrfreeze store gc` does, score fewer "
            "tasks or indexes, or set VDRFREEZE_HOME to a larger disk.",
        )

"""A stage's work, described so that this process or a cluster can do it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeVar

from vdrfreeze.store.vector_store import VectorRef

if TYPE_CHECKING:
    from vdrfreeze.workflows.workspace import Workspace

Item = TypeVar("Item")
MIN_CHUNK_BYTES = 4 << 20


class Job(NamedTuple):
    """Each call takes what all items share, and then some items, in their order."""

    work: Callable[["Workspace", Any, Any], Iterable[Any]]
    blobs: Callable[[Any, Any], Iterable[str]]  # those that `work` reads
    # Whether a worker's outcomes hold up. With True at the end, it also redoes some of the work.
    check: Callable[["Workspace", Any, Any, list[Any], bool], bool]
    needs: Literal["cpu", "encoder", "scorer"] = "cpu"
    cut: Callable[[Any], Iterable[list[Any]]] | None = None  # None: anywhere


class Cluster(Protocol):
    provider: str
    devices: set[str]  # those that did some work

    def spread(self, job: Job, shared: object, items: Sequence[object]) -> Iterator[Any]:
        """Yield what `job.work` would."""


def by_shard(items: Iterable[Item], stored: Callable[[Item], VectorRef]) -> Iterator[list[Item]]:
    """Cut only between shards, so that a shard goes to few workers."""
    chunk: list[Item] = []
    size = 0
    for item in items:
        if size >= MIN_CHUNK_BYTES and stored(item).shard != stored(chunk[-1]).shard:
            yield chunk
            chunk, size = [], 0
        chunk.append(item)
        size += stored(item).size
    yield from [chunk] if chunk else []

"""The jobs of a stage, which run on this machine or on a cluster."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import ClassVar, Generic, Literal, Protocol, TypeVar

from vdrfreeze import parallel
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.store.refs import VectorRef

Item = TypeVar("Item")
Output = TypeVar("Output")
MIN_CHUNK_BYTES = 4 << 20


class Job(ABC, Generic[Item, Output]):
    """A stage's work on a list of items. A cluster sends it to each worker with some of them."""

    resource: ClassVar[Literal["cpu", "encoder", "scorer"]] = "cpu"

    @abstractmethod
    def run(self, store: Store, machine: Machine, items: Sequence[Item]) -> Iterable[Output]:
        """Do the work for these items, without reading or writing the cache."""

    @abstractmethod
    def blobs(self, items: Sequence[Item]) -> Iterable[str]:
        """Return the digests of the blobs that `run` reads for these items."""

    def is_complete(self, items: Sequence[Item], outputs: Sequence[Output]) -> bool:
        """Say whether a worker's outputs are well formed, and cover all of its items."""
        return len(outputs) == len(items)

    def is_repeatable(
        self, store: Store, machine: Machine, items: Sequence[Item], outputs: Sequence[Output]
    ) -> bool:
        """Redo one item here, and say whether a worker's output has the same bits.

        A job that is not exact, as encoding is not, has nothing to compare.
        """
        return True

    def chunks(self, items: Sequence[Item], size: int) -> Iterable[list[Item]]:
        """Cut the items into chunks for workers. `size` is the cluster's suggestion."""
        return parallel.batches(items, size)


class Cluster(Protocol):
    """Other machines that can run a job."""

    provider: str  # onnxruntime's name for the devices that encode
    devices: set[str]  # those that did some work

    def map(self, job: Job[Item, Output], store: Store, items: Sequence[Item]) -> Iterator[Output]:
        """Yield the outputs that `job.run` would give for these items."""


def chunks_by_shard(
    items: Iterable[Item], vectors_of: Callable[[Item], VectorRef]
) -> Iterator[list[Item]]:
    """Cut items into chunks only where the shard changes, so that a shard goes to few workers."""
    chunk: list[Item] = []
    size = 0
    for item in items:
        if size >= MIN_CHUNK_BYTES and vectors_of(item).shard != vectors_of(chunk[-1]).shard:
            yield chunk
            chunk = []
            size = 0
        chunk.append(item)
        size += vectors_of(item).size
    if chunk:
        yield chunk

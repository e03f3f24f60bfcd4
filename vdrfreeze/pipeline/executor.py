"""Runs the jobs of a stage, on this machine or on a cluster, and records how long each took."""

from vdrfreeze.store.refs import VectorRef

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, Generic, Literal, Protocol, TypeVar

from vdrfreeze import parallel
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.progress import Advance
from vdrfreeze.runtime.graph import CPU
from vdrfreeze.store.home import Store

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

    @abstractmethod
    def is_complete(self, items: Sequence[Item], outputs: Sequence[Output]) -> bool:
        """Say whether a worker's outputs are well formed, and cover all of its items."""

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

    def map(self, job: Job[Item, Output], items: Sequence[Item]) -> Iterator[Output]:
        """Yield the outputs that `job.run` would give for these items."""


class Executor:
    """Runs the stages of one result. A result's metadata reports `seconds` and `computed`."""

    def __init__(self, machine: Machine, cluster: Cluster | None = None) -> None:
        self.machine = machine
        self.reporter = machine.reporter
        self._cluster = cluster
        self.seconds: dict[str, float] = {}  # by stage
        self.computed: Counter[str] = Counter()  # by stage: the units that were not in the cache

    def fresh(self) -> "Executor":
        """Return an executor on the same hardware that has recorded nothing, for another result."""
        return Executor(self.machine, self._cluster)

    @property
    def provider(self) -> str:
        """onnxruntime's name for the devices that encode."""
        return self._cluster.provider if self._cluster else self.machine.device.provider

    @property
    def has_remote_gpus(self) -> bool:
        """Whether a cluster's GPUs do the work."""
        return self._cluster is not None and self._cluster.provider != CPU.provider

    @property
    def devices(self) -> list[str]:
        """The names of the devices that did the work."""
        return sorted(self._cluster.devices) if self._cluster else [self.machine.device.name]

    def map(self, job: Job[Item, Output], store: Store, items: Sequence[Item]) -> Iterable[Output]:
        """Run a job on the cluster if there is one, and else here."""
        if self._cluster:
            return self._cluster.map(job, items)
        return job.run(store, self.machine, items)

    @contextmanager
    def stage(self, title: str, total: int, unit: str, subject: str = "") -> Iterator[Advance]:
        """Show progress on `total` units of work, and record them with the time taken.

        The title becomes a key in the result's JSON, so it must not change. The `subject` is
        only shown.
        """
        name = title.lower().replace(" ", "_")
        start = time.perf_counter()
        with self.reporter.stage(
            f"{title}: {subject}" if subject else title, total, unit
        ) as advance:
            yield advance
        self.computed[name] += total
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 3)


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

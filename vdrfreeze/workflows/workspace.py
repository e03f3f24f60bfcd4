"""What every stage of one run shares."""

import copy
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from vdrfreeze import parallel, paths
from vdrfreeze.encoders.running import Runner
from vdrfreeze.formats.manifest import Costs
from vdrfreeze.progress import Advance, Reporter
from vdrfreeze.retrieval import kernels
from vdrfreeze.runtime import devices
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.store import home
from vdrfreeze.workflows.jobs import Cluster, Job


class Workspace:
    def __init__(
        self,
        reporter: Reporter,
        threads: int | None = None,
        offline: bool = False,
        device: str = "cpu",
        kernel: str = "auto",
    ) -> None:
        self.device = devices.choose(device, reporter)
        self._kernel = kernel
        self.reporter, self.offline = reporter, offline
        self.threads = threads or parallel.cores()
        self.store = home.Store(paths.store_folder(), reporter)
        self.shelf = self.store.vectors
        self.fetcher = Fetcher(self.store, reporter, offline)
        self.seconds: dict[str, float] = {}
        self.computed: Counter[str] = Counter()
        self.costs: dict[str, dict[str, Costs]] = {}
        self.cluster: Cluster | None = None
        self.runners: dict[str, Runner] = {}  # the encoders that have been started

    @property
    def provider(self) -> str:
        """Of the devices that encode."""
        return self.cluster.provider if self.cluster else self.device.provider

    def spread(self, job: Job, shared: object, items: Sequence[object]) -> Iterable[Any]:
        """Do a stage's work here, or in chunks on the cluster."""
        if self.cluster:
            return self.cluster.spread(job, shared, items)
        return job.work(self, shared, items)

    def scratch(self) -> "Workspace":
        """Return a workspace that can read our blobs, but has no cached work and no network."""
        other = copy.copy(self)
        other.store = self.store.scratch()
        other.shelf, other.fetcher = (
            other.store.vectors,
            Fetcher(other.store, self.reporter, True),
        )
        return other

    @cached_property
    def kernel(self) -> kernels.Kernel:
        return kernels.choose(self._kernel, self.device, self.reporter)

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Advance]:
        """Show progress on `total` units that the store did not have, and note the time taken."""
        name, start = title.lower().replace(" ", "_"), time.perf_counter()
        with self.reporter.stage(title, total, unit) as advance:
            yield advance
        self.computed[name] += total
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 3)

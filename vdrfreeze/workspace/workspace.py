"""The workspace, which the command line or the API makes once, and which all work is given."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import NamedTuple

from vdrfreeze import parallel, paths
from vdrfreeze.formats.base import Pin
from vdrfreeze.progress import Advance
from vdrfreeze.workspace.jobs import Cluster, Item, Job, Output
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.runtime.graph import CPU
from vdrfreeze.workspace.sources.dry_fetcher import DryFetcher
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest
from vdrfreeze.workspace.store.home import Store, open_for_reading

ITEMS_PER_LOOKUP = 500


class Permissions(NamedTuple):
    """What the user allowed or forbade, by a flag or a keyword. No file may set these."""

    offline: bool = False
    locked: bool = False  # nothing new may be pinned
    python: str | None = None  # the interpreter for a model's library; None: our own
    trust_remote_code: bool = False
    hosts: Sequence[str] = ()  # that may be called, though a file names them
    sends_sensitive: bool = False  # a sensitive task may be sent to a server
    is_typed: bool = False  # the systems were named by flags or keywords, and not by a file


class Workspace:
    """The store, the machine and the user's permissions. It records what each stage computed.

    The user's store is opened on first use. With `is_read_only` it is left as it is, and with
    `is_dry` nothing is downloaded either.
    """

    def __init__(
        self,
        machine: Machine,
        permissions: Permissions,
        is_read_only: bool = False,
        is_dry: bool = False,
    ) -> None:
        self.machine = machine
        self.reporter = machine.reporter
        self.permissions = permissions
        self.cluster: Cluster | None = None
        self.seconds: dict[str, float] = {}  # by stage
        self.computed: Counter[str] = Counter()  # by stage: the units that were not in the cache
        self.library_devices: set[str] = set()  # on which PyTorch ran a model, but for the CPU
        self.is_dry = is_dry
        self._lasting: Workspace | None = None
        self._open_store = open_for_reading if is_read_only or is_dry else Store

    @cached_property
    def store(self) -> Store:
        """The blobs, the vectors and the cache."""
        return self._open_store(paths.store_folder(), self.reporter)

    @cached_property
    def fetcher(self) -> Fetcher:
        """Lists sources and fills the store, as far as the permissions allow."""
        kind = DryFetcher if self.is_dry else Fetcher
        return kind(self.store, self.permissions.offline, self.permissions.locked)

    def fetch(self, files: Sequence[FileRequest]) -> dict[FileRequest, Pin]:
        """Bring these files into the store, and return the pin of each."""
        return self.fetcher.fetch(files)

    def for_result(self) -> "Workspace":
        """Return a workspace on the same store and hardware that has recorded nothing yet."""
        return self._with(self.fetcher)

    def as_typed(self) -> "Workspace":
        """Return one for systems that the user typed, whose addresses need no --allow-host."""
        other = self.for_result()
        other.permissions = self.permissions._replace(is_typed=True)
        return other

    def scratch(self, resumes: object = None) -> "Workspace":
        """Return one whose store has our blobs and an empty cache, and that fetches nothing.

        With `resumes`, it has what an interrupted run had done for that same subject.
        """
        store = self.store.scratch() if resumes is None else self.store.resumable(resumes)
        return self._with(Fetcher(store, offline=True))

    def passing(self) -> "Workspace":
        """Return one that reads our store, and adds to it only what `for_pages` does."""
        (self.store.root / "blobs").mkdir(exist_ok=True)  # or later ones would not be seen
        overlay = open_for_reading(self.store.root, self.reporter)
        other = self._with(Fetcher(overlay, self.permissions.offline, self.permissions.locked))
        other._lasting = self
        return other

    @property
    def for_pages(self) -> "Workspace":
        """The workspace for pages' pixels and text, which all systems share."""
        return self._lasting or self

    @property
    def provider(self) -> str:
        """onnxruntime's name for the devices that encode."""
        return self.cluster.provider if self.cluster else self.machine.device.provider

    @property
    def has_remote_gpus(self) -> bool:
        """Whether a cluster's GPUs do the work."""
        return self.cluster is not None and self.cluster.provider != CPU.provider

    @property
    def devices(self) -> list[str]:
        """The names of the devices that did the work."""
        own = self.cluster.devices if self.cluster else {self.machine.device.name}
        return sorted(own | self.library_devices)

    def map(
        self, job: Job[Item, Output], items: Sequence[Item], here: bool = False
    ) -> Iterable[Output]:
        """Run a job on the cluster if there is one, and else, or if it must be `here`, here."""
        if self.cluster and not here:
            return self.cluster.map(job, self.store, items)
        return job.run(self.store, self.machine, items)

    def fill_cache(
        self,
        title: str,
        unit: str,
        work: Callable[[list[Item]], Iterable[Output]],
        items: Mapping[bytes, Item],
        kind: type[Output],
        per_write: int = 1,
    ) -> None:
        """Do the work for the items whose keys the cache lacks, in order, and cache the outputs."""
        missing: list[bytes] = []
        for keys in parallel.batches(items, ITEMS_PER_LOOKUP):
            known = self.store.cache.get(keys, kind)
            missing += [key for key in keys if key not in known]
        if not missing:
            return
        with self.stage(title, len(missing), unit) as advance:
            outputs = work([items[key] for key in missing])
            for batch in parallel.batches(zip(missing, outputs, strict=True), per_write):
                self.store.cache.put(dict(batch))
                advance(len(batch))

    def cached(
        self,
        title: str,
        unit: str,
        work: Callable[[list[Item]], Iterable[Output]],
        items: Mapping[bytes, Item],
        kind: type[Output],
        per_write: int = 1,
    ) -> dict[bytes, Output]:
        """Fill the cache as `fill_cache` does, and return every item's output by its key."""
        self.fill_cache(title, unit, work, items, kind, per_write)
        return self.store.cache.get(items, kind)

    @contextmanager
    def stage(self, title: str, total: int, unit: str, subject: str = "") -> Iterator[Advance]:
        """Show progress on `total` units of work, and record them with the time taken.

        The title becomes a key in the result's JSON, so it must not change. The `subject` is
        only shown.
        """
        name = title.lower().replace(" ", "_")
        shown = f"{title}: {subject}" if subject else title
        start = time.perf_counter()
        with self.reporter.stage(shown, total, unit) as advance:
            yield advance
        self.computed[name] += total
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - start, 3)

    def _with(self, fetcher: Fetcher) -> "Workspace":
        other = copy(self)
        other.store = fetcher.store
        other.fetcher = fetcher
        other.library_devices = set()
        other.seconds = {}
        other.computed = Counter()
        return other

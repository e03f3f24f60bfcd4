"""Does a job's work on a cluster's node. A worker has a store of its own, and never sees a key."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeAlias

import ray
from filelock import FileLock

from vdrfreeze import limits, paths, version
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.jobs import Item, Job, Output
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.blobs import Blobs
from vdrfreeze.workspace.store.home import Store

RayHandle: TypeAlias = Any  # to an actor, whose methods Ray makes at run time
PIECE_BYTES = 16 * limits.MIB


class WorkItem(NamedTuple, Generic[Item, Output]):
    """One chunk of a job, with all that a worker needs to do it."""

    job: Job[Item, Output]
    items: list[Item]
    blobs: list[str]  # the digests of those that the job reads
    blob_server: RayHandle
    software: dict[str, str]  # the driver's
    kernel: str


class WorkReply(NamedTuple, Generic[Output]):
    """A worker's outputs for one work item, or the error that it met."""

    device: str  # its name and its node's
    outputs: list[Output]
    error: VdrfreezeError | None = None


class BlobServer:
    """Serves the blobs of the driver's store in pieces, and no other file."""

    def __init__(self, store_folder: Path) -> None:
        self._blobs = Blobs(store_folder, Reporter())

    def read(self, digest: str, piece: int) -> bytes:
        """Return one piece of a blob, counted from 0. The last is shorter than PIECE_BYTES."""
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("that is not a digest")
        with self._blobs.path(digest).open("rb") as file:
            file.seek(piece * PIECE_BYTES)
            return file.read(PIECE_BYTES)


class Actor:
    """Keeps a process, and so an encoder, alive on one device."""

    def __init__(self, threads: int, device: str) -> None:
        self._threads = threads
        self._device = device

    def ready(self) -> None:
        """Do nothing. The answer tells the driver that the actor has started."""

    def run(self, work: WorkItem[Item, Output]) -> WorkReply[Output]:
        """Do a work item on this actor's device."""
        return run(work, self._threads, self._device)


def run(work: WorkItem[Item, Output], threads: int = 1, device: str = "cpu") -> WorkReply[Output]:
    """Fetch the blobs that a work item needs, and do it. Our own errors go back in the reply."""
    node = node_name(platform.node(), ray.get_runtime_context().get_node_id())
    try:
        require_same_software(node, _software(), work.software)
        machine = _machine(threads, device, work.kernel)
        store = _store()
        for digest in work.blobs:
            _fetch_blob(store, work.blob_server, digest)
        outputs = list(work.job.run(store, machine, work.items))
    except VdrfreezeError as error:
        return WorkReply(node, [], error)
    name = machine.device.name
    if device != "cpu":
        name += f" {os.environ.get('CUDA_VISIBLE_DEVICES')}"
    return WorkReply(f"{name} on {node}", outputs)


def node_name(host: str, node_id: str) -> str:
    """Name a node for a message or a manifest. One host may run several."""
    return f"{host}, node {node_id[:8]}"


@cache
def _software() -> dict[str, str]:
    return describer()()


@cache
def _store() -> Store:
    return Store(paths.store_folder(), Reporter())


@cache
def _machine(threads: int, device: str, kernel: str) -> Machine:
    return Machine(Reporter(), threads, device, kernel)


def _fetch_blob(store: Store, server: RayHandle, digest: str) -> None:
    """Copy a blob from the driver, unless the store has it. A node's workers copy it only once."""
    if store.blobs.holds(digest):
        return
    with FileLock(store.partial_path(digest).with_suffix(".lock")):
        if store.blobs.holds(digest):
            return
        if store.blobs.put(_pieces(server, digest), digest) != digest:
            raise CheckFailed(f"the blob {digest} arrived damaged", "Run `vdrfreeze store check`.")


def _pieces(server: RayHandle, digest: str) -> Iterator[bytes]:
    for number in count():
        piece: bytes = ray.get(server.read.remote(digest, number))
        yield piece
        if len(piece) < PIECE_BYTES:
            return


def describer() -> Callable[[], dict[str, str]]:
    """Return a function that gives its process's library versions and a digest of our code.

    Ray sends a nested function whole, so it also runs where vdrfreeze is not installed.
    """
    libraries = ("vdrfreeze", *version.LIBRARIES)

    def describe() -> dict[str, str]:
        import hashlib
        from contextlib import suppress
        from importlib import metadata, util
        from pathlib import Path

        found = {}
        for name in libraries:
            with suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(name)
        spec = util.find_spec("vdrfreeze")
        if spec and spec.origin:
            sources = sorted(Path(spec.origin).parent.rglob("*.py"))
            code = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
            found["vdrfreeze's code"] = code.hexdigest()[:12]
        return found

    return describe


def require_same_software(node: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    """Raise Unavailable, with each difference, unless a node's software is the driver's."""
    differences = [
        f"{name}: {theirs.get(name, 'none')} there, {ours.get(name, 'none')} here"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]
    if differences:
        advice = "Install the same vdrfreeze, from the same uv.lock, on every node."
        raise Unavailable(f"the worker on {node} has other software", advice, differences)

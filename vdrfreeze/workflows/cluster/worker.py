"""What runs on a cluster's nodes. A worker has a store of its own, and never sees a key."""

import os
import platform
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import ray
from filelock import FileLock

from vdrfreeze import limits
from vdrfreeze.errors import CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.progress import Reporter
from vdrfreeze.workflows.results import LIBRARIES
from vdrfreeze.workflows.workspace import Workspace

PIECE_BYTES = 16 * limits.MIB
SAME_SOFTWARE = "Install the same vdrfreeze, from the same uv.lock, on every node."


class Order(NamedTuple):
    work: Callable[[Workspace, Any, Any], Any]
    shared: object
    items: list[Any]
    blobs: list[str]
    depot: Any
    software: dict[str, str]  # the driver's
    kernel: str


class Reply(NamedTuple):
    device: str
    outcomes: list[Any]
    error: VdrfreezeError | None = None


class Depot:
    """Runs beside the driver, and hands out pieces of its blobs, and of no other file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, digest: str, piece: int) -> bytes:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ValueError("that is not a digest")
        with (self._folder / digest[:2] / digest).open("rb") as file:
            file.seek(piece * PIECE_BYTES)
            return file.read(PIECE_BYTES)


class Actor:
    """Keeps an encoder loaded on one device."""

    def __init__(self, threads: int, device: str) -> None:
        self._threads, self._device = threads, device

    def ready(self) -> None:
        """Answering is all that this does."""

    def run(self, order: Order) -> Reply:
        return run(order, self._threads, self._device)


def run(order: Order, threads: int = 1, device: str = "cpu") -> Reply:
    place = f"{platform.node()}, node {ray.get_runtime_context().get_node_id()[:8]}"
    try:
        require_same(place, _software(), order.software)
        workspace = _workspace(threads, device, order.kernel)
        for digest in order.blobs:
            _obtain(workspace, order.depot, digest)
        outcomes = list(order.work(workspace, order.shared, order.items))
    except VdrfreezeError as error:
        return Reply(place, [], error)
    gpu = f" {os.environ.get('CUDA_VISIBLE_DEVICES')}" * (device != "cpu")
    return Reply(f"{workspace.device.name}{gpu} on {place}", outcomes)


def describer() -> Callable[[], dict[str, str]]:
    """Ray sends a nested function whole, so it also runs where there is no vdrfreeze."""
    libraries = ("vdrfreeze", *LIBRARIES)

    def describe() -> dict[str, str]:
        import hashlib
        from importlib import metadata, util
        from pathlib import Path

        found = {
            name: d.version for name in libraries for d in [*metadata.distributions(name=name)][:1]
        }
        if (spec := util.find_spec("vdrfreeze")) and spec.origin:
            sources = sorted(Path(spec.origin).parent.rglob("*.py"))
            code = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
            found["vdrfreeze's code"] = code.hexdigest()[:12]
        return found

    return describe


def require_same(place: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    if differing := [
        f"{name}: {theirs.get(name, 'none')} there, {ours.get(name, 'none')} here"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]:
        raise Unavailable(f"the worker on {place} has other software", SAME_SOFTWARE, differing)


@cache
def _software() -> dict[str, str]:
    return describer()()


@cache
def _workspace(threads: int, device: str, kernel: str) -> Workspace:
    return Workspace(Reporter(), threads, True, device, kernel)


def _obtain(workspace: Workspace, depot: Any, digest: str) -> None:
    def pieces() -> Iterator[bytes]:
        for number in count():
            yield (piece := ray.get(depot.read.remote(digest, number)))
            if len(piece) < PIECE_BYTES:
                return

    blobs = workspace.store.blobs
    if not blobs.holds(digest):
        with FileLock(workspace.store.partial(digest).with_suffix(".lock")):  # once for a node
            if not blobs.holds(digest) and blobs.put(pieces(), digest) != digest:
                raise CheckFailed(
                    f"the blob {digest} arrived damaged", "Run `vdrfreeze store check`."
                )

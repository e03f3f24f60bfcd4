"""Tells `store gc` that a job is running. A lease is a file lock, so it ends with its process."""

import secrets
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vdrfreeze.errors import Unavailable

PROCESS = secrets.token_hex(8)


def take(root: Path, holder: object) -> None:
    """Hold a lease on a store for as long as `holder` lives. This waits for a running gc."""
    path = root / "leases" / f"{PROCESS}-{secrets.token_hex(4)}"
    path.parent.mkdir(exist_ok=True)
    with FileLock(root / "gc.lock"):
        lease = FileLock(path, thread_local=False)
        lease.acquire()
    weakref.finalize(holder, _end, lease, path)


@contextmanager
def exclusive(root: Path) -> Iterator[None]:
    """Keep new jobs off a store, and clear the leases of processes that have died.

    Raises Unavailable if another process has a job running.
    """
    with FileLock(root / "gc.lock"):
        for path in root.glob("leases/*"):
            if not path.name.startswith(PROCESS):
                lease = FileLock(path, timeout=0)
                try:
                    lease.acquire()
                except Timeout as error:
                    problem = f"another job is using the store {root}"
                    raise Unavailable(problem, "Nothing was removed. Run again later.") from error
                _end(lease, path)
        yield


def _end(lease: FileLock, path: Path) -> None:
    lease.release()
    path.unlink(missing_ok=True)

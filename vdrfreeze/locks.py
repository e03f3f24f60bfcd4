"""Waits for a lock that another process holds, perhaps on another host, and says that it waits."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filelock import BaseFileLock, Timeout

from vdrfreeze.progress import Reporter

QUIET_SECONDS = 1


@contextmanager
def held(lock: BaseFileLock, reporter: Reporter, waiting: str) -> Iterator[None]:
    """Hold a lock during the block. If it is not free within a moment, note `waiting`."""
    with suppress(Timeout):
        lock.acquire(QUIET_SECONDS)
    if not lock.is_locked:
        reporter.note(waiting)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()

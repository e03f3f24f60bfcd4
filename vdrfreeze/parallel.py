"""Maps over threads or processes that keep the order, and hold only a few items at a time."""

import multiprocessing
import os
import signal
import sys
import threading
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, TypeVar

from vdrfreeze.errors import Unavailable

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MIN_PAGES_PER_PROCESS = 24


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def processes_for(pages: int, most: int) -> int:
    return min(most, pages // MIN_PAGES_PER_PROCESS + 1)


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def in_threads(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int, ahead: int = 0
) -> Iterator[Outcome]:
    """At least `ahead` items are worked on while the caller is busy with an outcome."""
    if workers == 1:
        return map(work, items)
    return _in_order(ThreadPoolExecutor(workers), work, items, max(2 * workers, ahead))


def in_processes(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Iterator[Outcome]:
    """For work that threads cannot share. `work` must be a module-level function."""
    if workers == 1:
        yield from map(work, items)
        return
    pool = _Processes(workers, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield from _in_order(pool, work, items, 2 * workers)
    except BrokenProcessPool as error:
        raise Unavailable(
            "a worker process died, perhaps for lack of memory",
            "Finished work is kept. Run again with fewer --threads.",
        ) from error


def _in_order(
    pool: Executor, work: Callable[[Item], Outcome], items: Iterable[Item], ahead: int
) -> Iterator[Outcome]:
    pending: deque[Future[Outcome]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class _Processes(ProcessPoolExecutor):
    def submit(self, fn: Callable[..., Outcome], /, *args: Any, **kwargs: Any) -> Future[Outcome]:
        # A new worker would run the caller's script again. Ours need nothing from it.
        script = sys.modules["__main__"]
        sys.modules["__main__"] = types.ModuleType("__main__")
        try:
            return super().submit(fn, *args, **kwargs)
        finally:
            sys.modules["__main__"] = script


def _start_worker() -> None:
    """Leave Ctrl-C to the parent, and end when the parent does, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()

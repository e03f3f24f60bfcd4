"""Maps a function over items in threads or processes, in order and with few items in memory."""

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
from contextlib import contextmanager
from itertools import chain, islice
from multiprocessing import resource_tracker
from multiprocessing.context import SpawnContext, SpawnProcess
from queue import SimpleQueue
from typing import TypeVar

from vdrfreeze.errors import Unavailable

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")
MIN_PAGES_PER_PROCESS = 24

_MAIN_MODULE_LOCK = threading.Lock()


def cores() -> int:
    """Return the number of processor cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def processes_for(pages: int, max_processes: int) -> int:
    """Return how many processes are worth starting for this many pages."""
    return min(max_processes, pages // MIN_PAGES_PER_PROCESS + 1)


def batches(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield the items in lists of `size`. The last list may be shorter."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def in_threads(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int, ahead: int = 0
) -> Iterator[Outcome]:
    """Yield `work(item)` for each item, in order, computed by `workers` threads.

    At least `ahead` items are worked on while the caller is busy with an outcome. With one worker
    or one item there is no thread, and each item is computed when its outcome is asked for.
    """
    remaining = iter(items)
    first = list(islice(remaining, 2 if workers > 1 else 0))
    is_alone = len(first) < 2
    items = chain(iter(first), remaining)
    del first  # or those two would stay in memory
    if is_alone:
        yield from map(work, items)
    else:
        yield from _in_order(ThreadPoolExecutor(workers), work, items, max(2 * workers, ahead))


def consumed_behind(
    consume: Callable[[Iterator[Item]], Outcome], items: Iterable[Item], ahead: int
) -> Outcome:
    """Return `consume(items)`, which runs in another thread while this one makes the next items.

    If making an item fails, or is interrupted, those before it are still consumed.
    """
    waiting: SimpleQueue[tuple[Item] | None] = SimpleQueue()
    room = threading.Semaphore(ahead)

    def taken() -> Iterator[Item]:
        while entry := waiting.get():
            room.release()
            yield entry[0]

    with ThreadPoolExecutor(1) as pool:
        try:
            outcome = pool.submit(consume, taken())
            outcome.add_done_callback(lambda _: room.release())
            for item in items:
                waiting.put((item,))
                room.acquire()
                if outcome.done():  # it has failed
                    break
        finally:
            waiting.put(None)
    return outcome.result()


def in_processes(
    work: Callable[[Item], Outcome], items: Iterable[Item], workers: int
) -> Iterator[Outcome]:
    """Yield `work(item)` for each item, in order, computed by `workers` processes.

    This is for work that threads cannot share. `work` must be a module-level function outside
    `__main__`, and items and outcomes must pickle. With one worker, it runs in this process. Raises
    Unavailable if a worker dies.
    """
    if workers == 1:
        yield from map(work, items)
        return
    pool = ProcessPoolExecutor(workers, _WorkerContext(), start_worker)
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
    """Yield the outcomes in order, with `ahead` items submitted in advance, and close the pool."""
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


class WorkerProcess(SpawnProcess):
    """Starts a worker that does not run the caller's script again.

    A spawned process first imports its parent's `__main__`. So a script that calls
    `vdrfreeze.evaluate` with no `if __name__ == "__main__"` guard would run again in each worker,
    and fail there. The workers need nothing from that script, but multiprocessing has no option to
    leave it out: it looks at `sys.modules["__main__"]`. An empty module therefore stands in while
    a worker is launched.

    The alternatives do not serve. `forkserver` imports the script too. `fork` is unsafe once
    threads or CUDA are running, and Windows lacks it. `python -m` needs an interpreter, which the
    PyInstaller binary is not, while `multiprocessing.freeze_support` lets it be a spawned worker.
    """

    def start(self) -> None:
        # Without the lock, a second thread could save the stand-in, and restore that for good.
        with _MAIN_MODULE_LOCK, _holding_back_ctrl_c():
            script = sys.modules["__main__"]
            sys.modules["__main__"] = types.ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = script


@contextmanager
def _holding_back_ctrl_c() -> Iterator[None]:
    """Block SIGINT, so that a process which starts meanwhile prints no traceback for it."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # whose own start would unblock it
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class _WorkerContext(SpawnContext):
    """Makes a process pool start its workers as `WorkerProcess`."""

    Process = WorkerProcess


def start_worker() -> None:
    """Leave Ctrl-C to the parent, and end when the parent does, however it ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = multiprocessing.parent_process()
    if parent is None:
        return
    if sys.platform == "linux":
        # The thread below cannot run while C code holds the interpreter. So the kernel is asked
        # for SIGIO, which is fatal, when the parent's end of the pipe closes.
        import fcntl

        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def end_with_parent() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()

"""Runs calls in a process of their own, which can be ended whatever it is doing.

MuPDF never returns to Python while it draws a page, and a PDF of 2 kB can keep it busy for years.
In our own process, that would be deaf to Ctrl-C and could have no time limit.
"""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import TypeVar

from vdrfreeze import parallel

Outcome = TypeVar("Outcome")

_IN_PROCESS = threading.Lock()
_IDLE: deque["PdfWorker"] = deque()  # starting one takes as long as rendering twenty pages
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_IDLE.clear)


class OutOfTime(Exception):
    """A call used up its processor time, and its process was ended."""


class Died(Exception):
    """A call's process crashed, or was killed."""


class PdfWorker:
    """Makes one call at a time. Its process starts when needed, and again if it has ended."""

    def __init__(self) -> None:
        self._process: parallel.WorkerProcess | None = None

    @classmethod
    def hire(cls) -> "PdfWorker":
        """Return an idle worker, or else a new one."""
        try:
            return _IDLE.pop()
        except IndexError:
            return cls()

    def release(self) -> None:
        """Let the next `hire` have this worker."""
        _IDLE.append(self)

    def call(self, seconds: int, function: Callable[[], Outcome]) -> Outcome:
        """Return `function()`, or raise what it raises. The function and its outcome must pickle.

        Raises OutOfTime after `seconds` of processor time, unless that is 0, and Died if the
        process ends for another reason.
        """
        if multiprocessing.current_process().daemon:  # which Python forbids to have children
            with _IN_PROCESS:
                return function()
        process = self._process if self._process and self._process.is_alive() else self._start()
        try:
            self._requests.send((seconds, function))
            outcome: Outcome
            outcome, error = self._replies.recv()
        except (EOFError, OSError) as cause:
            process.join()
            is_late = sys.platform != "win32" and process.exitcode == -signal.SIGPROF
            raise (OutOfTime if is_late else Died) from cause
        except BaseException:  # Ctrl-C
            self.stop()
            raise
        if error:
            raise error
        return outcome

    def stop(self) -> None:
        """End the process at once."""
        if self._process:
            self._process.kill()
            self._process.join()

    def _start(self) -> parallel.WorkerProcess:
        requests, self._requests = multiprocessing.Pipe(duplex=False)
        self._replies, replies = multiprocessing.Pipe(duplex=False)
        process = parallel.WorkerProcess(target=_serve, args=(requests, replies), daemon=True)
        with requests, replies:
            process.start()
        self._process = process
        return process


@contextmanager
def starting_early() -> Iterator[None]:
    """Start a worker and have it load MuPDF while the block runs, for a command that is brief."""

    def start() -> None:
        worker = PdfWorker.hire()
        with suppress(Died):  # the first real call starts another, or reports it
            worker.call(0, _load_mupdf)
        worker.release()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(start)
        yield


def _load_mupdf() -> None:
    import_module("vdrfreeze.pages.mupdf")


def stop_idle(keep: int) -> None:
    """End the idle workers, apart from this many, so that their memory is free again."""
    while len(_IDLE) > keep:
        PdfWorker.hire().stop()


def _serve(requests: Connection, replies: Connection) -> None:
    parallel.start_worker()
    while True:
        try:
            seconds, function = requests.recv()
        except EOFError:
            return
        _end_after(seconds)
        reply: tuple[object, Exception | None]
        try:
            reply = (function(), None)
        except Exception as error:  # noqa: BLE001 - the caller raises it
            reply = (None, error)
        _end_after(0)
        replies.send(reply)
        del reply


def _end_after(seconds: int) -> None:
    """Have the kernel end this process once it has used this much processor time; 0 is never."""
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)

"""Sends work items to Ray's workers, and puts their replies back in order."""

import heapq
from collections.abc import Iterator, Sequence
from typing import Generic, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from vdrfreeze.errors import Unavailable
from vdrfreeze.pipeline.cluster import worker
from vdrfreeze.pipeline.cluster.worker import RayHandle, Reply, WorkItem
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.jobs import Item, Output

RETRIES = 3
QUEUED_TASKS_PER_WORKER = 2
MAX_AHEAD_PER_WORKER = 4  # work items past the one awaited, whose replies must be held in memory
POLL_SECONDS = 5
RESUME_ADVICE = "Finished work is kept. Mend the cluster, and run again."


class _Call(NamedTuple):
    actor: RayHandle | None  # None: a task
    number: int | None  # of the work item; None: the call only waits for the actor to start


class Dispatch(Generic[Item, Output]):
    """Runs one list of work items on `actors` or, if there are none, as tasks.

    An actor that is lost is removed from `actors`, and its work item goes to another.
    """

    def __init__(
        self,
        work: Sequence[WorkItem[Item, Output]],
        actors: list[RayHandle],
        workers: int,
        reporter: Reporter,
    ) -> None:
        self._work = work
        self._actors = actors
        self._max_ahead = MAX_AHEAD_PER_WORKER * workers
        self._reporter = reporter
        self._task = ray.remote(worker.run).options(num_cpus=1, max_retries=RETRIES)
        self._unsent = list(range(len(work)))  # a heap, so that the earliest goes first
        self._replies: dict[int, Reply[Output]] = {}
        # Each is an actor that has started and is free, or None for room in Ray's queue of tasks.
        self._idle: list[RayHandle | None] = []
        if not actors:
            self._idle = [None] * (QUEUED_TASKS_PER_WORKER * workers)
        self._running = {actor.ready.remote(): _Call(actor, None) for actor in actors}

    def replies(self) -> Iterator[Reply[Output]]:
        """Yield the reply to each work item, in order. Raises Unavailable if Ray cannot do one."""
        for awaited in range(len(self._work)):
            self._send(before=awaited + self._max_ahead)
            while awaited not in self._replies:
                self._receive()
                self._send(before=awaited + self._max_ahead)
            yield self._replies.pop(awaited)

    def _send(self, before: int) -> None:
        """Give the idle workers the earliest unsent work items, of those numbered `before` this."""
        while self._idle and self._unsent and self._unsent[0] < before:
            actor = self._idle.pop()
            number = heapq.heappop(self._unsent)
            function = self._task if actor is None else actor.run
            self._running[function.remote(self._work[number])] = _Call(actor, number)

    def _receive(self) -> None:
        """Wait for a call to end, but not so long as to miss that every worker is gone."""
        has_workers = self._actors or ray.cluster_resources().get("CPU")
        if not self._running or not has_workers:
            raise Unavailable("the Ray cluster has no worker left", RESUME_ADVICE)
        ended, _ = ray.wait(list(self._running), timeout=POLL_SECONDS)
        for reference in ended:
            call = self._running.pop(reference)
            try:
                reply: Reply[Output] = ray.get(reference)
            except RayError as error:
                self._recover(call, error)
                continue
            self._idle.append(call.actor)
            if call.number is not None:
                self._replies[call.number] = reply

    def _recover(self, call: _Call, error: RayError) -> None:
        """Go on without a lost actor. A task's retries are spent, and an exception would recur."""
        if call.actor is None or isinstance(error, RayTaskError):
            raise failure("a Ray worker failed", error) from error
        self._actors.remove(call.actor)
        self._reporter.warn("a Ray worker was lost, and the others take its work")
        if call.number is not None:
            heapq.heappush(self._unsent, call.number)


def failure(problem: str, error: RayError) -> Unavailable:
    """Return our error for one of Ray's, with the last line of its remote traceback."""
    return Unavailable(problem, RESUME_ADVICE, str(error).strip().splitlines()[-1:])

"""Cuts a job into chunks for a Ray cluster, and checks what the workers send back.

Work for a CPU goes out as tasks, which Ray places and retries. An encoder lives in an actor on each
GPU, or else on each node. Ray restarts an actor that dies; if its node is lost, others take over.
"""

import heapq
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Generic, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.cluster import worker
from vdrfreeze.workspace.cluster.worker import RayHandle, WorkItem, WorkReply
from vdrfreeze.workspace.jobs import Item, Job, Output
from vdrfreeze.workspace.machine import GPU_BATCH, Machine
from vdrfreeze.workspace.runtime.graph import Device
from vdrfreeze.workspace.store.home import Store

CHUNKS_PER_WORKER = 16  # so that workers finish together
MAX_ROUNDS = 8  # a chunk is at most this many items for each thread, or this many GPU batches
REDO_EVERY = 16  # an item is redone here from each worker's first chunk, and then this often
RETRIES = 3
QUEUED_TASKS_PER_WORKER = 2
MAX_AHEAD_PER_WORKER = 4  # work items past the one awaited, whose replies must be held in memory
POLL_SECONDS = 5
RESUME_ADVICE = "Finished work is kept. Mend the cluster, and run again."


class _Node(NamedTuple):
    id: str
    host: str
    cores: int
    gpus: int


class Driver:
    """A `Cluster` on Ray, which must have been initialised.

    Raises Unavailable if a node has other software, or if "cuda" is asked for and there is no GPU.
    """

    def __init__(self, machine: Machine, device: str) -> None:
        self._machine = machine
        self._has_gpus = device != "cpu" and any(node.gpus for node in _working_nodes())
        if device == "cuda" and not self._has_gpus:
            raise Unavailable("the Ray cluster has no GPU", "Add one, or use --device cpu.")
        self.provider = Device(0 if self._has_gpus else None).provider
        self.devices: set[str] = set()
        self._software = _shared_software()
        here = OnNode(ray.get_runtime_context().get_node_id(), soft=False)
        self._server = ray.remote(worker.BlobServer).options(
            num_cpus=0, max_concurrency=8, scheduling_strategy=here
        )
        self._blob_servers: dict[Path, RayHandle] = {}  # by the folder of the store
        self._actors: list[RayHandle] = []

    def map(self, job: Job[Item, Output], store: Store, items: Sequence[Item]) -> Iterator[Output]:
        """Yield the job's outputs chunk by chunk, in order, each once it has been checked.

        Raises CheckFailed for a wrong answer, and any error of ours that a worker met.
        """
        if not items:
            return
        if job.resource == "encoder" or (job.resource == "scorer" and self._has_gpus):
            self._start_actors()
        else:
            self._stop_actors()
        cores = sum(node.cores for node in _working_nodes())
        workers = len(self._actors) or max(1, cores)
        work = [
            self._work_item(job, store, chunk)
            for chunk in job.chunks(items, self._chunk_size(len(items), workers, cores))
        ]
        replies = Dispatch(work, self._actors, workers, self._machine.reporter).replies()
        chunks_by_device: Counter[str] = Counter()
        for sent, reply in zip(work, replies, strict=True):
            if reply.error:
                raise reply.error
            redo = chunks_by_device[reply.device] % REDO_EVERY == 0
            if not self._is_right(job, store, sent.items, reply.outputs, redo):
                advice = "None of that chunk was stored. Take the node out, and run again."
                raise CheckFailed(f"the {reply.device} gave a wrong answer", advice)
            chunks_by_device[reply.device] += 1
            self.devices.add(reply.device)
            yield from reply.outputs

    def _chunk_size(self, items: int, workers: int, cores: int) -> int:
        """Return a whole number of rounds, a round being what one worker does at once."""
        is_on_cpu_actors = self._actors and not self._has_gpus
        per_round = math.ceil(cores / workers) if is_on_cpu_actors else GPU_BATCH
        rounds = items // (CHUNKS_PER_WORKER * workers * per_round)
        return per_round * max(1, min(rounds, MAX_ROUNDS))

    def _work_item(
        self, job: Job[Item, Output], store: Store, chunk: list[Item]
    ) -> WorkItem[Item, Output]:
        blobs = sorted(set(job.blobs(chunk)))
        if store.root not in self._blob_servers:
            self._blob_servers[store.root] = self._server.remote(store.root.resolve())
        server = self._blob_servers[store.root]
        return WorkItem(job, chunk, blobs, server, self._software, self._machine.kernel_request)

    def _is_right(
        self,
        job: Job[Item, Output],
        store: Store,
        chunk: list[Item],
        outputs: list[Output],
        redo: bool,
    ) -> bool:
        if not job.is_complete(chunk, outputs):
            return False
        return not redo or job.is_repeatable(store, self._machine, chunk, outputs)

    def _start_actors(self) -> None:
        """Start an actor on each GPU, or else on each node, unless some are running."""
        if self._actors:
            return
        device = "cuda" if self._has_gpus else "cpu"
        for node in _working_nodes():
            actor = ray.remote(worker.Actor).options(
                num_cpus=0 if self._has_gpus else node.cores,
                num_gpus=1 if self._has_gpus else 0,
                max_restarts=RETRIES,
                max_task_retries=RETRIES,
                scheduling_strategy=OnNode(node.id, soft=False),
            )
            count = node.gpus if self._has_gpus else min(1, node.cores)
            for _ in range(count):
                self._actors.append(actor.remote(max(1, node.cores // count), device))
        if not self._actors:
            raise Unavailable("the Ray cluster has no worker", RESUME_ADVICE)

    def _stop_actors(self) -> None:
        """End the actors, since tasks need the cores that they hold."""
        while self._actors:
            ray.kill(self._actors.pop())


def _shared_software() -> dict[str, str]:
    """Check every node's software before any work is sent, and return ours.

    A node that joins later checks for itself.
    """
    describe = worker.describer()
    ours = describe()
    nodes = _working_nodes()
    task = ray.remote(describe)
    answers = [
        task.options(num_cpus=0, scheduling_strategy=OnNode(node.id, soft=True)).remote()
        for node in nodes
    ]
    for node, theirs in zip(nodes, ray.get(answers), strict=True):
        worker.require_same_software(worker.node_name(node.host, node.id), theirs, ours)
    return ours


def _working_nodes() -> list[_Node]:
    """Return the nodes that are alive and offer a CPU or a GPU."""
    return [
        _Node(
            node["NodeID"],
            node["NodeManagerHostname"],
            cores=int(node["Resources"].get("CPU", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].keys() & {"CPU", "GPU"}
    ]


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
        self._replies: dict[int, WorkReply[Output]] = {}
        # Each is an actor that has started and is free, or None for room in Ray's queue of tasks.
        self._idle: list[RayHandle | None] = []
        if not actors:
            self._idle = [None] * (QUEUED_TASKS_PER_WORKER * workers)
        self._running = {actor.ready.remote(): _Call(actor, None) for actor in actors}

    def replies(self) -> Iterator[WorkReply[Output]]:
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
                reply: WorkReply[Output] = ray.get(reference)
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

"""Hands chunks of a job to a Ray cluster, and gives back their outcomes, checked and in order.

Work for a CPU goes out as tasks, which Ray places and retries. An encoder lives in an actor on each
GPU, or else on each node. Ray restarts an actor that dies; if its node is lost, others take over.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy as OnNode

from vdrfreeze import parallel
from vdrfreeze.encoders.running import GPU_BATCH
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.runtime.graph import Device
from vdrfreeze.workflows.cluster import worker
from vdrfreeze.workflows.cluster.worker import Order, Reply
from vdrfreeze.workflows.jobs import Job
from vdrfreeze.workflows.workspace import Workspace

RETRIES = 3
CHUNKS_PER_WORKER = 16  # so that workers finish together
MAX_ROUNDS = 8  # a chunk is at most this many items for each thread, or this many GPU batches
REDO_EVERY = 16  # chunks; and each worker's first
KEPT = "Finished work is kept. Mend the cluster, and run again."


class Driver:
    def __init__(self, workspace: Workspace, device: str, kernel: str) -> None:
        self._workspace, self._kernel = workspace, kernel
        self._has_gpus = device != "cpu" and any("GPU" in n["Resources"] for n in _nodes())
        if device == "cuda" and not self._has_gpus:
            raise Unavailable("the Ray cluster has no GPU", "Add one, or use --device cpu.")
        self.provider = Device(0 if self._has_gpus else None).provider
        self.devices: set[str] = set()
        self._software = self._require_same_software()
        here = OnNode(ray.get_runtime_context().get_node_id(), soft=False)
        depot = ray.remote(worker.Depot).options(
            num_cpus=0, max_concurrency=8, scheduling_strategy=here
        )
        self._depot = depot.remote(workspace.store.root.resolve() / "blobs")
        self._task = ray.remote(worker.run).options(num_cpus=1, max_retries=RETRIES)
        self._actors: list[Any] = []

    def spread(self, job: Job, shared: object, items: Sequence[object]) -> Iterator[Any]:
        if not items:
            return
        on_actors = job.needs == "encoder" or (job.needs == "scorer" and self._has_gpus)
        self._keep_actors(on_actors)
        cores = sum(int(node["Resources"].get("CPU", 0)) for node in _nodes())
        workers = len(self._actors) if on_actors else max(1, cores)
        step = GPU_BATCH if self._has_gpus or not on_actors else -(-cores // workers)
        size = step * max(1, min(len(items) // (CHUNKS_PER_WORKER * workers * step), MAX_ROUNDS))
        chunks = list(job.cut(items) if job.cut else parallel.batches(items, size))
        orders = [
            Order(
                job.work,
                shared,
                c,
                sorted(set(job.blobs(shared, c))),
                self._depot,
                self._software,
                self._kernel,
            )
            for c in chunks
        ]
        seen: Counter[str] = Counter()
        for chunk, reply in zip(chunks, self._replies(orders, workers), strict=True):
            if reply.error:
                raise reply.error
            redo = seen[reply.device] % REDO_EVERY == 0
            if not job.check(self._workspace, shared, chunk, reply.outcomes, redo):
                advice = "None of that chunk was stored. Take the node out, and run again."
                raise CheckFailed(f"the {reply.device} gave a wrong answer", advice)
            seen[reply.device] += 1
            self.devices.add(reply.device)
            yield from reply.outcomes

    def _replies(self, orders: Sequence[Order], workers: int) -> Iterator[Reply]:
        """A slot is an actor that has started, or None for a place in Ray's queue of tasks."""
        unsent, done = list(range(len(orders))), dict[int, Reply]()
        idle: list[Any] = [] if self._actors else [None] * (2 * workers)
        running: dict[Any, tuple[Any, int | None]] = {
            a.ready.remote(): (a, None) for a in self._actors
        }
        for wanted in range(len(orders)):
            while True:
                while idle and unsent and unsent[0] < wanted + 4 * workers:
                    slot, number = idle.pop(), heapq.heappop(unsent)
                    call = self._task if slot is None else slot.run
                    running[call.remote(orders[number])] = slot, number
                if wanted in done:
                    break
                if not running or not (self._actors or ray.cluster_resources().get("CPU")):
                    raise Unavailable("the Ray cluster has no worker left", KEPT)
                for reference in ray.wait(list(running), timeout=5)[0]:
                    slot, sent = running.pop(reference)
                    try:
                        reply = ray.get(reference)
                    except RayError as error:
                        self._lose(slot, error)
                        if sent is not None:
                            heapq.heappush(unsent, sent)
                    else:
                        idle.append(slot)
                        done |= {} if sent is None else {sent: reply}
            yield done.pop(wanted)

    def _lose(self, actor: Any, error: Exception) -> None:
        if actor is None or isinstance(error, RayTaskError):
            raise Unavailable("a Ray worker failed", KEPT, str(error).strip().splitlines()[-1:])
        self._actors.remove(actor)
        self._workspace.reporter.warn("a Ray worker was lost, and the others take its work")

    def _keep_actors(self, wanted: bool) -> None:
        """Actors end before tasks start, which need the cores that they hold."""
        while self._actors and not wanted:
            ray.kill(self._actors.pop())
        for node in _nodes() if wanted and not self._actors else ():
            cores, gpus = (int(node["Resources"].get(kind, 0)) for kind in ("CPU", "GPU"))
            count = gpus if self._has_gpus else min(1, cores)
            placed = ray.remote(worker.Actor).options(
                num_cpus=0 if self._has_gpus else cores,
                num_gpus=int(self._has_gpus),
                max_restarts=RETRIES,
                max_task_retries=RETRIES,
                scheduling_strategy=OnNode(node["NodeID"], soft=False),
            )
            device = "cuda" if self._has_gpus else "cpu"
            self._actors += [placed.remote(max(1, cores // count), device) for _ in range(count)]
        if wanted and not self._actors:
            raise Unavailable("the Ray cluster has no worker", KEPT)

    def _require_same_software(self) -> dict[str, str]:
        """Ask before any work is sent. A node that joins later checks for itself."""
        describe, nodes = worker.describer(), _nodes()
        ours, asking = describe(), ray.remote(describe)
        answers = [
            asking.options(num_cpus=0, scheduling_strategy=OnNode(n["NodeID"], soft=True)).remote()
            for n in nodes
        ]
        for node, theirs in zip(nodes, ray.get(answers), strict=True):
            worker.require_same(
                f"{node['NodeManagerHostname']}, node {node['NodeID'][:8]}", theirs, ours
            )
        return ours


def _nodes() -> list[dict[str, Any]]:
    """Those that can work."""
    return [n for n in ray.nodes() if n["Alive"] and n["Resources"].keys() & {"CPU", "GPU"}]

"""Measures how long single queries take, and remembers what work cost once it is cached."""

import time
from collections.abc import Callable, Sequence
from random import Random
from typing import NamedTuple, TypeVar

from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.workspace import Workspace

Item = TypeVar("Item")

QUERIES = 30  # of a task, the same for every system
# Timing stops early once it has so many queries and has taken so many seconds.
ENOUGH = ((15, 1), (7, 3), (3, 30))
DIGITS = 3


class Call(NamedTuple):
    """One call to a model."""

    inputs: int
    seconds: float


def sample(items: Sequence[Item]) -> list[Item]:
    """Return those of a task's queries that are timed. Any first few are a fair sample too."""
    return [items[n] for n in Random(0).sample(range(len(items)), min(QUERIES, len(items)))]


def of_each(work: Callable[[Item], object], items: Sequence[Item]) -> list[float]:
    """Time the work on each item alone, after one call that loads and warms what it needs."""
    work(items[-1])
    seconds: list[float] = []
    for item in items:
        start = time.perf_counter()
        work(item)
        seconds.append(time.perf_counter() - start)
        if any(len(seconds) >= count and sum(seconds) >= total for count, total in ENOUGH):
            break
    return seconds


def kept(
    ws: Workspace, subject: object, measure: Callable[[], list[float]], if_over: float = 0
) -> list[float]:
    """Measure once for this kind of machine, unless that takes less than `if_over` seconds."""
    key = _key(ws, subject)
    if known := ws.store.cache.get_one(key, list[float]):
        return known
    seconds = measure()
    if sum(seconds) > if_over:
        ws.store.cache.put({key: seconds})
    return seconds


def seen(ws: Workspace, subject: object, calls: Sequence[Call], inputs: float) -> list[float]:
    """Return times for so many inputs, from calls that were needed anyway: now, or else earlier.

    A call has a fixed cost too, so only those count whose size is nearest.
    """
    key = _key(ws, ["calls", subject])
    earlier = ws.store.cache.get_one(key, list[Call]) or []
    sizes = {call.inputs for call in calls}
    known = [*calls[-QUERIES:], *(call for call in earlier if call.inputs not in sizes)]
    if calls:
        ws.store.cache.put({key: known})
    nearest = min((call.inputs for call in known), key=lambda n: abs(n - inputs), default=0)
    return [call.seconds * inputs / nearest for call in known if call.inputs == nearest]


def rate(ws: Workspace, subject: object, amount: float | None, units: float) -> float | None:
    """Return an amount for each unit: as now, or as when more of this work was last done."""
    key = _key(ws, subject)
    then = ws.store.cache.get_one(key, tuple[float, float])
    if amount is not None and units and not (then and 2 * units < then[1]):
        ws.store.cache.put({key: (amount, units)})
        return amount / units
    return then[0] / then[1] if then else None


def of_stage(ws: Workspace, stage: str, *subject: object) -> float | None:
    """Return the seconds that a stage takes for one unit, if it was ever done here."""
    return rate(ws, [stage, *subject], ws.seconds.get(stage), ws.computed[stage])


def added(*parts: Sequence[float] | None) -> list[float] | None:
    """Add up the steps' times for each query. A step that has fewer is repeated."""
    known = [part for part in parts if part]
    if len(known) < len(parts):
        return None
    places = range(max(map(len, known)))
    return [float(f"{sum(part[n % len(part)] for part in known):.{DIGITS}g}") for n in places]


def _key(ws: Workspace, subject: object) -> bytes:
    return CacheKeys("timing", ws.machine.kind, ws.devices if ws.cluster else None, subject).key()

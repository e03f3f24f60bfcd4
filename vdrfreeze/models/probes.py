"""Knows a model that cannot be hashed, a served one or a Python object, by its probes' outputs.

Such outputs may waver, so they are compared within the noise that the model was seen to have. Each
model that has stood behind a name is kept as a generation, which has cache keys of its own.
"""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import canonical
from vdrfreeze.formats.base import Record
from vdrfreeze.workspace.store.home import Store

NOISE_FACTOR = 6  # times the distance between two calls, which is only one draw of the noise
MAX_DISTANCE = 0.05  # however noisy: about a cosine of 0.999
EDGE_ROWS = 4

Outputs = Sequence[NDArray[Any]]  # a matrix for each probe


class Sketch(Record, frozen=True):
    """An output's shape, with its first and last rows and its mean."""

    shape: list[int]
    rows: list[list[float]]

    @classmethod
    def of(cls, output: NDArray[Any]) -> "Sketch":
        """Sketch a matrix."""
        mean = output.mean(axis=0, keepdims=True) if len(output) else output
        rows = np.concatenate([output[:EDGE_ROWS], output[-EDGE_ROWS:], mean])
        return cls(list(output.shape), rows.astype(np.float64).tolist())


class Generation(Record, frozen=True):
    """One model that has stood behind a name, as it was first seen."""

    sketches: list[Sketch]
    noise: float
    digests: list[str]  # by which a result names it

    @property
    def id(self) -> str:
        """What tells it from the other generations."""
        return canonical.digest(self.sketches)


def distance(these: Outputs, those: Outputs) -> float:
    """Return the furthest that a row has moved, as a share of the longest row."""
    return _between(list(map(Sketch.of, these)), list(map(Sketch.of, those)))


def known(store: Store, key: bytes) -> list[Generation]:
    """Return the generations under a key, in the order in which they were first seen."""
    return store.cache.get_one(key, list[Generation]) or []


def recognise(
    store: Store,
    key: bytes,
    outputs: Outputs,
    again: Callable[[], Outputs],
    floor: float,
    digests: list[str] | None = None,
) -> tuple[Generation, list[Generation]]:
    """Return the generation that gave these outputs, and those that were seen before it.

    If none fits, the probes are run `again` to measure the noise. A distance up to `floor` is
    always taken for noise.
    """
    generations = known(store, key)
    sketches = list(map(Sketch.of, outputs))
    distances = [_between(sketches, one.sketches) for one in generations]

    def fitting(noise: float) -> int | None:
        limits = [
            min(MAX_DISTANCE, max(floor, NOISE_FACTOR * min(noise, one.noise)))
            for one in generations
        ]
        near = [place for place, limit in enumerate(limits) if distances[place] <= limit]
        return min(near, key=distances.__getitem__, default=None)

    place = fitting(0)
    if place is None:
        noise = distance(outputs, again())
        place = fitting(noise)
    if place is None:
        place = len(generations)
        generations.append(Generation(sketches, noise, digests or [canonical.digest(sketches)]))
        store.cache.put({key: generations})
    return generations[place], generations[:place]


def _between(these: Sequence[Sketch], those: Sequence[Sketch]) -> float:
    if [one.shape for one in these] != [one.shape for one in those]:
        return inf
    pairs = (
        (np.array(a.rows), np.array(b.rows)) for a, b in zip(these, those, strict=True) if a.rows
    )
    moved = (
        np.linalg.norm(a - b, axis=1).max() / (np.linalg.norm(a, axis=1).max() or 1)
        for a, b in pairs
    )
    return float(max(moved, default=0))

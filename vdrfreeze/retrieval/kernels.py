"""Chooses who computes. All give the same bits, and each proves that before it is used."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed, maxsim, native, positions, ward
from vdrfreeze.retrieval.on_device import DeviceScorer
from vdrfreeze.runtime.graph import CPU, Device

NAMES = ("auto", "numpy", "native", "onnx")
USE_REFERENCE = "--kernel numpy gives the same results, more slowly."


class Kernel(NamedTuple):
    name: str
    scorer: Callable[[Block], Callable[[Block], Integers]]  # queries -> pages -> their scores
    merges: Callable[[Fixed, int], Integers]
    mix: Callable[[Fixed, Floats, float], Fixed]
    device: Device = CPU


REFERENCE = Kernel(
    "numpy", lambda queries: partial(maxsim.scores, queries), ward.merges, positions.mix
)


def choose(name: str, device: Device, reporter: Reporter) -> Kernel:
    """Only auto settles for a slower kernel, and it says so."""
    if name not in NAMES:
        raise BadInput(f"there is no kernel {name!r}", f"Use one of {', '.join(NAMES)}.")
    if name == "numpy":
        return REFERENCE
    try:
        on_cpu = self_tested(_native())
    except VdrfreezeError as error:
        if name == "native":
            raise
        reporter.warn(
            f"{error.problem}, so the slower NumPy reference is used, with the same results"
        )
        on_cpu = REFERENCE
    if name == "native" or (name == "auto" and device.gpu is None):
        return on_cpu
    return self_tested(
        on_cpu._replace(
            name=f"onnx on {device.provider}", scorer=DeviceScorer(device), device=device
        )
    )


def self_tested(kernel: Kernel) -> Kernel:
    """The probe is ragged and of odd width, with empty items, ties and extreme values."""
    numbers = np.arange(60 * 37).reshape(60, 37) ** 2 % 101 - 50
    rows = fixed.round_unit(np.vstack([numbers, np.eye(3, 37), -np.eye(3, 37), numbers[:4]]))
    queries = vectors.join(np.split(rows[::-2], [0, 1, 20]))
    pages = vectors.join(np.split(rows, [5, 5, 6, 63, 64]))
    code = fixed.unit(rows[::-1])
    outcomes = [
        (k.scorer(queries)(pages), k.merges(rows, 1), k.mix(rows, code, 0.1))
        for k in (kernel, REFERENCE)
    ]
    if not all(map(np.array_equal, *outcomes)):
        raise CheckFailed(f"the kernel {kernel.name} differs from the reference", USE_REFERENCE)
    return kernel


def _native() -> Kernel:
    found = native.fastest()
    if found is None:
        problem = "there is no native kernel: it needs a C compiler at install, and AVX2 or NEON"
        raise Unavailable(problem, USE_REFERENCE)
    return Kernel(str(found.name), found.scorer, found.merges, found.mix)

"""Chooses the backend that computes MaxSim and clustering: NumPy, C or onnxruntime.

All give the same bits, and the fast ones are tested against NumPy before they are used.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from vdrfreeze.choices import KERNELS
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed, maxsim, native, positions, ward
from vdrfreeze.retrieval.on_device import DeviceScorer
from vdrfreeze.runtime.graph import CPU, Device

USE_REFERENCE = "--kernel numpy gives the same results, more slowly."


class Kernel(NamedTuple):
    """Holds one backend's implementations of MaxSim and of the two costly steps of `hac`."""

    name: str
    scorer: Callable[[Block], Callable[[Block], Integers]]  # queries -> pages -> their scores
    merges: Callable[[Fixed, int], Integers]  # as ward.merges
    mix: Callable[[Fixed, Floats, float], Fixed]  # as positions.mix
    device: Device = CPU


REFERENCE = Kernel(
    "numpy", lambda queries: partial(maxsim.scores, queries), ward.merges, positions.mix
)


def choose(name: str, device: Device, reporter: Reporter) -> Kernel:
    """Return the kernel that `--kernel` names, once it has passed its self-test.

    `auto` is `onnx` on a GPU, and otherwise `native`. `onnx` does only MaxSim on the device, and
    clusters with the C code. If the C code is missing or wrong, `native` raises Unavailable or
    CheckFailed, while `auto` and `onnx` warn and use NumPy in its place.
    """
    if name not in KERNELS:
        raise BadInput(f"there is no kernel {name!r}", f"Use one of {', '.join(KERNELS)}.")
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
    on_device = on_cpu._replace(
        name=f"onnx on {device.provider}", scorer=DeviceScorer(device), device=device
    )
    return self_tested(on_device)


def self_tested(kernel: Kernel) -> Kernel:
    """Return the kernel if it matches the reference on a probe, and raise CheckFailed if not.

    The probe is ragged and of odd width, with empty items, ties and extreme values.
    """
    numbers = np.arange(60 * 37).reshape(60, 37) ** 2 % 101 - 50
    rows = fixed.round_unit(np.vstack([numbers, np.eye(3, 37), -np.eye(3, 37), numbers[:4]]))
    queries = vectors.join(np.split(rows[::-2], [0, 1, 20]))
    pages = vectors.join(np.split(rows, [5, 5, 6, 63, 64]))
    code = fixed.unit(rows[::-1])

    def outputs(tested: Kernel) -> tuple[Integers | Fixed, ...]:
        return tested.scorer(queries)(pages), tested.merges(rows, 1), tested.mix(rows, code, 0.1)

    if not all(map(np.array_equal, outputs(kernel), outputs(REFERENCE))):
        raise CheckFailed(f"the kernel {kernel.name} differs from the reference", USE_REFERENCE)
    return kernel


def _native() -> Kernel:
    """Return the fastest C kernel that this processor runs, or raise Unavailable."""
    found = native.fastest()
    if found is None:
        problem = "there is no native kernel: it needs a C compiler at install, and AVX2 or NEON"
        raise Unavailable(problem, USE_REFERENCE)
    return Kernel(str(found.name), found.scorer, found.merges, found.mix)

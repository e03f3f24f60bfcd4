"""Chooses the backend that computes MaxSim and clustering: NumPy, C or onnxruntime.

All give the same bits, and the fast ones are tested against NumPy before they are used.
"""

import timeit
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


def choose(name: str, device: Device, reporter: Reporter, threads: int = 1) -> Kernel:
    """Return the kernel that `--kernel` names, once it has passed its self-test.

    `auto` is `native`, unless there is a GPU on which `onnx` works, and is faster than `threads`
    cores. `onnx` does only MaxSim on the device, and clusters with the C code. If the C code is
    missing or wrong, `native` raises Unavailable or CheckFailed, while `auto` and `onnx` warn and
    use NumPy in its place.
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
    if name == "onnx":
        return _on_device(on_cpu, device)
    try:
        on_gpu = _on_device(on_cpu, device)
        # Many GPUs are slower at float64 than a few cores are at 16-bit integers.
        return on_gpu if _seconds(on_gpu) < _seconds(on_cpu) / threads else on_cpu
    except VdrfreezeError as error:
        reporter.warn(f"{error.problem}, so the CPU scores the pages, with the same results")
        return on_cpu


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


def _on_device(on_cpu: Kernel, device: Device) -> Kernel:
    name = f"onnx on {device.provider}"
    return self_tested(on_cpu._replace(name=name, scorer=DeviceScorer(device), device=device))


def _seconds(kernel: Kernel) -> float:
    """Time a kernel on 64 queries and 32 pages of a usual size. The first run only warms it up."""
    page = fixed.round_unit(np.random.default_rng(0).normal(size=(768, 128)))
    score = kernel.scorer(vectors.join([page[:32]] * 64))
    return min(timeit.repeat(partial(score, vectors.join([page] * 32)), number=1, repeat=2))


def _native() -> Kernel:
    """Return the fastest C kernel that this processor runs, or raise Unavailable."""
    found = native.fastest()
    if found is None:
        problem = "there is no native kernel: it needs a C compiler at install, and AVX2 or NEON"
        raise Unavailable(problem, USE_REFERENCE)
    return Kernel(str(found.name), found.scorer, found.merges, found.mix)

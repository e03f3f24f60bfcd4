"""Chooses the backend that computes MaxSim and clustering: NumPy, C or onnxruntime.

All give the same bits, and the fast ones are tested against NumPy before they are used.
"""

import timeit
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vdrfreeze.choices import KERNELS
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Block, Fixed, Floats, Integers
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed, maxsim, native, positions, ward
from vdrfreeze.retrieval.native import PairScorer, Scorer
from vdrfreeze.retrieval.on_device import FLOAT64, INT8, Arithmetic, DeviceScorer
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.runtime.graph import CPU, Device

USE_REFERENCE = "--kernel numpy gives the same results, more slowly."
CPU_TAKES_OVER = "so the CPU scores the pages, with the same results"


class Filter(NamedTuple):
    """Holds what a backend needs to rule most pages out, and to score only the rest."""

    bounder: Callable[[Block], Scorer]  # like a kernel's scorer, but gives upper bounds
    pair_scorer: Callable[[Block], PairScorer]
    lanes: int  # `pair_scorer` fills each query up to a multiple of so many vectors


class Kernel(NamedTuple):
    """Holds one backend's implementations of MaxSim and of the two costly steps of `hac`."""

    name: str
    scorer: Callable[[Block], Scorer]  # queries -> pages, of any bits -> their scores
    merges: Callable[[Fixed, int], Integers]  # as ward.merges
    mix: Callable[[Fixed, Floats, float], Fixed]  # as positions.mix
    device: Device = CPU
    filter: Filter | None = None  # None: every page is scored exactly


def _reference_scorer(queries: Block) -> Scorer:
    return lambda pages: maxsim.scores(queries, pages.widened())


REFERENCE = Kernel("numpy", _reference_scorer, ward.merges, positions.mix)


CHOSEN: WeakKeyDictionary[Machine, Kernel] = WeakKeyDictionary()


def choose(name: str, device: Device, reporter: Reporter, threads: int = 1) -> Kernel:
    """Return the kernel that `--kernel` names, once it has passed its self-test.

    `auto` is `native`, unless there is a GPU on which `onnx` works, and is faster than `threads`
    cores; and it returns to the CPU if that GPU fails later. `onnx` does only MaxSim on the device,
    in whichever arithmetic is quicker there, and clusters with the C code. If the C code is missing
    or wrong, `native` raises Unavailable or CheckFailed, while `auto` and `onnx` warn and use NumPy
    in its place.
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
    if device.gpu is None:
        return _on_device(on_cpu, device, FLOAT64)  # onnxruntime's int8 is slow on a CPU
    if name == "onnx":
        return _quickest_on(device, on_cpu)[0]
    try:
        on_gpu, seconds = _quickest_on(device, on_cpu)
    except VdrfreezeError as error:
        reporter.warn(f"{error.problem}, {CPU_TAKES_OVER}")
        return on_cpu
    if seconds >= _seconds(on_cpu) / threads:
        return on_cpu
    return on_gpu._replace(scorer=_Fallback(on_gpu, on_cpu, reporter))


def of(machine: Machine) -> Kernel:
    """Return a machine's kernel, which is chosen and tested on first use."""
    if machine not in CHOSEN:
        asked = machine.kernel_request
        CHOSEN[machine] = choose(asked, machine.device, machine.reporter, machine.threads)
    return CHOSEN[machine]


def self_tested(kernel: Kernel) -> Kernel:
    """Return the kernel if it matches the reference on a probe, and raise CheckFailed if not.

    The probe is ragged, with empty items, ties and extreme values, and has every kind of number.
    """
    numbers = np.arange(60 * 37).reshape(60, 37) ** 2 % 101 - 50
    rows = fixed.round_unit(np.vstack([numbers, np.eye(3, 37), -np.eye(3, 37), numbers[:4]]))
    queries = vectors.join(np.split(rows[::-2], [0, 1, 20]))
    pages = vectors.join(np.split(rows, [5, 5, 6, 63, 64]))
    code = fixed.unit(rows[::-1])
    signs = pages._replace(vectors=np.packbits(rows[:, :32] >= 0, axis=1))
    cases = [
        (queries, pages),
        (queries, pages._replace(vectors=fixed.requantize(rows, 8))),
        (queries._replace(vectors=queries.vectors[:, :32]), signs),
        (signs.widened(), signs),
    ]
    is_right = (
        all(_scores_rightly(kernel, *case) for case in cases)
        and np.array_equal(kernel.merges(rows, 1), REFERENCE.merges(rows, 1))
        and np.array_equal(kernel.mix(rows, code, 0.1), REFERENCE.mix(rows, code, 0.1))
    )
    if not is_right:
        raise CheckFailed(f"the kernel {kernel.name} differs from the reference", USE_REFERENCE)
    return kernel


class _Fallback:
    """Scores on a GPU until that fails, and from then on with the CPU."""

    def __init__(self, on_gpu: Kernel, on_cpu: Kernel, reporter: Reporter) -> None:
        self._on_gpu = on_gpu
        self._on_cpu = on_cpu
        self._reporter = reporter
        self._has_failed = False

    def __call__(self, queries: Block) -> Scorer:
        gpu_scorer = cache(partial(self._on_gpu.scorer, queries))
        cpu_scorer = cache(partial(self._on_cpu.scorer, queries))

        def score(pages: Block) -> Integers:
            try:
                if not self._has_failed:
                    return gpu_scorer()(pages)
            except VdrfreezeError as error:
                self._has_failed = True
                self._reporter.warn(f"{error.problem}, {CPU_TAKES_OVER}")
            return cpu_scorer()(pages)

        return score


def _scores_rightly(kernel: Kernel, queries: Block, pages: Block) -> bool:
    exact = REFERENCE.scorer(queries)(pages)
    if kernel.filter:
        wanted = np.arange(exact.size).reshape(exact.shape) % 5 < 3
        chosen = kernel.filter.pair_scorer(queries)(pages, wanted)
        if (kernel.filter.bounder(queries)(pages) < exact).any() or (chosen != exact)[wanted].any():
            return False
    return np.array_equal(kernel.scorer(queries)(pages), exact)


def _quickest_on(device: Device, on_cpu: Kernel) -> tuple[Kernel, float]:
    """Return the quickest kernel that works on a GPU, and its time. Raises if none does."""
    timed = []
    errors = []
    for arithmetic in (FLOAT64, INT8):
        try:
            kernel = _on_device(on_cpu, device, arithmetic)
            timed.append((kernel, _seconds(kernel)))
        except VdrfreezeError as error:
            errors.append(error)
    if not timed:
        raise errors[0]
    return min(timed, key=lambda candidate: candidate[1])


def _on_device(on_cpu: Kernel, device: Device, arithmetic: Arithmetic) -> Kernel:
    name = f"onnx on {device.provider}" + (", in int8" if arithmetic is INT8 else "")
    scorer = DeviceScorer(device, arithmetic)
    return self_tested(Kernel(name, scorer, on_cpu.merges, on_cpu.mix, device))


def _seconds(kernel: Kernel) -> float:
    """Time a kernel on 64 queries and 32 pages of a usual size. The first run only warms it up.

    With a filter, a search takes little more than its bounds do, so those are timed.
    """
    page = fixed.round_unit(np.random.default_rng(0).normal(size=(768, 128)))
    prepare = kernel.filter.bounder if kernel.filter else kernel.scorer
    score = prepare(vectors.join([page[:32]] * 64))
    return min(timeit.repeat(partial(score, vectors.join([page] * 32)), number=1, repeat=2))


def _native() -> Kernel:
    """Return the fastest C kernel that this processor runs, or raise Unavailable."""
    found = native.fastest()
    if found is None:
        problem = "there is no native kernel: it needs a C compiler at install, and AVX2 or NEON"
        raise Unavailable(problem, USE_REFERENCE)
    by_bytes = Filter(found.bounder, found.pair_scorer, found.lanes) if found.has_bytes else None
    return Kernel(str(found.name), found.scorer, found.merges, found.mix, filter=by_bytes)

"""Chooses the CPU or a GPU. A GPU is used only once it has run a small graph correctly."""

import ctypes
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.runtime.graph import CPU, CUDA_ADVICE, Device, Graph

PROBE = Path(__file__).with_name("probe.onnx")


class GpuDriver(NamedTuple):
    """Describes the installed NVIDIA driver, and the GPUs that it sees."""

    cuda: str  # the newest CUDA that it supports, such as "13.0"
    gpus: list[str]  # their names, by number


def gpu_named(request: str) -> str | None:
    """Return the name of the GPU that `--device` means, if any. Raises if there is no such one."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,3})?", request):
        raise BadInput(f"there is no device {request!r}", "Use auto, cpu, cuda, cuda:N or mps.")
    if request == "mps" and sys.platform != "darwin":
        raise Unavailable("mps is a Mac's GPU", "Use --device auto, cpu or cuda.")
    if request == "cpu" or (request == "auto" and driver() is None):
        return None
    return request if request == "mps" else _gpu(_number(request)).name


def for_onnxruntime(request: str, may_fall_back: bool, reporter: Reporter) -> Device:
    """Return the device that `--device` names, or the CPU with a warning if that does not work."""
    if request == "mps" and not may_fall_back:
        raise Unavailable("only an st: or mteb: model can use mps", "Leave out --device.")
    if gpu_named(request) in (None, "mps"):
        return CPU
    try:
        return start_gpu(_number(request))
    except Unavailable as error:
        if not may_fall_back:
            raise
        reporter.warn(f"onnxruntime is using the CPU, because {error.problem}. {error.advice}")
        return CPU


def _number(request: str) -> int:
    return int(request.partition(":")[2] or 0)


def _gpu(number: int) -> Device:
    found = driver()
    if found is None:
        raise Unavailable("CUDA cannot start: no NVIDIA driver with a GPU was found", CUDA_ADVICE)
    if number >= len(found.gpus):
        gpus = [f"cuda:{n} is {name}" for n, name in enumerate(found.gpus)]
        raise Unavailable(f"there is no cuda:{number}", "Give --device one of these GPUs.", gpus)
    return Device(number, found.gpus[number])


def start_gpu(number: int) -> Device:
    """Return the GPU with this number, once it has passed `prove`, or raise Unavailable."""
    device = _gpu(number)
    try:
        prove(device)
    except VdrfreezeError as error:
        raise Unavailable(error.problem, CUDA_ADVICE) from error
    return device


def prove(device: Device) -> None:
    """Check that a device computes in full float32, and raise Unavailable if it does not.

    On a GPU the graph's three steps need cuDNN, cuBLAS and a kernel of onnxruntime's own. Those
    kernels are compiled for some generations of GPU only, while NVIDIA's libraries run on all.
    """
    value = np.float32(1 + 2**-20)  # which TF32 rounds to 1
    feeds = {
        "image": np.full((1, 1, 64, 64), value),
        "kernel": np.ones((1, 1, 1, 1), np.float32),
        "matrix": np.eye(64, dtype=np.float32),
    }
    if np.abs(Graph(PROBE, device).run(feeds) - value).max() > 2**-22:
        raise Unavailable(f"{device.name} does not compute in full float32", CUDA_ADVICE)


def library() -> ctypes.CDLL:
    """Load the NVIDIA driver's CUDA library. Raises OSError if it is not installed."""
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def driver() -> GpuDriver | None:
    """Ask the NVIDIA driver for its version and GPUs, or return None if there is no GPU.

    This is quick, and more reliable than onnxruntime, which lists CUDA even where there is none.
    """
    try:
        cuda = library()
    except OSError:
        return None
    count = ctypes.c_int()
    # Each call returns 0 on success.
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return None
    version = ctypes.c_int()
    cuda.cuDriverGetVersion(ctypes.byref(version))
    names = []
    for number in range(count.value):
        handle = ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGet(ctypes.byref(handle), number)
        cuda.cuDeviceGetName(name, len(name), handle)
        names.append(name.value.decode(errors="replace"))
    return GpuDriver(f"{version.value // 1000}.{version.value % 1000 // 10}", names)

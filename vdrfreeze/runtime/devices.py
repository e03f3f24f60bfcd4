"""Choosing a device. A GPU counts only once a small graph has given the right answer on it."""

import ctypes
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError
from vdrfreeze.progress import Reporter
from vdrfreeze.runtime.graph import CPU, CUDA_ADVICE, Device, Graph

PROBE = Path(__file__).with_name("probe.onnx")


class Driver(NamedTuple):
    cuda: str  # the newest CUDA that it runs, such as "13.0"
    gpus: list[str]


def choose(request: str, reporter: Reporter) -> Device:
    """`request` is auto, cpu, cuda or cuda:N. Only auto falls back, and it says so."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,3}))?", request.lower())
    if match is None:
        raise BadInput(f"there is no device {request!r}", "Use auto, cpu, cuda or cuda:N.")
    if match[0].startswith("cuda"):
        return start_gpu(int(match[1] or 0))
    if match[0] == "cpu" or driver() is None:
        return CPU
    try:
        return start_gpu(0)
    except Unavailable as error:
        reporter.warn(f"using the CPU, because {error.problem}. {error.advice}")
        return CPU


def start_gpu(number: int) -> Device:
    found = driver()
    if found is None:
        raise Unavailable("CUDA cannot start: no NVIDIA driver with a GPU was found", CUDA_ADVICE)
    if number >= len(found.gpus):
        gpus = [f"cuda:{n} is {name}" for n, name in enumerate(found.gpus)]
        raise Unavailable(f"there is no cuda:{number}", "Use one of these.", gpus)
    device = Device(number, found.gpus[number])
    try:
        prove(device)
    except VdrfreezeError as error:
        raise Unavailable(error.problem, CUDA_ADVICE) from error
    return device


def prove(device: Device) -> None:
    """Run a convolution and a matrix product, which need cuDNN and cuBLAS, and show TF32."""
    value = np.float32(1 + 2**-20)
    image, ones = np.full((1, 1, 64, 64), value), np.ones((1, 1, 1, 1), np.float32)
    feeds = {"image": image, "kernel": ones, "matrix": np.eye(64, dtype=np.float32)}
    if np.abs(Graph(PROBE, device).run(feeds) - value).max() > 2**-22:
        raise Unavailable(f"{device.name} does not compute in full float32", CUDA_ADVICE)


def library() -> ctypes.CDLL:
    return ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")


def driver() -> Driver | None:
    """Ask NVIDIA's driver. That is quick, and onnxruntime lists CUDA even where there is none."""
    try:
        cuda = library()
    except OSError:
        return None
    count, version = ctypes.c_int(), ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return None
    cuda.cuDriverGetVersion(ctypes.byref(version))
    names = []
    for number in range(count.value):
        handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
        cuda.cuDeviceGet(ctypes.byref(handle), number)
        cuda.cuDeviceGetName(name, len(name), handle)
        names.append(name.value.decode(errors="replace"))
    return Driver(f"{version.value // 1000}.{version.value % 1000 // 10}", names)

"""Measures how much memory is in use, on the host and on a GPU."""

import ctypes
import mmap
from pathlib import Path

from vdrfreeze.workspace.runtime import devices
from vdrfreeze.workspace.runtime.graph import Device


class Meter:
    """Keeps the peak of sampled memory use, in bytes, or None where the system does not tell."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.host: int | None = None  # this process's own, beyond mapped files
        self.gpu: int | None = None  # all that is in use on the device

    def sample(self) -> None:
        """Measure the memory in use now, and raise the peaks if it is more."""
        if host := _host_bytes():
            self.host = max(self.host or 0, host)
        if self._device.gpu is None:
            return
        if gpu := _gpu_bytes(self._device.gpu):
            self.gpu = max(self.gpu or 0, gpu)


def _host_bytes() -> int | None:
    """Return this process's resident memory, less mapped files. Only Linux tells."""
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except OSError:
        return None
    return (resident - shared) * mmap.PAGESIZE


def _gpu_bytes(number: int) -> int | None:
    """Return the memory that all processes use on a GPU, or None if the driver fails."""
    cuda = devices.library()  # whose calls return 0 on success
    handle = ctypes.c_int()
    if cuda.cuDeviceGet(ctypes.byref(handle), number):
        return None
    context = ctypes.c_void_p()
    if cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle):
        return None
    free = ctypes.c_size_t()
    total = ctypes.c_size_t()
    cuda.cuCtxPushCurrent_v2(context)
    failed = cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(handle)
    return None if failed else total.value - free.value

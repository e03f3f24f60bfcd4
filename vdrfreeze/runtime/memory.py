"""How much memory is in use, where the system tells."""

import ctypes
import mmap
from pathlib import Path

from vdrfreeze.runtime import devices
from vdrfreeze.runtime.graph import Device


class Meter:
    """Keeps the largest of its samples, in bytes."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.host: int | None = None  # this process's own, beyond mapped files
        self.gpu: int | None = None  # all that is in use on the device

    def sample(self) -> None:
        if host := _on_host():
            self.host = max(self.host or 0, host)
        if self._device.gpu is not None and (gpu := _on_gpu(self._device.gpu)):
            self.gpu = max(self.gpu or 0, gpu)


def _on_host() -> int | None:
    try:
        _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    except OSError:
        return None
    return (resident - shared) * mmap.PAGESIZE


def _on_gpu(number: int) -> int | None:
    cuda, handle, context = devices.library(), ctypes.c_int(), ctypes.c_void_p()
    if cuda.cuDeviceGet(ctypes.byref(handle), number) or cuda.cuDevicePrimaryCtxRetain(
        ctypes.byref(context), handle
    ):
        return None
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda.cuCtxPushCurrent_v2(context)
    failed = cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    cuda.cuCtxPopCurrent_v2(ctypes.byref(context))
    cuda.cuDevicePrimaryCtxRelease_v2(handle)
    return None if failed else total.value - free.value

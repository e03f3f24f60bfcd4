"""What this process computes with: its threads and its device."""

import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from vdrfreeze import limits, parallel
from vdrfreeze.progress import Reporter, counted
from vdrfreeze.workspace.runtime import devices
from vdrfreeze.workspace.runtime.graph import Device

GPU_BATCH = 8  # the inputs that a model is given at once on a GPU


class Machine:
    """The local hardware, as --threads, --device and --kernel chose it."""

    def __init__(
        self,
        reporter: Reporter,
        threads: int | None = None,
        device: str = "cpu",
        kernel: str = "auto",
        command: Sequence[str] = (),
    ) -> None:
        if threads is not None:
            limits.require_integer("threads", threads, 1, limits.THREADS)
        self.reporter = reporter
        self.command = command  # the arguments of the command line, if that is what runs
        self.threads = threads or parallel.cores()
        self.device_request = device.lower()
        self.gpu_name = devices.gpu_named(self.device_request)
        self.has_library_model = False  # which may use a GPU that onnxruntime cannot
        self.kernel_request = kernel
        self.loaded: dict[str, Any] = {}  # the models in memory, so that each is loaded once

    @cached_property
    def device(self) -> Device:
        """Where onnxruntime runs. Raises Unavailable if nothing can use the GPU that was named."""
        may_fall_back = self.has_library_model or self.device_request == "auto"
        return devices.for_onnxruntime(self.device_request, may_fall_back, self.reporter)

    @cached_property
    def kind(self) -> str:
        """What times depend on: the processor, the number of threads, and any GPU."""
        name = platform.processor() or platform.machine()
        with suppress(OSError):
            found = re.search(
                r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE
            )
            name = found[1] if found else name
        gpu = [self.gpu_name] if self.gpu_name else []
        return ", ".join([name, counted(self.threads, "thread"), *gpu])

"""What this process computes with: its threads and its device."""

from collections.abc import Sequence
from typing import Any

from vdrfreeze import limits, parallel
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.runtime import devices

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
        self.device = devices.choose(device, reporter)
        self.device_request = device
        self.kernel_request = kernel
        self.loaded: dict[str, Any] = {}  # the models in memory, so that each is loaded once

"""What this process computes with: its threads, its device and its MaxSim kernel."""

from collections.abc import Sequence
from functools import cached_property

from vdrfreeze import limits, parallel
from vdrfreeze.encoders.running import Runner
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import kernels
from vdrfreeze.runtime import devices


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
        self.loaded_encoders: dict[str, Runner] = {}  # so that each is loaded and checked once
        self._kernel_name = kernel

    @cached_property
    def kernel(self) -> kernels.Kernel:
        """The MaxSim backend, which is tested against the reference on first use."""
        return kernels.choose(self._kernel_name, self.device, self.reporter)

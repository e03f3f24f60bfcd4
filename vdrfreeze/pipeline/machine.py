"""What this process computes with: its threads, its device and its MaxSim kernel."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from vdrfreeze import limits, parallel
from vdrfreeze.encoders.running import Runner
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import kernels
from vdrfreeze.runtime import devices


class Permissions(NamedTuple):
    """What the user allowed by a flag. Nothing that is read from a file may set these."""

    python: str | None = None  # the interpreter for a model's library; None: our own
    trust_remote_code: bool = False


NO_PERMISSIONS = Permissions()


class Machine:
    """The local hardware, as --threads, --device and --kernel chose it."""

    def __init__(
        self,
        reporter: Reporter,
        threads: int | None = None,
        device: str = "cpu",
        kernel: str = "auto",
        command: Sequence[str] = (),
        permissions: Permissions = NO_PERMISSIONS,
    ) -> None:
        if threads is not None:
            limits.require_integer("threads", threads, 1, limits.THREADS)
        self.reporter = reporter
        self.command = command  # the arguments of the command line, if that is what runs
        self.threads = threads or parallel.cores()
        self.device = devices.choose(device, reporter)
        self.device_request = device
        self.permissions = permissions
        self.model_session: Any = None  # the process in which a library runs a model, if any
        self.loaded_encoders: dict[str, Runner] = {}  # so that each is loaded and checked once
        self._kernel_name = kernel

    def unload_models(self) -> None:
        """Free the memory of every model that is loaded."""
        self.loaded_encoders.clear()
        self.model_session = None

    @cached_property
    def kernel(self) -> kernels.Kernel:
        """The MaxSim backend, which is tested against the reference on first use."""
        return kernels.choose(self._kernel_name, self.device, self.reporter, self.threads)

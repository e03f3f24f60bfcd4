"""One ONNX file on one device."""

import os
import re
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vdrfreeze.errors import BadInput, Unavailable

CUDA_OPTIONS = {
    "use_tf32": 0,  # TF32 keeps 10 of a float's 23 bits
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times the algorithms, so runs differ
    "arena_extend_strategy": "kSameAsRequested",
}
NO_MEMORY = re.compile("out of memory|failed to allocate|ALLOC_FAILED|bad_alloc", re.IGNORECASE)
CUDA_ADVICE = "`vdrfreeze doctor` says how to fix it, and --device cpu does without."


class Device(NamedTuple):
    gpu: int | None = None  # its number, among those that CUDA shows
    name: str = "cpu"

    @property
    def provider(self) -> str:
        return "CPUExecutionProvider" if self.gpu is None else "CUDAExecutionProvider"


CPU = Device()


class OutOfMemory(Unavailable):
    """A smaller batch may still fit."""


class Graph:
    """Any number of threads may run a graph at once.

    Each run uses one thread, so no sum depends on how many there are.
    """

    def __init__(self, path: Path, device: Device) -> None:
        self._name = path.name
        try:
            self.session = _session(path, device)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise self._explained("cannot be loaded", error) from error
        # onnxruntime falls back to the CPU without an error, even when told not to.
        if self.session.get_providers()[0] != device.provider:
            raise Unavailable(f"onnxruntime cannot start CUDA on {device.name}", CUDA_ADVICE)
        self.session.disable_fallback()
        self._types = {entry.name: entry.type for entry in self.session.get_inputs()}

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Return the first output. Feeds that the graph does not declare are left out."""
        declared = {
            name: value.astype("float16") if self._types[name] == "tensor(float16)" else value
            for name, value in feeds.items()
            if name in self._types
        }
        try:
            first: NDArray[Any] = self.session.run(None, declared)[0]
        except Exception as error:
            raise self._explained("failed", error) from error
        return first

    def _explained(self, what: str, error: Exception) -> BadInput | Unavailable:
        if NO_MEMORY.search(str(error)):
            advice = "Free the device, or use a float16 export or a smaller visual-token budget."
            return OutOfMemory(f"{self._name} {what}: the device is out of memory", advice)
        if re.search("CUDA|CUDNN|CUBLAS", str(error), re.IGNORECASE):
            return Unavailable(f"{self._name} {what}: {error}", CUDA_ADVICE)
        return BadInput(f"{self._name} {what}: {error}", "Check the package, or export it again.")


def load_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the API switch comes too late
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


def _session(path: Path, device: Device) -> Any:
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    if device.gpu is None:
        return onnxruntime.InferenceSession(str(path), options, [CPU.provider], enable_fallback=0)
    _load_nvidia_wheels()
    options.use_deterministic_compute = True
    providers = [(device.provider, CUDA_OPTIONS | {"device_id": device.gpu})]
    with warnings.catch_warnings(action="ignore"):  # of a missing provider, which Graph reports
        return onnxruntime.InferenceSession(str(path), options, providers, enable_fallback=0)


@cache
def _load_nvidia_wheels() -> None:
    with redirect_stdout(StringIO()):  # it prints, and stdout belongs to --json
        load_onnxruntime().preload_dlls()

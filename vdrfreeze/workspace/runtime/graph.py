"""Loads and runs one ONNX file on one device, and explains onnxruntime's errors."""

import os
import re
import warnings
from collections.abc import Mapping
from contextlib import redirect_stdout, suppress
from functools import cache
from io import StringIO
from pathlib import Path
from typing import Any, NamedTuple

from numpy.typing import NDArray

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.workspace.runtime import subnormals

LOG_FATAL_ONLY = 4  # a severity level of onnxruntime
CUDA_OPTIONS = {
    "use_tf32": 0,  # TF32 keeps 10 of a float's 23 bits
    "cudnn_conv_algo_search": "HEURISTIC",  # the default times the algorithms, so runs differ
    "arena_extend_strategy": "kSameAsRequested",
}
WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
OUT_OF_MEMORY = re.compile("out of memory|failed to allocate|ALLOC_FAILED|bad_alloc", re.IGNORECASE)
CUDA_ADVICE = "`vdrfreeze doctor` says how to fix it, and --device cpu does without."


class Device(NamedTuple):
    """Names where a graph runs: the CPU, or one CUDA GPU."""

    gpu: int | None = None  # its number among those that CUDA shows; None for the CPU
    name: str = "cpu"

    @property
    def provider(self) -> str:
        """Name the onnxruntime execution provider for this device."""
        return "CPUExecutionProvider" if self.gpu is None else "CUDAExecutionProvider"


CPU = Device()


class OutOfMemory(Unavailable):
    """Says that the device ran out of memory. A smaller batch may still fit."""


class Graph:
    """Holds an ONNX file that is loaded on a device. Any number of threads may run it at once.

    Each run uses one thread, so no sum depends on how many there are. Loading and running raise
    OutOfMemory, Unavailable if CUDA fails, or BadInput if the file is at fault.
    """

    def __init__(self, path: Path, device: Device) -> None:
        self._name = path.name
        self._device = device
        try:
            self.session = _session(path, device)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise self._user_error("cannot be loaded", error) from error
        # onnxruntime falls back to the CPU without an error, even when told not to.
        if self.session.get_providers()[0] != device.provider:
            raise Unavailable(f"onnxruntime cannot start CUDA on {device.name}", CUDA_ADVICE)
        self.session.disable_fallback()
        self._input_types = {entry.name: entry.type for entry in self.session.get_inputs()}

    def upload(self, array: NDArray[Any]) -> Any:
        """Copy a contiguous array to the device, so that it can be fed to many runs."""
        place = ("cpu", 0) if self._device.gpu is None else ("cuda", self._device.gpu)
        try:
            return load_onnxruntime().OrtValue.ortvalue_from_numpy(array, *place)
        except Exception as error:
            raise self._user_error("cannot be fed", error) from error

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Run the graph, and return its first output.

        Feeds that the graph does not declare are left out, and those that it declares as float16
        are converted.
        """
        declared = {
            name: value.astype("float16") if self._input_types[name] == "tensor(float16)" else value
            for name, value in feeds.items()
            if name in self._input_types
        }
        try:
            first: NDArray[Any] = self.session.run(None, declared)[0]
        except Exception as error:
            raise self._user_error("failed", error) from error
        return first

    def _user_error(self, what: str, error: Exception) -> BadInput | Unavailable:
        """Turn an onnxruntime error into ours, telling its cause from its text."""
        if OUT_OF_MEMORY.search(str(error)):
            advice = "Free the device, or use a float16 export or a smaller visual-token budget."
            return OutOfMemory(f"{self._name} {what}: the device is out of memory", advice)
        if re.search("CUDA|CUDNN|CUBLAS", str(error), re.IGNORECASE):
            return Unavailable(f"{self._name} {what}: {error}", CUDA_ADVICE)
        return BadInput(f"{self._name} {what}: {error}", "Check the package, or export it again.")


def load_onnxruntime() -> Any:
    """Import and return onnxruntime, with its telemetry and its logging off."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the API switch comes too late
    import onnxruntime

    onnxruntime.set_default_logger_severity(LOG_FATAL_ONLY)
    return onnxruntime


def _session(path: Path, device: Device) -> Any:
    """Open a single-threaded session, with deterministic algorithms on a GPU."""
    onnxruntime = load_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = LOG_FATAL_ONLY
    if device.gpu is None:
        model, external = subnormals.Zeroed(None, {})
        with suppress(ValueError, LookupError):  # onnxruntime will say what is wrong with it
            model, external = subnormals.zeroed(path)
        if model:
            options.add_session_config_entry(WEIGHTS_FOLDER, str(path.parent))
        if values := list(map(onnxruntime.OrtValue.ortvalue_from_numpy, external.values())):
            options.add_external_initializers(list(external), values)
        return onnxruntime.InferenceSession(
            model or str(path), options, [CPU.provider], enable_fallback=0
        )
    _load_nvidia_wheels()
    options.use_deterministic_compute = True
    providers = [(device.provider, CUDA_OPTIONS | {"device_id": device.gpu})]
    # onnxruntime warns of a missing provider, which Graph reports as an error.
    with warnings.catch_warnings(action="ignore"):
        return onnxruntime.InferenceSession(str(path), options, providers, enable_fallback=0)


@cache
def _load_nvidia_wheels() -> None:
    """Load the CUDA and cuDNN libraries that pip installed, once for the process."""
    with redirect_stdout(StringIO()):  # it prints, and stdout belongs to --json
        load_onnxruntime().preload_dlls()

"""onnxruntime, on the device that was asked for, with repeatable settings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from vdrfreeze.errors import BadInput

CPU = "CPUExecutionProvider"


def load_onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; the API switch comes too late
    import onnxruntime

    return onnxruntime


class Graph:
    """One ONNX file. Any number of threads may run it at once.

    Each run uses one thread, so no sum depends on how many there are.
    """

    def __init__(self, path: Path) -> None:
        onnxruntime = load_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4
        self._name = path.name
        try:
            self.session = onnxruntime.InferenceSession(str(path), options, providers=[CPU])
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise BadInput(f"{self._name} cannot be loaded: {error}", "Export it again.") from error
        self.inputs = {entry.name for entry in self.session.get_inputs()}

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> NDArray[Any]:
        """Return the first output. Feeds that the graph does not declare are left out."""
        try:
            outputs = self.session.run(None, {k: v for k, v in feeds.items() if k in self.inputs})
        except Exception as error:
            raise BadInput(f"{self._name} failed: {error}", "Check the package.") from error
        first: NDArray[Any] = outputs[0]
        return first

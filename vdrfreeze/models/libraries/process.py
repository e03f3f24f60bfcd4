"""Starts the worker in an interpreter, and sends it requests. That script defines the protocol."""

import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.workspace.runtime.graph import OutOfMemory

SCRIPT = (
    Path(__file__).parent / "script" / "worker.py"
)  # alone in its folder, which Python searches
LOG_LINES = 12
OFFLINE = {
    "HF_HUB_OFFLINE": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "MTEB_AUTO_INSTALL_EXTRAS": "0",
    "TQDM_DISABLE": "1",
}
# These are given an empty folder, so that no library reads a file that is not pinned.
CACHES = (
    *("HF_HOME", "HF_HUB_CACHE", "HF_MODULES_CACHE", "HF_DATASETS_CACHE"),
    *("SENTENCE_TRANSFORMERS_HOME", "MTEB_CACHE", "TORCH_HOME"),
)
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
SECRETS = ("VDRFREEZE_", "HF_TOKEN")  # the starts of variables that a model has no need of


class WorkerReply(NamedTuple):
    """The worker's answer to one request."""

    fields: dict[str, Any]
    arrays: list[NDArray[np.float32] | None]


def interpreter(python: str | None) -> str:
    """Return the program that --python names, or else our own. Its links are left unresolved."""
    if python is None:
        if getattr(sys, "frozen", False):
            advice = "Name an environment that has its library, with --python PATH."
            raise Unavailable("the binary cannot run this model by itself", advice)
        return sys.executable
    found = shutil.which(Path(python).expanduser() if python.startswith("~") else python)
    if found is None:
        advice = "Give an environment's interpreter, as in --python .venv/bin/python."
        raise BadInput(f"{python} is not a program", advice)
    return str(Path(found).absolute())


class LibraryProcess:
    """A running worker for the model called `name`. It ends with this object, or with us.

    Several threads may call it at once.
    """

    def __init__(self, name: str, python: str, device: str = "auto") -> None:
        self._name = name
        self.python = python
        self._sending = threading.Lock()
        self._last_read = threading.Event()  # replies come in the order of the requests
        self._last_read.set()
        home = Path(tempfile.mkdtemp(prefix="vdrfreeze-model-"))
        self._log = home / "log"
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, str(SCRIPT)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd=home,
                env=_environment(home) | _only(device),
                start_new_session=True,  # Ctrl-C is ours to handle
            )
        self.close = weakref.finalize(self, _stop, self._process, home)

    def call(
        self, call: str, inputs: Sequence[str | Image.Image] = (), **fields: Any
    ) -> WorkerReply:
        """Send a request, and wait for the reply. Raises Unavailable if the library fails."""
        pixels = [one.tobytes() for one in inputs if not isinstance(one, str)]
        described = [one if isinstance(one, str) else one.size for one in inputs]
        request = fields | {"call": call, "inputs": described, "bytes": sum(map(len, pixels))}
        try:
            reply = self._exchange(json.dumps(request).encode() + b"\n", pixels)
        except (OSError, ValueError, LookupError, TypeError) as error:
            log = self._log_tail()
            self.close()
            problem = f"{self.python} stopped while it ran {self._name}"
            advice = "Check that it is Python 3.10 or later, and that there is enough memory."
            raise Unavailable(problem, advice, log) from error
        if "error" in reply.fields:
            raise self._failure(reply.fields["error"], reply.fields["message"])
        return reply

    def _exchange(self, line: bytes, pixels: Sequence[bytes]) -> WorkerReply:
        requests: Any = self._process.stdin
        read = threading.Event()
        try:
            with self._sending:
                turn, self._last_read = self._last_read, read
                requests.writelines([line, *pixels])
                requests.flush()
            turn.wait()
            return self._reply()
        finally:
            read.set()

    def _reply(self) -> WorkerReply:
        replies: Any = self._process.stdout
        fields = json.loads(replies.readline())
        arrays = [
            None
            if shape is None
            else np.frombuffer(replies.read(4 * math.prod(shape)), "<f4").reshape(shape)
            for shape in fields["shapes"]
        ]
        return WorkerReply(fields, arrays)

    def _failure(self, kind: str, message: str) -> Unavailable:
        if kind in ("MemoryError", "OutOfMemoryError"):
            advice = "Free memory on its device, or lower pages.most_tokens with --set."
            return OutOfMemory(f"{self._name} ran out of memory", advice)
        advice = "Its makers may need other libraries: name an environment with --python PATH."
        lines = f"{kind}: {message}".strip().splitlines()
        return Unavailable(f"{self._name} fails in its library", advice, lines[:LOG_LINES])

    def _log_tail(self) -> list[str]:
        with suppress(OSError):
            return self._log.read_text(errors="replace").splitlines()[-LOG_LINES:]
        return []


def _environment(home: Path) -> dict[str, str]:
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(SECRETS)
    }
    if getattr(sys, "frozen", False):  # the binary's own libraries are not for another Python
        environment["LD_LIBRARY_PATH"] = environment.get("LD_LIBRARY_PATH_ORIG", "")
    return environment | OFFLINE | dict.fromkeys(CACHES, str(home / "cache"))


def _only(device: str) -> dict[str, str]:
    """Hide the other GPUs, since some wrappers take the first whatever they are told."""
    kind, _, number = device.partition(":")
    if kind != "cuda":
        return {} if kind == "auto" else {VISIBLE_GPUS: ""}
    visible = os.environ.get(VISIBLE_GPUS)
    return {VISIBLE_GPUS: visible.split(",")[int(number or 0)] if visible else number or "0"}


def _stop(process: "subprocess.Popen[bytes]", home: Path) -> None:
    process.kill()
    with suppress(OSError), process:  # which closes the pipes, and waits
        pass
    shutil.rmtree(home, ignore_errors=True)

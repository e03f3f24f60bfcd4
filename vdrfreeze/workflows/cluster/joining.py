"""Connects to a Ray cluster, or starts one on this machine."""

import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.workflows import signing
from vdrfreeze.workflows.workspace import Workspace

ADDRESSES = "Give --ray the head's HOST:PORT, auto or local, on a node of the cluster."
QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the working folder, keys and all
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on Linux too, despite its name


@contextmanager
def joined(workspace: Workspace, address: str, device: str, kernel: str) -> Iterator[None]:
    if find_spec("ray") is None:
        advice = "Install it with `uv sync --extra ray`, or `pip install 'vdrfreeze[ray]'`."
        raise Unavailable("--ray needs Ray, which is not installed", advice)
    if device not in ("auto", "cpu", "cuda"):
        raise BadInput(f"--ray cannot use the device {device!r}", "Use auto, cpu or cuda.")
    if address not in ("local", "auto"):
        _require_listening(address)
    os.environ.update(QUIET)
    if address == "local":  # with a token for this run, so that Ray leaves none on disk
        os.environ.update(LOOPBACK_ONLY, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    from vdrfreeze.workflows.cluster.driver import KEPT, Driver

    with _stdout_to_stderr():
        try:
            _start(address, workspace.threads)
            workspace.cluster = Driver(workspace, device, kernel)
            yield
        except ray.exceptions.RayError as error:
            raise Unavailable("Ray failed", KEPT, str(error).strip().splitlines()[-1:]) from error
        finally:
            ray.shutdown()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Ray reports on stdout, also from C++, and that belongs to --json."""
    own = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(own, 1)
        os.close(own)


def _start(address: str, threads: int) -> None:
    import ray

    own = {"include_dashboard": False, "num_cpus": threads} if address == "local" else {}
    # Local workers inherit the environment, and Ray takes over SIGTERM.
    names = (signing.KEY_VARIABLE, signing.PASSPHRASE_VARIABLE)
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **own)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise Unavailable(
            f"cannot use Ray at {address}", ADDRESSES, str(error).splitlines()[:3]
        ) from error
    finally:
        os.environ.update(hidden)
        signal.signal(signal.SIGTERM, on_sigterm)


def _require_listening(address: str) -> None:
    """Ray itself would try for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.port or parts.path:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError as error:
        raise BadInput(f"{address} is not a Ray cluster's address", ADDRESSES) from error
    except OSError as error:
        raise Unavailable(f"nothing answers at {address}: {error}", ADDRESSES) from error

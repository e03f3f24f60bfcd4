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
from vdrfreeze.private import KEY_VARIABLE, PASSPHRASE_VARIABLE
from vdrfreeze.workspace.jobs import Cluster
from vdrfreeze.workspace.machine import Machine

ADDRESS_ADVICE = "Give --ray the head's HOST:PORT, auto or local, on a node of the cluster."
NO_UPLOADS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # it would upload the working folder, keys and all
}
LOOPBACK_ONLY = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}  # on Linux too, despite its name
CONNECT_SECONDS = 10


@contextmanager
def connected(machine: Machine, address: str, device: str) -> Iterator[Cluster]:
    """Yield the Ray cluster at `address`, which is HOST:PORT, "auto" or "local".

    `device` is for the workers, and `machine` checks their outputs. Raises Unavailable if Ray is
    absent or fails, also within the block.
    """
    if find_spec("ray") is None:
        advice = "Install it with `uv sync --extra ray`, or `pip install 'vdrfreeze[ray]'`."
        raise Unavailable("--ray needs Ray, which is not installed", advice)
    if device not in ("auto", "cpu", "cuda"):
        raise BadInput(f"--ray cannot use the device {device!r}", "Use auto, cpu or cuda.")
    if address not in ("local", "auto"):
        _require_listening(address)
    os.environ.update(NO_UPLOADS)  # Ray reads some of its settings when it is imported
    if address == "local":  # with a token for this run, so that Ray leaves none on disk
        os.environ.update(LOOPBACK_ONLY, RAY_AUTH_TOKEN=secrets.token_hex(32))
    import ray

    from vdrfreeze.workspace.cluster import driver
    from vdrfreeze.workspace.cluster.driver import Driver

    with _stdout_to_stderr():
        try:
            _start(address, machine.threads)
            yield Driver(machine, device)
        except ray.exceptions.RayError as error:
            raise driver.failure("Ray failed", error) from error
        finally:
            ray.shutdown()


@contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """Keep stdout free for --json. Ray writes there, also from C++, so the descriptor is moved."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


def _start(address: str, threads: int) -> None:
    """Initialise Ray, and keep from it both the signing key and the handling of SIGTERM.

    Local workers inherit the environment, so the key's variables are taken out meanwhile.
    """
    import ray

    local = {"include_dashboard": False, "num_cpus": threads} if address == "local" else {}
    secret_names = (KEY_VARIABLE, PASSPHRASE_VARIABLE)
    hidden = {name: os.environ.pop(name) for name in secret_names if name in os.environ}
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        evidence = str(error).splitlines()[:3]
        raise Unavailable(f"cannot use Ray at {address}", ADDRESS_ADVICE, evidence) from error
    finally:
        os.environ.update(hidden)
        signal.signal(signal.SIGTERM, on_sigterm)


def _require_listening(address: str) -> None:
    """Fail at once if nothing answers at HOST:PORT, where Ray would try for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not parts.port or parts.path:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=CONNECT_SECONDS).close()
    except ValueError as error:
        raise BadInput(f"{address} is not a Ray cluster's address", ADDRESS_ADVICE) from error
    except OSError as error:
        raise Unavailable(f"nothing answers at {address}: {error}", ADDRESS_ADVICE) from error

"""A Ray head and workers on loopback, each with a home of its own."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SETTINGS = {
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "1000",
}


def is_isolated():
    return [name for _, name in socket.if_nameindex() if _is_up(name)] == ["lo"]


def _is_up(name):
    return (
        ",UP" in subprocess.run(["ip", "link", "show", name], capture_output=True, text=True).stdout
    )


class Cluster:
    def __init__(self, port=6379):
        assert is_isolated(), "run this under scripts/isolated.sh"
        self.address, self._nodes = f"127.0.0.1:{port}", {}
        self._folder = tempfile.TemporaryDirectory(prefix="r", ignore_cleanup_errors=True)
        own = ["--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"]
        self._start("head", [*own, "--num-cpus=0", f"--temp-dir={self._folder.name}"], {})

    def add(self, name, **environment):
        self._start(name, [f"--address={self.address}", "--num-cpus=1"], environment)

    def home(self, name):
        return Path(self._folder.name, name)

    def kill(self, name):
        """As if its machine had lost power."""
        self._nodes.pop(name).kill()
        for process in Path("/proc").glob("[0-9]*"):
            try:
                if f"={self.home(name)}\0".encode() in (process / "environ").read_bytes():
                    os.kill(int(process.name), signal.SIGKILL)
            except OSError:
                continue

    def close(self):
        for name in list(self._nodes):
            self.kill(name)
        self._folder.cleanup()

    def _start(self, name, options, environment):
        first = 10_000 + 500 * len(list(Path(self._folder.name).glob("*.log")))
        options += [f"--min-worker-port={first}", f"--max-worker-port={first + 400}"]
        command = [Path(sys.executable).with_name("ray"), "start", "--block", *options]
        own = {"VDRFREEZE_HOME": str(self.home(name)), "PYTHONUNBUFFERED": "1", "SPT_NOENV": "1"}
        log = self.home(name).with_suffix(".log")
        with log.open("w") as file:
            self._nodes[name] = subprocess.Popen(
                [*command, "--object-store-memory=200000000"],
                env=os.environ | SETTINGS | own | environment,
                stdout=file,
                stderr=file,
            )
        while "--block" not in log.read_text():
            assert self._nodes[name].poll() is None, log.read_text()
            time.sleep(0.1)

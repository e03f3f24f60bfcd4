import os
import re
import shutil

import pytest
from filelock import FileLock
from hypothesis import HealthCheck, settings
from playwright.sync_api import sync_playwright

from support import toy
from support.command import ask, run_apart
from support.environment import USERS_ENVIRONMENT
from support.hub import Hub
from support.served import Served
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.sources import calls

NO_NETWORK = re.compile(r"error: (cannot fetch\s+http|offline, and)")

os.environ["NUMBA_DISABLE_JIT"] = "1"  # for ranx and ppi_py, whose compiling takes a minute

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    """Each test has its own working folder, home, and empty Hub on loopback."""
    server = Hub()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VDRFREEZE_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "home-state"))
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
    monkeypatch.setattr(timing, "QUERIES", 5)  # no test rests on a time
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    for name in ("HF_TOKEN", "HF_HUB_OFFLINE", "FORCE_COLOR", "VDRFREEZE_SIGNING_KEY"):
        monkeypatch.delenv(name, raising=False)
    yield server
    server.close()


@pytest.fixture
def server(monkeypatch):
    """A served model on loopback. Retries wait a hundredth as long."""
    monkeypatch.setattr(calls, "FAILURE_WAITS", [wait / 100 for wait in calls.FAILURE_WAITS])
    served = Served()
    yield served
    served.close()


@pytest.fixture
def new_home(tmp_path, monkeypatch):
    """Call it to move to another machine: an empty store, and no keys."""
    return lambda name="other-home": monkeypatch.setenv("VDRFREEZE_HOME", str(tmp_path / name))


@pytest.fixture
def encoder(tmp_path):
    return toy.write_package(tmp_path / "toy")


@pytest.fixture
def key():
    return ask("keygen", "key")["private_key"]


@pytest.fixture(scope="session")
def downloaded_home(tmp_path_factory):
    """A home in which MiniLM has been downloaded, once for all workers."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "downloaded"
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        environment = USERS_ENVIRONMENT | {"VDRFREEZE_HOME": str(folder / "home")}
        if not (folder / "manifests").exists():
            arguments = ["eval", "demo", "--encoder", "text-minilm"]
            outcome = run_apart(*arguments, code=None, cwd=folder, env=environment)
            if outcome.code == 3 and NO_NETWORK.search(outcome.err):
                pytest.skip(f"MiniLM cannot be downloaded: {outcome.err}")
            assert outcome.code == 0, outcome.err
    return folder / "home"


@pytest.fixture
def minilm(downloaded_home, tmp_path):
    """Give this test's store the built-in encoders' files, and no cached work."""
    shutil.copytree(
        downloaded_home / "store" / "blobs", tmp_path / "home/store/blobs", copy_function=os.link
    )


@pytest.fixture
def browser():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        quiet = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=program, args=quiet)

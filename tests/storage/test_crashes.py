"""Killed, starved of disk, or crowded: no bad blob is ever visible, and a rerun gives the same id.

`just crash` sets VDRFREEZE_KILLS to 200.
"""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import time
from itertools import count
from pathlib import Path

import pytest

from support import builders
from support.command import PROGRAM, ask, run, run_forked
from vdrfreeze import files
from vdrfreeze.workspace.store.cache import StepCache

KILLS = int(os.environ.get("VDRFREEZE_KILLS", 9))
EVAL = ["eval", "lockfiles/acme.lock.json", "--encoder", "toy", "--index=hac:d=8", "--key=key"]
JOBS = {
    "fetch": ["fetch", "./acme"],
    "eval": ["eval", "./acme", *EVAL[2:]],
    "unpack": ["unpack", "bundle"],
}
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded, use of fork")


@pytest.fixture
def expected(hub, encoder, key):
    hub.repositories["acme/bench"] = builders.document_files(builders.QUESTIONS.encode())
    builders.write(
        "acme", {"benchmark.toml": '[acme]\nlayout = "documents"\nsource.hub = "acme/bench"'}
    )
    run(*JOBS["fetch"])
    result = ask(*EVAL)
    run("pack", result["path"], "--vectors", "--out", "bundle")
    start_over()
    return result["result_id"]


def start_over():
    for name in ("home", "lockfiles", "manifests"):
        shutil.rmtree(name, ignore_errors=True)


def assert_resumes(job, expected):
    for path in Path("home/store").glob("blobs/*/*"):
        assert hashlib.sha256(path.read_bytes()).hexdigest() == path.name
    for manifest in Path().glob("manifests/*/manifest.dsse.json"):
        run("verify", manifest, "--key", "key.pub")
    again = ask(*JOBS[job])
    assert (again if job == "eval" else ask(*EVAL, "--offline"))["result_id"] == expected
    run("store", "check")
    start_over()


def die_at(step):
    """Die just before one write takes effect, which is also just after the one before it."""
    steps = count()

    def dying(write):
        def wrapped(*arguments):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return write(*arguments)

        return wrapped

    files.publish, StepCache.put = dying(files.publish), dying(StepCache.put)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_killed_at_each_write_step(expected, job):
    for step in count():
        (process := run_forked(*JOBS[job], before=lambda n=step: die_at(n))).join()
        assert_resumes(job, expected)
        if process.exitcode != -signal.SIGKILL:
            break
    assert (process.exitcode, step > 5) == (0, True)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.slow
def test_killed_at_random_moments(expected, job):
    start, moments, killed = time.monotonic(), random.Random(job), 0
    run_forked(*JOBS[job]).join()
    length = time.monotonic() - start
    start_over()
    while killed < KILLS / len(JOBS):
        process = run_forked(*JOBS[job])
        time.sleep(moments.uniform(0, length))
        process.kill()
        process.join()
        killed += process.exitcode == -signal.SIGKILL
        assert_resumes(job, expected)


def test_eight_processes_on_one_store(expected):
    processes = [run_forked(*JOBS[job]) for job in ("eval", "fetch", "eval", "unpack") * 2]
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 8
    assert_resumes("eval", expected)


@pytest.mark.parametrize(("job", "kilobytes"), [("fetch", 28), ("eval", 72), ("unpack", 40)])
def test_a_full_disk(expected, job, kilobytes):
    """The store lies on a small tmpfs, in a mount namespace of its own, and is then copied out."""
    Path("home").mkdir()
    mount = f"mount -t tmpfs -o size={kilobytes}k none home"
    if subprocess.run(["unshare", "-rm", "sh", "-c", mount]).returncode:
        pytest.skip("this machine allows no mount namespace")
    script = f'{mount}; "$@"; code=$?; cp -r home full; exit $code'
    done = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, "sh", *PROGRAM, *JOBS[job]],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "space" in done.stderr, "Traceback" in done.stderr) == (
        3,
        True,
        False,
    ), done.stderr
    Path("full").replace("home")
    assert_resumes(job, expected)

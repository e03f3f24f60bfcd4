"""Exit code 1 means that a check failed, and nothing else does."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from support import builders
from support.command import PROGRAM, ask, run
from support.results import Forger
from vdrfreeze.cli.program import BUG

DEMO = builders.ROOT / "manifests/demo"
TRUSTED = ["verify", DEMO, "--key", builders.ROOT / "manifests/signer.pub"]
CRASH = """
from vdrfreeze.cli.main import main
from vdrfreeze.metrics import means

means.over_queries = lambda *arguments: 1 / 0
main()
"""


def with_stdout(stdout, arguments):
    return subprocess.run([*PROGRAM, *arguments], stdout=stdout, stderr=subprocess.PIPE, text=True)


def test_a_crash_of_ours_exits_3():
    done = subprocess.run([sys.executable, "-c", CRASH, *TRUSTED], capture_output=True, text=True)
    assert done.returncode == 3
    assert f"{BUG}: ZeroDivisionError" in done.stderr
    assert "Traceback" not in done.stderr


def test_a_closed_pipe_leaves_the_verdict_as_it_is(key):
    reader, writer = os.pipe()
    os.close(reader)
    passed = with_stdout(writer, TRUSTED)
    failed = with_stdout(writer, ["verify", DEMO, "--key", f"{key}.pub", "--json"])
    os.close(writer)
    assert (passed.returncode, passed.stderr) == (0, "")
    assert (failed.returncode, failed.stderr) == (1, "")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this machine has no /dev/full")
def test_a_full_stdout_exits_3_and_hides_no_failure(key):
    with Path("/dev/full").open("w") as full:
        passed = with_stdout(full, [*TRUSTED, "--json"])
        failed = with_stdout(full, ["verify", DEMO, "--key", f"{key}.pub"])
    assert (passed.returncode, failed.returncode) == (3, 1)
    assert "the output is incomplete" in passed.stderr


def forged(folder, key, change):
    ask(*builders.random_vectors(), "--index=full", "--key", key, "--out", folder)
    forger = Forger(folder, key)
    change(forger.claims)
    forger.sign(mend_id=False)
    return folder


@pytest.mark.parametrize(
    "from_a_later_release",
    [
        pytest.param(lambda claims: claims.update(version=99), id="version"),
        pytest.param(lambda claims: claims["encoder"].update(kind="oracle"), id="kind of system"),
    ],
)
def test_a_later_result_asks_for_an_upgrade_and_hides_no_failure(key, from_a_later_release):
    honest = forged("honest", key, lambda claims: None)
    false = forged("false", key, lambda claims: claims.update(result_id="sha256:" + "0" * 64))
    later = forged("later", key, from_a_later_release)
    verify = ["verify", "--key", f"{key}.pub"]

    assert "Upgrade vdrfreeze" in run(*verify, later, code=2).err
    assert [one["ok"] for one in ask(*verify, honest, later, code=2)["results"]] == [True, False]
    for results in ([false, later], [later, false]):
        assert "Upgrade vdrfreeze" in run(*verify, *results, code=1).out

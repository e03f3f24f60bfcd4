"""The Python API refuses what the command line refuses, and works from a plain script."""

import subprocess
import sys
from pathlib import Path

import pytest

import vdrfreeze
from support import builders, toy
from support.command import run

SCRIPT = """
import vdrfreeze

print("started")
result = vdrfreeze.evaluate("bench", "toy", threads=2, dpi=18, progress=False)
print(result["run"]["computed"]["rendering"])
"""


@pytest.mark.parametrize(
    ("name", "value"),
    [("dpi", 1300), ("dpi", 0), ("dpi", 1.5), ("threads", 0), ("threads", 10**6), ("device", "x")],
)
def test_evaluate_refuses_what_eval_refuses(encoder, name, value):
    run("eval", builders.documents(), "--encoder", encoder, f"--{name}={value}", code=2)
    with pytest.raises(vdrfreeze.BadInput, match=name):
        vdrfreeze.evaluate("bench", encoder, **{name: value})
    assert not Path("manifests").exists()


@pytest.mark.parametrize(
    ("name", "value"), [("sample", 0), ("sample", "some"), ("seed", -1), ("depth", "deep")]
)
def test_verify_refuses_what_the_command_refuses(name, value):
    result = builders.ROOT / "manifests/demo"
    key = builders.ROOT / "manifests/signer.pub"
    run("verify", result, "--key", key, f"--{name}={value}", code=2)
    with pytest.raises(vdrfreeze.BadInput, match=name):
        vdrfreeze.verify(result, key, **{name: value})


def test_a_script_without_a_main_guard_runs_once(encoder):
    builders.write(builders.documents(), {"long.pdf": toy.pdf(*range(25))})  # for two workers
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (0, ["started", "30"]), done.stderr

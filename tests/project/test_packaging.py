"""What the wheel and the verifier's binary must hold."""

import json
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from support import builders

PACKAGE = builders.ROOT / "vdrfreeze"
DEMO = [builders.ROOT / "manifests/demo", "--key", builders.ROOT / "manifests/signer.pub"]
# Runs an entry point without the modules named in its first argument, and lists what it loaded.
PROBE = """
import atexit, importlib, json, pathlib, sys

def write_modules():
    files = {name: getattr(sys.modules[name], "__file__", None) for name in {*sys.modules} - before}
    pathlib.Path("modules.json").write_text(json.dumps(files))

sys.modules.update(dict.fromkeys(sys.argv.pop(1).split()))
before = {*sys.modules}
atexit.register(write_modules)
importlib.import_module(sys.argv.pop(1)).main()
"""


def loaded_by(entry_point, *arguments, without=(), code=0):
    command = [sys.executable, "-c", PROBE, " ".join(without), entry_point, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    return json.loads(Path("modules.json").read_text()), done.stdout


def test_vdrfreeze_verify_needs_only_what_its_binary_holds():
    project = tomllib.loads((builders.ROOT / "pyproject.toml").read_text())
    indirect = ("attrs", "cffi", "typing_extensions")  # which those libraries load, if installed
    held = {*project["dependency-groups"]["verify-binary"], *indirect}
    left_out = [f"vdrfreeze.{name}" for name in ("reproduce", "workspace", "results", "benchmarks")]
    Path("policy.toml").write_text("allow_unpinned = true\n[[floors]]\nat_least = 0.9\n")
    flags = ["--policy=policy.toml", "--summary=summary.md", "--junit=junit.xml"]

    modules, _ = loaded_by("vdrfreeze.cli.verify_main", *DEMO, *flags, without=left_out)
    owners = metadata.packages_distributions()
    libraries = {owner for name in modules for owner in owners.get(name.partition(".")[0], ())}
    assert {"cryptography"} <= libraries <= held | {"vdrfreeze"}
    assert "nDCG" in Path("summary.md").read_text()
    assert "<testcase" in Path("junit.xml").read_text()

    deeper = [*DEMO, "--depth=inputs"]
    _, shown = loaded_by("vdrfreeze.cli.verify_main", *deeper, without=left_out, code=3)
    assert "Use `vdrfreeze verify`" in shown


def test_the_wheel_holds_every_data_file():
    project = tomllib.loads((builders.ROOT / "pyproject.toml").read_text())
    patterns = project["tool"]["setuptools"]["package-data"]
    packaged = set()
    for marker in PACKAGE.rglob("__init__.py"):
        package = ".".join(marker.parent.relative_to(builders.ROOT).parts)
        for pattern in patterns["*"] + patterns.get(package, []):
            packaged.update(marker.parent.glob(pattern.replace("**", "**/*")))
            packaged.update(marker.parent.glob(f"*/{pattern}"))  # found as namespace packages
    code = (".py", ".pyc", ".c", ".h", ".so", ".pyd")
    data = {path for path in PACKAGE.rglob("*") if path.is_file() and path.suffix not in code}
    assert PACKAGE / "verifier/fields.toml" in data
    assert data - packaged == set()

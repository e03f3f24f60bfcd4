"""The command line and the git commit that a result states, with no secrets in them."""

import re
import subprocess
from collections.abc import Iterator, Sequence

from vdrfreeze.private import HIDDEN, scrub

# Where the private key lies, the cluster's address, and the interpreter
PRIVATE_FLAGS = ("--key", "--ray", "--python")
GIT_SECONDS = 5


def without_secrets(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the arguments without private values, credentials and the folders of absolute paths."""
    for earlier, argument in zip(["", *arguments], arguments, strict=False):
        flag, equals, value = argument.partition("=")
        if earlier in PRIVATE_FLAGS and argument != "local":
            yield HIDDEN
        elif equals and flag in PRIVATE_FLAGS and value != "local":
            yield f"{flag}={HIDDEN}"
        else:
            yield scrub(argument.encode(errors="replace").decode())


def git_commit() -> str | None:
    """Return the working folder's commit, with "-dirty" if tracked files differ from it."""
    git = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false"]
    status = [*git, "status", "--porcelain=v2", "--branch", "--untracked-files=no"]
    try:
        lines = subprocess.run(status, capture_output=True, timeout=GIT_SECONDS).stdout.splitlines()
    except (OSError, subprocess.TimeoutExpired):
        return None
    head = re.fullmatch(rb"# branch.oid ([0-9a-f]+)", lines[0]) if lines else None
    is_dirty = any(not line.startswith(b"#") for line in lines)
    return head[1].decode() + ("-dirty" if is_dirty else "") if head else None

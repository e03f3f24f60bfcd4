"""The command line and the git commit that a result states, with no secrets in them."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path

HIDDEN = "..."
PRIVATE_FLAGS = ("--key", "--ray")  # where the private key lies, and the cluster's address
SECRETS = re.compile(
    r"(?<=://)[^/\s]*(?=@)"  # a URL's user and password
    r"|\bhf_[A-Za-z0-9]{20,}"  # a token of the Hub
    r"|(?:(?<=token=)|(?<=secret=)|(?<=password=)|(?<=api_key=)|(?<=sig=)|(?<=signature=))[^&\s]+",
    re.IGNORECASE,
)
GIT_SECONDS = 5


def without_secrets(arguments: Sequence[str]) -> Iterator[str]:
    """Yield the arguments with private values hidden, and with ~ for the user's home."""
    home = re.compile(rf"(^|=){re.escape(str(Path.home()))}(?=/|$)")
    for earlier, argument in zip(["", *arguments], arguments, strict=False):
        flag, equals, value = argument.partition("=")
        if earlier in PRIVATE_FLAGS and argument != "local":
            yield HIDDEN
        elif equals and flag in PRIVATE_FLAGS and value != "local":
            yield f"{flag}={HIDDEN}"
        else:
            as_text = argument.encode(errors="replace").decode()
            yield SECRETS.sub(HIDDEN, home.sub(r"\1~", as_text))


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

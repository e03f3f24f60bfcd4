"""Checks that a worker has the driver's code and libraries, on which its results depend."""

from collections.abc import Callable

from vdrfreeze import version
from vdrfreeze.errors import Unavailable


def describer() -> Callable[[], dict[str, str]]:
    """Return a function that gives its process's library versions and a digest of our code.

    Ray sends a nested function whole, so it also runs where vdrfreeze is not installed.
    """
    libraries = ("vdrfreeze", *version.LIBRARIES)

    def describe() -> dict[str, str]:
        import hashlib
        from contextlib import suppress
        from importlib import metadata, util
        from pathlib import Path

        found = {}
        for name in libraries:
            with suppress(metadata.PackageNotFoundError):
                found[name] = metadata.version(name)
        spec = util.find_spec("vdrfreeze")
        if spec and spec.origin:
            sources = sorted(Path(spec.origin).parent.rglob("*.py"))
            code = hashlib.sha256(b"".join(path.read_bytes() for path in sources))
            found["vdrfreeze's code"] = code.hexdigest()[:12]
        return found

    return describe


def require_same(node: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    """Raise Unavailable, with each difference, unless a node's software is the driver's."""
    differences = [
        f"{name}: {theirs.get(name, 'none')} there, {ours.get(name, 'none')} here"
        for name in ours | theirs
        if ours.get(name) != theirs.get(name)
    ]
    if differences:
        advice = "Install the same vdrfreeze, from the same uv.lock, on every node."
        raise Unavailable(f"the worker on {node} has other software", advice, differences)

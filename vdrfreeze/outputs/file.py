"""Writes an output that is one file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from vdrfreeze import files
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import manifest
from vdrfreeze.outputs import marks


class OutputFile:
    """A file that a command will write. Make it before the work, since it may refuse the path."""

    def __init__(self, path: Path, kind: str, syntax: marks.Syntax, force: bool) -> None:
        require_free(path, kind, lambda path: marks.is_unchanged(path, kind, syntax), force)
        self.path = path
        self._kind = kind
        self._syntax = syntax
        self._force = force

    def write(self, data: bytes) -> None:
        """Write the file with its mark, unless one of the user's has appeared during the work."""
        OutputFile(self.path, self._kind, self._syntax, self._force)
        write(self.path, marks.add(data, self._kind, self._syntax))


def require_free(path: Path, kind: str, is_ours: Callable[[Path], bool], force: bool) -> None:
    """Raise BadInput unless writing a `kind` of output at `path` loses nothing of the user's.

    `is_ours` says whether a file is an earlier output of this kind. An empty file has nothing to
    lose, nor has a pipe. Not even `force` replaces a file of a signed result.
    """
    if path.is_dir():
        raise BadInput(f"{path} is a folder, and the {kind} is a file", "Name a file in it.")
    require_folder(path.parent)
    if not path.is_file() or not path.stat().st_size or is_ours(path):
        return
    if manifest.is_part_of_result(path.resolve()):
        problem = f"{path} is part of a signed result, which is never replaced"
        raise BadInput(problem, "Name another file.")
    if not force:
        raise taken([path], kind)


def require_folder(path: Path) -> None:
    """Raise BadInput if a file stands where this folder, or one above it, is to be."""
    nearest = next((one for one in (path, *path.parents) if one.exists()), path)
    if not nearest.is_dir():
        raise BadInput(f"{nearest} is a file, and a folder is needed there", "Name a folder.")


def taken(paths: Sequence[Path], kind: str) -> BadInput:
    """Return the error for files of the user's that an output would replace."""
    first, *others = paths
    problem = f"{first} exists, and is no {kind} as vdrfreeze wrote it"
    advice = "Nothing was written. Name another place, or add --force to replace it."
    return BadInput(problem, advice, [f"nor is {path}" for path in others])


def write(path: Path, data: bytes) -> None:
    """Write a file atomically, at the end of any link. A pipe is written to as it is."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
    else:
        files.write(path.resolve(), data)

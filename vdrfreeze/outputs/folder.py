"""Writes an output of several files, which appear together once all are finished.

A hidden ledger in the folder lists the files that we wrote there, by kind and with their hashes.
"""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from vdrfreeze import digests, files, limits
from vdrfreeze.errors import BadInput, VdrfreezeError
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.outputs import file

LEDGER = ".vdrfreeze-files"

Ledger = dict[str, dict[str, str]]  # by kind of output, and then by path: the file's digest
Write = Callable[[Path], None]  # writes a file that may not fit in memory


class OutputFolder:
    """A folder that a command will write files into. Other files in it stay as they are.

    Earlier files of the same kind stay too, so that exports add up, unless `is_exclusive`.
    """

    def __init__(self, path: Path, kind: str, force: bool, is_exclusive: bool = False) -> None:
        file.require_folder(path)
        self.path = path
        self._kind = kind
        self._force = force
        self._is_exclusive = is_exclusive
        self._recognised: set[str] = set()

    def require_free(
        self, names: Iterable[str], is_ours: Callable[[Path], bool] = lambda _: False
    ) -> None:
        """Raise BadInput if one of these files is the user's. Call it before any long work.

        `is_ours` knows a file of this kind that the ledger does not list, by what it says itself.
        """
        listed = self._ledger().get(self._kind, {})
        taken = []
        for name in names:
            path = self.path / name
            file.require_free(path, self._kind, lambda _: False, force=True)
            if not path.is_file() or not path.stat().st_size or name in self._recognised:
                continue
            if name not in listed and is_ours(path):
                self._recognised.add(name)
            elif not _has_digest(path, listed.get(name)):
                taken.append(path)
        if taken and not self._force:
            raise file.taken(taken, self._kind)

    def is_changed(self, name: str) -> bool:
        """Say whether a file is there, and is not as we wrote it."""
        path = self.path / name
        digest = self._ledger().get(self._kind, {}).get(name)
        return path.is_file() and not _has_digest(path, digest)

    def write(self, contents: Iterable[tuple[str, bytes | Write]]) -> list[Path]:
        """Write files under these relative paths, and return them. One that names others goes last.

        Raises BadInput if two names differ at most in case, since one could replace the other.
        """
        target = self.path.resolve()
        with draft_in(target if target.is_dir() else target.parent) as draft:
            written = self._write_draft(contents, draft)
            self.require_free(n for n in written if not _has_digest(target / n, written[n]))
            ledger = self._ledger()
            earlier = ledger.get(self._kind, {})
            stale = [
                name
                for name in (earlier.keys() - written.keys() if self._is_exclusive else ())
                if _has_digest(target / name, earlier[name])
            ]
            kept = {name: digest for name, digest in earlier.items() if name not in stale}
            files.write(draft / LEDGER, pretty_json(ledger | {self._kind: kept | written}))
            if not target.exists():
                draft.rename(target)
            elif not _exchange(draft, target, ledger, stale):
                _move_in(draft, target, list(written), stale)
        return [self.path / name for name in written]

    def _write_draft(
        self, contents: Iterable[tuple[str, bytes | Write]], draft: Path
    ) -> dict[str, str]:
        written: dict[str, str] = {}
        folded = set()
        for name, content in contents:
            if name.casefold() in folded:
                problem = f"two files would both be {self.path / name}"
                raise BadInput(problem, "Give the tasks plainer names.")
            folded.add(name.casefold())
            path = draft / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                content(path)
            files.sync(path)
            written[name] = digests.of_file(path)
        return written

    def _ledger(self) -> Ledger:
        """Return the ledger's entries that lie in the folder. A damaged one vouches for nothing."""
        try:
            data = limits.read_file(self.path / LEDGER, limits.MANIFEST_BYTES)
            ledger = msgspec.json.decode(data, type=Ledger)
        except (OSError, VdrfreezeError, msgspec.DecodeError):
            return {}
        return {
            kind: {name: digest for name, digest in listed.items() if files.stays_within(name)}
            for kind, listed in ledger.items()
        }


def require_new(path: Path, advice: str) -> None:
    """Raise BadInput unless a folder is absent or empty, for an output that replaces nothing."""
    file.require_folder(path.parent)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise BadInput(f"{path} exists already, and is not an empty folder", advice)


@contextmanager
def draft_in(parent: Path) -> Iterator[Path]:
    """Yield a new hidden folder, which is removed afterwards unless it was renamed."""
    draft = files.temporary_in(parent)
    draft.mkdir()
    try:
        yield draft
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _has_digest(path: Path, digest: str | None) -> bool:
    return digest is not None and path.is_file() and digests.of_file(path) == digest


def _exchange(draft: Path, target: Path, ledger: Ledger, stale: list[str]) -> bool:
    """Put the draft in the place of a folder that holds nothing but our own unchanged files.

    The folder is as it was, then absent for an instant, and then new. Returns False, with the
    folder as it was, if it holds more, or cannot be renamed as a mount or the working folder can't.
    """
    if Path.cwd().is_relative_to(target):
        return False
    ours = {name: digest for listed in ledger.values() for name, digest in listed.items()}
    present = []
    for name in _files_in(target):
        if name != LEDGER and not _has_digest(target / name, ours.get(name)):
            return False
        present.append(name)
    earlier = files.temporary_in(target.parent)
    try:
        for name in present:
            if name not in stale and not (draft / name).exists():
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                os.link(target / name, draft / name)
        shutil.copymode(target, draft)
        target.rename(earlier)
    except OSError:
        return False
    finally:  # even after Ctrl-C
        if earlier.exists():
            (earlier / draft.name).rename(target)
            shutil.rmtree(earlier)
    return True


def _files_in(folder: Path) -> Iterator[str]:
    """Yield the relative path of all but the folders and the drafts. A link counts as a file."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not files.TEMPORARY.fullmatch(name)]
        links = [name for name in folders if Path(parent, name).is_symlink()]
        for name in (*names, *links):
            yield Path(parent, name).relative_to(folder).as_posix()


def _move_in(draft: Path, target: Path, names: list[str], stale: list[str]) -> None:
    """Move finished files among the user's own, which no single rename can do.

    The earlier files go first, so that old and new never mix. The ledger comes next, so that the
    same command completes what a kill has cut short.
    """
    for name in (*reversed(names), *stale):
        with suppress(FileNotFoundError):
            (target / name).unlink()
    for name in (LEDGER, *names):
        files.publish(draft / name, target / name)

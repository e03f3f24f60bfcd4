"""Writes a signed result's folder, and sets aside the result that was there. None is deleted."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import SoftFileLock, Timeout

from vdrfreeze import digests, files, locks
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.manifest import FILE_NAME, SUBJECT_NAME, SUPERSEDED
from vdrfreeze.progress import Reporter
from vdrfreeze.store.home import Store

LOCK_WAIT_SECONDS = 120
GIT_ATTRIBUTES = (
    b"# Hashes cover these files, so git must not convert their line ends.\n"
    b"/manifest.dsse.json -text\n"
    b"/*-????????????????.jsonl -text\n"
    b"/*-????????????????.txt -text\n"
)


def write(folder: Path, subjects: Mapping[str, Path], sealed: bytes) -> None:
    """Write a result: the files first and the envelope last, so that it names nothing absent.

    Any other result in the folder must have been set aside.
    """
    _keep_line_ends(folder)
    for name, path in subjects.items():
        files.write(folder / name, path.read_bytes())
    files.write(folder / FILE_NAME, sealed)
    for name, path in _subjects(folder).items():
        if name not in subjects:
            path.unlink()


def set_aside(store: Store, folder: Path) -> Path:
    """Copy the result in a folder to where it is kept for good, and return that place.

    The place is named after the envelope's hash, so a copy that was cut short is completed.
    """
    sealed = (folder / FILE_NAME).read_bytes()
    aside = folder / SUPERSEDED / digests.of_bytes(sealed)[:12]
    write(aside, _subjects(folder), sealed)
    store.keep(aside)
    return aside


def withdraw(store: Store, folder: Path) -> Path:
    """Set a result aside with no other to take its place, and return where it is kept."""
    with locked(folder, store.reporter):
        aside = set_aside(store, folder)
        for path in (folder / FILE_NAME, *_subjects(folder).values()):
            path.unlink()
    return aside


@contextmanager
def locked(folder: Path, reporter: Reporter) -> Iterator[None]:
    """Keep other signers out of a result's folder, so that none overwrites a signature.

    A lock that a dead process of this host left is broken at once. Another host's is waited for.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".signing.lock"
    advice = f"If nobody is, delete {path} and run again."
    waiting = (
        f"waiting up to {LOCK_WAIT_SECONDS} seconds for the lock of someone who is signing "
        f"{folder}, perhaps on another host. {advice}"
    )
    try:
        with locks.held(SoftFileLock(path, timeout=LOCK_WAIT_SECONDS), reporter, waiting):
            yield
    except Timeout as error:
        raise Unavailable(f"someone else is signing {folder}", advice) from error


def _subjects(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in folder.iterdir() if SUBJECT_NAME.fullmatch(path.name)}


def _keep_line_ends(folder: Path) -> None:
    """Tell git to leave the result's bytes alone, after any rules that the folder has already."""
    path = folder / ".gitattributes"
    rules = path.read_bytes() if path.exists() else b""
    if GIT_ATTRIBUTES not in rules.replace(b"\r\n", b"\n"):
        files.write(path, rules + b"\n" + GIT_ATTRIBUTES if rules else GIT_ATTRIBUTES)

"""Opens a store: its blobs, its cache, its vectors and its notes of what must be kept."""

import os
import re
import secrets
import shutil
import tempfile
import weakref
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import msgspec
from filelock import BaseFileLock, FileLock

from vdrfreeze import canonical, digests, files, limits, paths, version
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin, Record
from vdrfreeze.progress import Reporter
from vdrfreeze.workspace.store import leases
from vdrfreeze.workspace.store.blobs import Blobs, OverlayBlobs
from vdrfreeze.workspace.store.cache import OverlayCache, StepCache
from vdrfreeze.workspace.store.vector_store import VectorStore

VERSION = b"1\n"
CACHE_NAME = "steps.sqlite"


class Brought(Record, frozen=True):
    """Says what came in the bundle from which a lockfile or a result was unpacked."""

    data: bool  # its pinned files
    vectors: bool


class Store:
    """Opens the store in the folder `root`, and creates it if need be.

    It holds a lease for as long as it lives, which keeps another process's `store gc` away.
    Raises BadInput if the folder's format is unknown.
    """

    def __init__(self, root: Path, reporter: Reporter) -> None:
        marker = root / "version"
        if not marker.exists():
            files.write(marker, VERSION)
        _require_known_format(root)
        self.root = root
        self.blobs: Blobs = Blobs(root, reporter)
        self.cache = StepCache(root / CACHE_NAME)
        self.vectors = VectorStore(self.blobs, self.cache)
        self.reporter = reporter
        leases.take(root, self)

    def scratch(self) -> "Store":
        """Return a store that has our blobs and an empty cache, and that vanishes after use."""
        return _Scratch(self)

    def resumable(self, subject: object) -> "Store":
        """Return a scratch store that outlives an interruption, until `discard` is called.

        No one else can have prepared it: its name follows from a secret that is kept outside the
        store, and only its owner may write in it. Failing that, it is a plain scratch store.
        """
        with suppress(OSError):
            folder = (
                self._lasting_root
                / "tmp"
                / canonical.digest([_own_secret(), version.VERSION, subject])
            )
            folder.parent.mkdir(exist_ok=True)
            folder.mkdir(0o700, exist_ok=True)
            if os.name != "posix" or folder.lstat().st_uid == os.getuid():
                return _Scratch(self, folder)
        return self.scratch()

    @property
    def _lasting_root(self) -> Path:
        return self.root

    def discard(self) -> None:
        """Remove this store, if it is a scratch store."""

    def add_file(self, name: str, path: Path) -> Pin:
        """Copy a table or another text file into the store, and return its pin under `name`."""
        data = limits.read_file(path, limits.TABLE_BYTES)
        return Pin(name, self.blobs.put([data]), len(data))

    def path_of(self, pin: Pin) -> Path:
        """Return where a pinned file lies, without checking that it is there."""
        return self.blobs.path(pin.sha256)

    def partial_path(self, name: str) -> Path:
        """Return the path for an unfinished download, which is the same in every run."""
        (self.root / "partial").mkdir(exist_ok=True)
        return self.root / "partial" / digests.of_bytes(name.encode())

    def lock_for(self, path: Path) -> BaseFileLock:
        """Return the lock under which a user's file is read and rewritten. It lies in the store."""
        return FileLock(self.partial_path(repr(path.resolve())).with_suffix(".lock"))

    def keep(self, path: Path, brought: Brought | None = None) -> None:
        """Note a lockfile or a result, whose blobs are needed for as long as it exists.

        Give `brought` if it was unpacked, so that what never came is not taken for lost.
        """
        name = _note_name(path)
        if brought:
            files.write(self.root / "brought" / name, msgspec.json.encode(brought))
        else:
            (self.root / "brought" / name).unlink(missing_ok=True)
        if not (self.root / "kept" / name).exists():
            files.write(self.root / "kept" / name, os.fsencode(path.resolve()))

    def brought(self, path: Path) -> Brought | None:
        """Return what `keep` was told came with a path, if anything."""
        note = self.root / "brought" / _note_name(path)
        try:
            return msgspec.json.decode(note.read_bytes(), type=Brought)
        except (FileNotFoundError, ValueError):
            return None

    def kept(self) -> dict[Path, Path]:
        """Return the paths that `keep` has noted, each with the file that holds its note."""
        return _kept_in(self.root)

    def note_sensitive(self, page_files: Collection[str]) -> None:
        """Note the digests of a sensitive task's files of pages. Nothing removes the note."""
        listed = "".join(f"{digest}\n" for digest in sorted(page_files)).encode()
        note = self.root / "sensitive" / digests.of_bytes(listed)
        if not note.exists():
            files.write(note, listed)

    def sensitive_files(self) -> set[str]:
        """Return all digests that `note_sensitive` has noted."""
        return _sensitive_in(self.root)

    def note_page(self, pixel_hash: str, blob: str) -> None:
        """Note the blob in which a bundle brought a rendered page."""
        files.write(_page_note(self.root, pixel_hash), blob.encode())

    def noted_page(self, pixel_hash: str) -> str | None:
        """Return the blob that `note_page` noted for a pixel hash, if any."""
        return _read_digest(_page_note(self.root, pixel_hash))

    def forget_absent(self) -> None:
        """Remove the notes of lockfiles, results and pages that no longer exist."""
        for path, note in self.kept().items():
            if not path.exists():
                (self.root / "brought" / note.name).unlink(missing_ok=True)
                note.unlink()
        for note in self.root.glob("pages/*"):
            blob = _read_digest(note)
            if blob is None or not self.blobs.path(blob).exists():
                note.unlink()

    def folder_of(self, pins: Sequence[Pin]) -> Path:
        """Return a folder that has each pinned file under its own name, linked if possible.

        Some libraries find one file beside another. Raises BadInput if a name leaves the folder.
        """
        folder = self.root / "views" / canonical.digest(list(pins))
        for pin in pins:
            name = PureWindowsPath(pin.path)  # which knows both kinds of slash, and drives
            if name.anchor or ".." in name.parts or not name.parts or "\0" in pin.path:
                raise BadInput(f"{pin.path} lies outside its package", "Use a relative path.")
            target = folder.joinpath(*name.parts)
            if not (target.exists() and target.samefile(self.path_of(pin))):
                temporary = files.temporary_in(target.parent)
                try:
                    temporary.hardlink_to(self.path_of(pin))
                except OSError:
                    shutil.copyfile(self.path_of(pin), temporary)
                temporary.replace(target)
        return folder


def open_for_reading(root: Path, reporter: Reporter) -> Store:
    """Return a temporary store through which the one in `root` is read, but never changed.

    It works even if `root` is read-only or does not exist, and creates no store there. What is
    added to it vanishes after use. Raises BadInput if the store's format is unknown.
    """
    if _is_reachable(root / "version"):
        _require_known_format(root)
    return _Overlay(root, reporter)


class _Scratch(Store):
    """Has the blobs of the store `beneath` it, and an empty cache."""

    def __init__(self, beneath: Store, lasting: Path | None = None) -> None:
        self.root = lasting or files.temporary_in(beneath.root / "tmp")
        self._in_use = FileLock(self.root / "in-use", timeout=0, thread_local=False)
        if lasting:
            self._in_use.acquire()
        else:
            weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        files.write(self.root / "version", VERSION)
        self.reporter = beneath.reporter
        self.blobs = Blobs(self.root, self.reporter, beneath.blobs)
        self.cache = StepCache(self.root / CACHE_NAME)
        self.vectors = VectorStore(self.blobs, self.cache)
        self._beneath = beneath

    def discard(self) -> None:
        shutil.rmtree(self.root, ignore_errors=True)
        self._in_use.release()

    def sensitive_files(self) -> set[str]:
        return super().sensitive_files() | self._beneath.sensitive_files()


class _Overlay(Store):
    """Reads a real store's blobs, cache and notes, and writes only to a temporary folder.

    That folder lies in the real store's `tmp/` only under a lease, since gc empties `tmp/`.
    """

    def __init__(self, real: Path, reporter: Reporter) -> None:
        folder = None
        if _is_reachable(real / "version"):
            with suppress(OSError):
                leases.take(real, self)
                (real / "tmp").mkdir(exist_ok=True)
                folder = tempfile.mkdtemp(dir=real / "tmp")
        self.root = Path(folder or tempfile.mkdtemp(prefix="vdrfreeze-"))
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)
        real_blobs = Blobs(real, reporter) if _is_reachable(real / "blobs") else None
        self.blobs = OverlayBlobs(self.root, reporter, real_blobs)
        self.cache = OverlayCache(self.root / CACHE_NAME, real / CACHE_NAME)
        self.vectors = VectorStore(self.blobs, self.cache)
        self.reporter = reporter
        self._real = real

    @property
    def _lasting_root(self) -> Path:
        return self._real

    def kept(self) -> dict[Path, Path]:
        with suppress(OSError):
            return _kept_in(self._real) | super().kept()
        return super().kept()

    def sensitive_files(self) -> set[str]:
        is_there = _is_reachable(self._real / "sensitive")
        return _sensitive_in(self.root) | (_sensitive_in(self._real) if is_there else set())

    def noted_page(self, pixel_hash: str) -> str | None:
        return super().noted_page(pixel_hash) or _read_digest(_page_note(self._real, pixel_hash))


def _own_secret() -> str:
    path = paths.secret_file()
    if not path.exists():
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        files.write(path, secrets.token_hex().encode())
    return path.read_text("ascii", "replace")


def _is_reachable(path: Path) -> bool:
    """Say whether a path exists and may be read. Unlike `Path.exists`, this never raises."""
    return os.access(path, os.R_OK)


def _require_known_format(root: Path) -> None:
    marker = root / "version"
    if limits.read_file(marker, limits.SETTINGS_BYTES) != VERSION:
        raise BadInput(
            f"the store {root} has a format that this vdrfreeze does not know",
            f"Upgrade vdrfreeze. If {marker} is damaged, delete it.",
        )


def _kept_in(root: Path) -> dict[Path, Path]:
    notes = sorted(root.glob("kept/[!.]*"))
    return {Path(os.fsdecode(note.read_bytes().replace(b"\0", b""))): note for note in notes}


def _sensitive_in(root: Path) -> set[str]:
    notes = root.glob("sensitive/[!.]*")
    return {digest for note in notes for digest in note.read_text("ascii", "replace").split()}


def _page_note(root: Path, pixel_hash: str) -> Path:
    return root / "pages" / digests.of_bytes(pixel_hash.encode())


def _note_name(path: Path) -> str:
    return digests.of_bytes(os.fsencode(path.resolve()))


def _read_digest(note: Path) -> str | None:
    """Return the digest that a note holds, or None if the note is absent or damaged."""
    try:
        text = note.read_text("ascii", "replace")
    except OSError:
        return None
    return text if re.fullmatch("[0-9a-f]{64}", text) else None

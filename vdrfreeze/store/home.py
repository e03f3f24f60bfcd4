"""Where the store and the user's keys lie, and the store as a whole."""

import os
import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from vdrfreeze import canonical, digests, files, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.progress import Reporter
from vdrfreeze.store import leases
from vdrfreeze.store.blobs import Blobs
from vdrfreeze.store.cache import StepCache
from vdrfreeze.store.vector_store import VectorStore

VERSION = b"1\n"


class Store:
    def __init__(self, root: Path, reporter: Reporter, beneath: "Store | None" = None) -> None:
        marker = root / "version"
        if not marker.exists():
            files.write(marker, VERSION)
        if files.read(marker, limits.SETTINGS_BYTES) != VERSION:
            raise BadInput(
                f"the store {root} has a format that this vdrfreeze does not know",
                f"Upgrade vdrfreeze. If {marker} is damaged, delete it.",
            )
        self.root = root
        self.blobs: Blobs = Blobs(root, reporter, beneath.blobs if beneath else None)
        self.cache = StepCache(root / "steps.sqlite")
        self.vectors = VectorStore(self.blobs, self.cache)
        self._reporter = reporter
        self._beneath = beneath
        if beneath:
            weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        else:
            leases.take(root, self)

    def scratch(self) -> "Store":
        """Return a store that has our blobs and an empty cache, and that vanishes after use."""
        return Store(files.temporary_in(self.root / "tmp"), self._reporter, self)

    def take(self, name: str, path: Path) -> Pin:
        """Copy in a table, or another text file, that the user named."""
        data = files.read(path, limits.TABLE_BYTES)
        return Pin(name, self.blobs.put([data]), len(data))

    def path_of(self, pin: Pin) -> Path:
        return self.blobs.path(pin.sha256)

    def partial(self, name: str) -> Path:
        """Return the place for an unfinished download, which is the same in every run."""
        (self.root / "partial").mkdir(exist_ok=True)
        return self.root / "partial" / digests.of_bytes(name.encode())

    def keep(self, path: Path) -> None:
        """Note a lockfile or a result, whose blobs are needed for as long as it exists."""
        name = os.fsencode(path.resolve())
        note = self.root / "kept" / digests.of_bytes(name)
        if not note.exists():
            files.write(note, name)

    def kept(self) -> dict[Path, Path]:
        """Return the noted paths, each with its note."""
        notes = sorted(self.root.glob("kept/[!.]*"))
        return {Path(os.fsdecode(note.read_bytes().replace(b"\0", b""))): note for note in notes}

    def forget_absent(self) -> None:
        for path, note in self.kept().items():
            if not path.exists():
                note.unlink()

    def folder_of(self, pins: Sequence[Pin]) -> Path:
        """Lay blobs out under their own names, for libraries that find one file beside another."""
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

"""Where the store and the user's keys lie, and the store as a whole."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import platformdirs

from vdrfreeze import canonical, digests, files, limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.progress import Reporter
from vdrfreeze.store.blobs import Blobs
from vdrfreeze.store.steps import Steps

VERSION = b"1\n"


def store_folder() -> Path:
    return Path(_home() or platformdirs.user_data_dir("vdrfreeze")) / "store"


def keys_folder() -> Path:
    return Path(_home() or platformdirs.user_config_dir("vdrfreeze")) / "keys"


def _home() -> Path | None:
    home = os.environ.get("VDRFREEZE_HOME")
    return Path(home).expanduser() if home else None


class Store:
    def __init__(self, root: Path, reporter: Reporter) -> None:
        marker = root / "version"
        if not marker.exists():
            files.write(marker, VERSION)
        if files.read(marker, limits.SETTINGS_BYTES) != VERSION:
            raise BadInput(
                f"the store {root} has a format that this vdrfreeze does not know",
                "Upgrade vdrfreeze, or set VDRFREEZE_HOME to another folder.",
            )
        self.root = root
        self.blobs = Blobs(root, reporter)
        self.steps = Steps(root / "steps.sqlite")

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

    def folder_of(self, pins: Sequence[Pin]) -> Path:
        """Lay blobs out under their own names, for libraries that find one file beside another."""
        folder = self.root / "views" / canonical.digest(list(pins))
        for pin in pins:
            name = PurePosixPath(pin.path)
            if name.is_absolute() or ".." in name.parts:
                raise BadInput(f"{pin.path} lies outside its package", "Use a relative path.")
            target = folder / name
            if not (target.exists() and target.samefile(self.path_of(pin))):
                temporary = files.temporary_in(target.parent)
                try:
                    temporary.hardlink_to(self.path_of(pin))
                except OSError:
                    shutil.copyfile(self.path_of(pin), temporary)
                temporary.replace(target)
        return folder

"""The folders in which vdrfreeze keeps things: the user's own, and those of the working folder."""

import os
from pathlib import Path

import platformdirs

LOCKFILES = Path("lockfiles")
PINNED_ENCODERS = LOCKFILES / "encoders"
RESULTS = Path("manifests")


def store_folder() -> Path:
    """Return the store's folder: in VDRFREEZE_HOME, or else in the user's data folder."""
    return Path(_home() or platformdirs.user_data_dir("vdrfreeze")) / "store"


def keys_folder() -> Path:
    """Return the folder of the user's own keys, whose public halves are trusted by default."""
    return Path(_home() or platformdirs.user_config_dir("vdrfreeze")) / "keys"


def secret_file() -> Path:
    """Return a file that is the user's alone. It is never in VDRFREEZE_HOME, which gets shared."""
    return platformdirs.user_state_path("vdrfreeze") / "private" / "secret"


def _home() -> Path | None:
    home = os.environ.get("VDRFREEZE_HOME")
    return Path(home).expanduser() if home else None

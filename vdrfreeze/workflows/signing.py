"""Whose key signs, and whose is trusted."""

import getpass
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import paths
from vdrfreeze.attest import keys
from vdrfreeze.progress import Reporter

KEY_VARIABLE = "VDRFREEZE_SIGNING_KEY"
PASSPHRASE_VARIABLE = "VDRFREEZE_PASSPHRASE"


class Signer(NamedTuple):
    key: keys.PrivateKey
    public_path: Path | None  # what `verify --key` needs; None for the user's own key

    @property
    def fingerprint(self) -> str:
        return keys.fingerprint(self.key.public_key())


def signer(path: Path | None, reporter: Reporter) -> Signer:
    """The key is the one named, or else the environment's, or else the user's own."""
    if path:
        return Signer(keys.load_private(path, passphrase), keys.public_path(path))
    if text := os.environ.get(KEY_VARIABLE):
        return Signer(
            keys.parse_private(os.fsencode(text), KEY_VARIABLE, passphrase), Path("SIGNER.pub")
        )
    own = paths.keys_folder() / "default.pem"
    if not keys.public_path(own).exists() or not own.exists():
        _make_own(own, reporter)
    return Signer(keys.load_private(own, passphrase), None)


def passphrase(prompt: str = "The key's passphrase: ") -> str:
    if PASSPHRASE_VARIABLE in os.environ or not sys.stdin.isatty():
        return os.environ.get(PASSPHRASE_VARIABLE, "")
    return getpass.getpass(prompt)


def trusted(given: Sequence[Path]) -> list[keys.PublicKey]:
    return [keys.load_public(path) for path in given or sorted(paths.keys_folder().glob("*.pub"))]


def _make_own(path: Path, reporter: Reporter) -> None:
    from filelock import FileLock

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_name(".lock")):  # several first runs must agree on one key
        if path.exists():
            keys.write_public(
                keys.public_path(path), keys.load_private(path, passphrase).public_key()
            )
            return
        keys.generate(path)
    reporter.note(
        f"made your signing key; others verify your results with {keys.public_path(path)}"
    )

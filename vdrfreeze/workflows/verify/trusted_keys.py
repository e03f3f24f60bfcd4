"""Finds the public keys whose signatures the user trusts."""

from collections.abc import Sequence
from pathlib import Path

from vdrfreeze import paths
from vdrfreeze.attest import key_files, keys


def trusted_keys(given: Sequence[Path] = ()) -> list[keys.PublicKey]:
    """Load the keys that the user named or, if there are none, the user's own."""
    return [
        key_files.load_public(path) for path in given or sorted(paths.keys_folder().glob("*.pub"))
    ]

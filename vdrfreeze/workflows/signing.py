"""The user's own key, which signs when no other is given and is trusted when none is named."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.attest import keys
from vdrfreeze.progress import Reporter
from vdrfreeze.store import home


class Signer(NamedTuple):
    key: keys.PrivateKey
    public_path: Path | None  # what `verify --key` needs; None for the user's own key

    @property
    def fingerprint(self) -> str:
        return keys.fingerprint(self.key.public_key())


def signer(path: Path | None, reporter: Reporter) -> Signer:
    if path:
        return Signer(keys.load_private(path), keys.public_path(path))
    own = home.keys_folder() / "default.pem"
    if not keys.public_path(own).exists() or not own.exists():
        _make_own(own, reporter)
    return Signer(keys.load_private(own), None)


def trusted(paths: Sequence[Path]) -> list[keys.PublicKey]:
    return [keys.load_public(path) for path in paths or sorted(home.keys_folder().glob("*.pub"))]


def _make_own(path: Path, reporter: Reporter) -> None:
    from filelock import FileLock

    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_name(".lock")):  # several first runs must agree on one key
        if path.exists():
            keys.write_public(path, keys.load_private(path))
            return
        keys.generate(path)
    reporter.note(
        f"made your signing key; others verify your results with {keys.public_path(path)}"
    )

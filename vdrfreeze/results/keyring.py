"""Private keys: making them, loading them, and choosing the one that signs."""

import getpass
import os
import sys
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat
from filelock import FileLock

from vdrfreeze import files, paths
from vdrfreeze.errors import BadInput
from vdrfreeze.private import KEY_VARIABLE, PASSPHRASE_VARIABLE
from vdrfreeze.progress import Reporter
from vdrfreeze.verifier import keys

PrivateKey = Ed25519PrivateKey | ec.EllipticCurvePrivateKey


class Signer(NamedTuple):
    """The key that signs a command's result."""

    key: PrivateKey
    public_path: Path | None  # what `verify --key` needs; None for the user's own key

    @property
    def fingerprint(self) -> str:
        """The key's id."""
        return keys.fingerprint(self.key.public_key())


def signer(path: Path | None, reporter: Reporter) -> Signer:
    """Load the key that was named, or else the environment's, or else the user's own.

    The user's own key is made on first use.
    """
    if path:
        return Signer(load_private(path), public_path(path))
    if KEY_VARIABLE in os.environ:
        text = os.environ[KEY_VARIABLE]
        if not text.strip():  # as when CI withholds a secret from a fork
            advice = "Set it to a private key's text, or unset it to sign with your own key."
            raise BadInput(f"{KEY_VARIABLE} is set, but empty", advice)
        return Signer(_parse_private(os.fsencode(text), KEY_VARIABLE), Path("SIGNER.pub"))
    own = paths.keys_folder() / "default.pem"
    if not public_path(own).exists() or not own.exists():
        _make_own(own, reporter)
    return Signer(load_private(own), None)


def passphrase(prompt: str = "The key's passphrase: ") -> str:
    """Read a passphrase from the environment, or else ask for it if there is a terminal."""
    if PASSPHRASE_VARIABLE in os.environ or not sys.stdin.isatty():
        return os.environ.get(PASSPHRASE_VARIABLE, "")
    return getpass.getpass(prompt)


def public_path(private_path: Path) -> Path:
    """Return where the public half of a private key lies."""
    return private_path.with_name(private_path.name + ".pub")


def generate(path: Path, kind: str = "ed25519", phrase: str | None = None) -> PrivateKey:
    """Write a new PKCS#8 private key to `path`, and its public key beside it."""
    require_new(path, public_path(path))
    key: PrivateKey = Ed25519PrivateKey.generate()
    if kind == "p256":
        key = ec.generate_private_key(ec.SECP256R1())
    encryption: serialization.KeySerializationEncryption = serialization.NoEncryption()
    if phrase:
        encryption = serialization.BestAvailableEncryption(phrase.encode())
    files.write(path, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, encryption), mode=0o600)
    write_public(public_path(path), key.public_key())
    return key


def require_new(*key_paths: Path) -> None:
    """Raise BadInput if any of these exists, since a key is never overwritten."""
    for taken in filter(Path.exists, key_paths):
        raise BadInput(f"{taken} exists, and a key is never overwritten", "Choose another path.")


def write_public(path: Path, key: keys.PublicKey) -> None:
    """Write a public key as PEM."""
    files.write(path, key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))


def load_private(path: Path) -> PrivateKey:
    """Read a PEM or OpenSSH private key, and ask for its passphrase if it has one."""
    return _parse_private(keys.read_key_file(path), path)


def _parse_private(data: bytes, name: object) -> PrivateKey:
    data = keys.normalise(data)
    is_ssh = b"OPENSSH PRIVATE KEY" in data
    load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
    try:
        key = load(data, None)
    except TypeError:  # it is encrypted
        try:
            key = load(data, passphrase().encode())
        except keys.UNREADABLE as error:
            advice = f"Type it in a terminal, or set {PASSPHRASE_VARIABLE}."
            raise BadInput(f"the passphrase of {name} is missing or wrong", advice) from error
    except keys.UNREADABLE as error:
        advice = keys.ADVICE
        if str(name).endswith(".pub"):
            advice = "Signing needs the private key: the file whose name lacks the .pub."
        raise BadInput(f"{name} is not a private key that can be read", advice) from error
    if not isinstance(key, PrivateKey) or not keys.is_supported(key.public_key()):
        raise BadInput(f"{name} is another kind of key", keys.ADVICE)
    return key


def _make_own(path: Path, reporter: Reporter) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_name(".lock")):  # several first runs must agree on one key
        if path.exists():
            write_public(public_path(path), load_private(path).public_key())
            return
        generate(path)
    reporter.note(f"made your signing key; others verify your results with {public_path(path)}")


def throwaway() -> Signer:
    """Return a signer for a result that is not kept."""
    return Signer(Ed25519PrivateKey.generate(), None)

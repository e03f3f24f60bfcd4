"""Ed25519 keys in PEM files."""

import base64
import hashlib
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput, Unavailable

PrivateKey = Ed25519PrivateKey
PublicKey = Ed25519PublicKey


def public_path(private_path: Path) -> Path:
    return private_path.with_name(private_path.name + ".pub")


def generate(path: Path) -> PrivateKey:
    """Write a new PKCS#8 private key to `path`, and its public key beside it."""
    for taken in filter(Path.exists, (path, public_path(path))):
        raise BadInput(f"{taken} exists, and a key is never overwritten", "Choose another path.")
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, serialization.NoEncryption())
    files.write(path, private, mode=0o600)
    write_public(path, key)
    return key


def write_public(private_path: Path, key: PrivateKey) -> None:
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    files.write(public_path(private_path), pem)


def load_private(path: Path) -> PrivateKey:
    advice = "Give an unencrypted Ed25519 private key in PEM, such as `vdrfreeze keygen` writes."
    try:
        key = serialization.load_pem_private_key(_read(path), password=None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise BadInput(f"{path} is not a private key that can be read", advice) from error
    if not isinstance(key, Ed25519PrivateKey):
        raise BadInput(f"{path} is not an Ed25519 key", advice)
    return key


def load_public(path: Path) -> PublicKey:
    advice = "Give the signer's Ed25519 public key in PEM: the file that ends in .pub."
    try:
        key = serialization.load_pem_public_key(_read(path))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise BadInput(f"{path} is not a public key", advice) from error
    if not isinstance(key, Ed25519PublicKey):
        raise BadInput(f"{path} is not an Ed25519 key", advice)
    return key


def fingerprint(key: PublicKey) -> str:
    """As `ssh-keygen -l` prints it: the one form of key id that all DSSE verifiers accept."""
    wire = base64.b64decode(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])
    return "SHA256:" + base64.b64encode(hashlib.sha256(wire).digest()).decode().rstrip("=")


def has_signed(key: PublicKey, message: bytes, signature: bytes) -> bool:
    try:
        key.verify(signature, message)
    except InvalidSignature:
        return False
    return True


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise Unavailable(f"there is no key file {path}", "Check the path, or run keygen.")
    return files.read(path, limits.SETTINGS_BYTES).removeprefix(b"\xef\xbb\xbf")

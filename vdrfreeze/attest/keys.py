"""Ed25519 and ECDSA P-256 keys, as PEM or in OpenSSH's formats."""

import base64
import hashlib
from collections.abc import Callable
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PrivateFormat, PublicFormat

from vdrfreeze import files, limits
from vdrfreeze.errors import BadInput, Unavailable

PrivateKey = Ed25519PrivateKey | ec.EllipticCurvePrivateKey
PublicKey = Ed25519PublicKey | ec.EllipticCurvePublicKey
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)
KINDS = "Use an Ed25519 or P-256 key, such as `vdrfreeze keygen` writes."


def public_path(private_path: Path) -> Path:
    return private_path.with_name(private_path.name + ".pub")


def generate(path: Path, kind: str = "ed25519", passphrase: str | None = None) -> PrivateKey:
    """Write a new PKCS#8 private key to `path`, and its public key beside it."""
    require_new(path, public_path(path))
    key = (
        ec.generate_private_key(ec.SECP256R1()) if kind == "p256" else Ed25519PrivateKey.generate()
    )
    locked = serialization.BestAvailableEncryption(passphrase.encode()) if passphrase else None
    pem = key.private_bytes(
        Encoding.PEM, PrivateFormat.PKCS8, locked or serialization.NoEncryption()
    )
    files.write(path, pem, mode=0o600)
    write_public(public_path(path), key.public_key())
    return key


def require_new(*paths: Path) -> None:
    for taken in filter(Path.exists, paths):
        raise BadInput(f"{taken} exists, and a key is never overwritten", "Choose another path.")


def write_public(path: Path, key: PublicKey) -> None:
    files.write(path, key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo))


def load_private(path: Path, passphrase: Callable[[], str] = str) -> PrivateKey:
    return parse_private(_read(path), path, passphrase)


def parse_private(data: bytes, name: object, passphrase: Callable[[], str]) -> PrivateKey:
    """`passphrase` is called only if the key needs one."""
    data = _tidy(data)
    is_ssh = b"OPENSSH PRIVATE KEY" in data
    load = serialization.load_ssh_private_key if is_ssh else serialization.load_pem_private_key
    try:
        key = load(data, None)
    except TypeError:
        try:
            key = load(data, passphrase().encode())
        except UNREADABLE as error:
            advice = "Type it in a terminal, or set VDRFREEZE_PASSPHRASE."
            raise BadInput(f"the passphrase of {name} is missing or wrong", advice) from error
    except UNREADABLE as error:
        raise BadInput(f"{name} is not a private key that can be read", KINDS) from error
    if not isinstance(key, PrivateKey) or not _is_known(key.public_key()):
        raise BadInput(f"{name} is another kind of key", KINDS)
    return key


def load_public(path: Path) -> PublicKey:
    return parse_public(_read(path), path)


def parse_public(data: bytes, name: object) -> PublicKey:
    data = _tidy(data)
    is_pem = b"-----BEGIN" in data
    try:
        key = (
            serialization.load_pem_public_key(data)
            if is_pem
            else serialization.load_ssh_public_key(data)
        )
    except UNREADABLE as error:
        advice = "Give the signer's public key: the file that ends in .pub."
        raise BadInput(f"{name} is not a public key", advice) from error
    if not isinstance(key, PublicKey) or not _is_known(key):
        raise BadInput(f"{name} is another kind of key", KINDS)
    return key


def fingerprint(key: PublicKey) -> str:
    """As `ssh-keygen -l` prints it: the one form of key id that all DSSE verifiers accept."""
    wire = base64.b64decode(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])
    return "SHA256:" + base64.b64encode(hashlib.sha256(wire).digest()).decode().rstrip("=")


def sign(key: PrivateKey, message: bytes) -> bytes:
    if isinstance(key, Ed25519PrivateKey):
        return key.sign(message)
    return key.sign(message, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))


def has_signed(key: PublicKey, message: bytes, signature: bytes) -> bool:
    try:
        if isinstance(key, Ed25519PublicKey):
            key.verify(signature, message)
        else:
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True


def _is_known(key: PublicKey) -> bool:
    return isinstance(key, Ed25519PublicKey) or isinstance(key.curve, ec.SECP256R1)


def _read(path: Path) -> bytes:
    if not path.is_file():
        raise Unavailable(f"there is no key file {path}", "Check the path, or run keygen.")
    return files.read(path, limits.SETTINGS_BYTES)


def _tidy(data: bytes) -> bytes:
    """Undo what Windows editors and CI variables do to a key."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", "replace").encode()
    return (
        data.removeprefix(b"\xef\xbb\xbf").replace(b"\\n", b"\n").replace(b"\r", b"").strip()
        + b"\n"
    )

"""Public keys: their files, their ids, their signatures, and which the user trusts."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from vdrfreeze import limits, paths
from vdrfreeze.errors import BadInput, Unavailable

PublicKey = Ed25519PublicKey | ec.EllipticCurvePublicKey
UNREADABLE = (ValueError, TypeError, UnsupportedAlgorithm)
ADVICE = "Use an Ed25519 or P-256 key, such as `vdrfreeze keygen` writes."


def fingerprint(key: PublicKey) -> str:
    """Return a key's id as `ssh-keygen -l` prints it, which all DSSE verifiers accept."""
    wire = base64.b64decode(key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).split()[1])
    return "SHA256:" + base64.b64encode(hashlib.sha256(wire).digest()).decode().rstrip("=")


def has_signed(key: PublicKey, message: bytes, signature: bytes) -> bool:
    """Say whether `signature` is this key's signature of `message`."""
    try:
        if isinstance(key, Ed25519PublicKey):
            key.verify(signature, message)
        else:
            key.verify(signature, message, ec.ECDSA(hashes.SHA256()))
    except InvalidSignature:
        return False
    return True


def load_public(path: Path) -> PublicKey:
    """Read a public key from a file."""
    return parse_public(read_key_file(path), path)


def parse_public(data: bytes, name: object) -> PublicKey:
    """Parse a public key. Errors call it `name`."""
    data = normalise(data)
    is_pem = b"-----BEGIN" in data
    load = serialization.load_pem_public_key if is_pem else serialization.load_ssh_public_key
    try:
        key = load(data)
    except UNREADABLE as error:
        advice = "Give the signer's public key: the file that ends in .pub."
        raise BadInput(f"{name} is not a public key", advice) from error
    if not isinstance(key, PublicKey) or not is_supported(key):
        raise BadInput(f"{name} is another kind of key", ADVICE)
    return key


def is_supported(key: PublicKey) -> bool:
    """Say whether a key is Ed25519, or on the one elliptic curve that we accept."""
    return isinstance(key, Ed25519PublicKey) or isinstance(key.curve, ec.SECP256R1)


def read_key_file(path: Path) -> bytes:
    """Return the bytes of a key file. Raises Unavailable if there is none."""
    if not path.is_file():
        raise Unavailable(f"there is no key file {path}", "Check the path, or run keygen.")
    return limits.read_file(path, limits.SETTINGS_BYTES)


def normalise(data: bytes) -> bytes:
    """Undo what Windows editors and CI variables do to a key's text."""
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", "replace").encode()
    data = data.removeprefix(b"\xef\xbb\xbf").replace(b"\\n", b"\n").replace(b"\r", b"")
    return data.strip() + b"\n"


def trusted_keys(given: Sequence[Path] = ()) -> list[PublicKey]:
    """Load the keys that the user named or, if there are none, the user's own."""
    return [load_public(path) for path in given or sorted(paths.keys_folder().glob("*.pub"))]

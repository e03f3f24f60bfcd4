"""DSSE 1.0 envelopes. Trust decisions here take bytes and do no I/O."""

import base64
from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from vdrfreeze.attest import keys
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.base import Record, pretty_json

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_SIGNATURES = 64


class Signature(Record, frozen=True):
    sig: str
    keyid: str | None = None  # a hint for people, never a reason to trust


class Envelope(Record, frozen=True, rename="camel"):
    payload_type: str
    payload: str
    signatures: list[Signature]


class Opened(NamedTuple):
    payload: bytes  # the very bytes that were verified
    signers: list[str]  # fingerprints of the distinct trusted keys that signed them


def seal(payload: bytes, key: keys.PrivateKey) -> bytes:
    return _sign(payload, [], key)


def countersign(data: bytes, key: keys.PrivateKey) -> bytes:
    """Add a signature, in place of any earlier one by the same key."""
    envelope = parse(data)
    return _sign(_payload(envelope), envelope.signatures, key)


def parse(data: bytes) -> Envelope:
    try:
        return msgspec.json.decode(data, type=Envelope)
    except (ValueError, RecursionError) as error:
        raise CheckFailed(f"the envelope is damaged: {error}") from error


def open_unchecked(data: bytes) -> Opened:
    return Opened(_payload(parse(data)), [])


def open_trusted(data: bytes, trusted: Sequence[keys.PublicKey]) -> Opened:
    """Return the payload only if a trusted key signed it. Other signatures are skipped."""
    envelope = parse(data)
    payload = _payload(envelope)
    message = _signed(payload)
    signatures = [_decode(entry.sig) for entry in envelope.signatures[:MAX_SIGNATURES]]
    by_fingerprint = {keys.fingerprint(key): key for key in trusted}
    signers = [
        fingerprint
        for fingerprint, key in by_fingerprint.items()
        if any(keys.has_signed(key, message, signature) for signature in filter(None, signatures))
    ]
    if signers:
        return Opened(payload, signers)
    claimed = [entry.keyid for entry in envelope.signatures if entry.keyid]
    if by_fingerprint.keys() & set(claimed):
        raise CheckFailed("the signature does not match: it or the manifest was changed")
    raise CheckFailed(
        "no trusted key signed this result",
        "Get the signer's public key from the signer, and pass it with --key.",
        [f"claimed signer {keyid}" for keyid in claimed]
        + [f"trusted        {fingerprint}" for fingerprint in by_fingerprint],
    )


def _payload(envelope: Envelope) -> bytes:
    payload = _decode(envelope.payload)
    if envelope.payload_type != PAYLOAD_TYPE or payload is None:
        raise CheckFailed("the envelope's payload is damaged, or is not an in-toto Statement")
    return payload


def _sign(payload: bytes, earlier: Sequence[Signature], key: keys.PrivateKey) -> bytes:
    keyid = keys.fingerprint(key.public_key())
    others = [entry for entry in earlier if entry.keyid != keyid]
    ours = Signature(_encode(keys.sign(key, _signed(payload))), keyid)
    return pretty_json(Envelope(PAYLOAD_TYPE, _encode(payload), [*others, ours]))


def _signed(payload: bytes) -> bytes:
    """DSSE's pre-authentication encoding."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _decode(text: str) -> bytes | None:
    """Accept either alphabet, padded or not, but no spelling with stray bits in its last digit."""
    digits = text.replace("-", "+").replace("_", "/").rstrip("=")
    try:
        data = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None
    return data if _encode(data).rstrip("=") == digits else None

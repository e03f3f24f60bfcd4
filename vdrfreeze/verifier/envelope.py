"""Opens DSSE 1.0 envelopes. The trust decisions here take bytes, and do no I/O."""

import base64
from collections.abc import Sequence

import msgspec

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.base import Record
from vdrfreeze.verifier import keys

PAYLOAD_TYPE = "application/vnd.in-toto+json"
MAX_SIGNATURES = 64


class Untrusted(CheckFailed):
    """No trusted key claims to have signed a result."""


class Signature(Record, frozen=True):
    """One signature, in base64."""

    sig: str
    keyid: str | None = None  # a hint for people, never a reason to trust


class Envelope(Record, frozen=True, rename="camel"):
    """A payload in base64, and its signatures."""

    payload_type: str
    payload: str
    signatures: list[Signature]

    def payload_bytes(self) -> bytes:
        """Return the bytes that the signatures cover, without checking any of them."""
        payload = _decode(self.payload)
        if self.payload_type != PAYLOAD_TYPE or payload is None:
            raise CheckFailed("the envelope's payload is damaged, or is not an in-toto Statement")
        return payload

    def signatures_by(self, key: keys.PublicKey) -> list[Signature]:
        """Return the signatures that this key made of the payload."""
        message = signed_message(self.payload_bytes())
        return [
            signature
            for signature in self.signatures[:MAX_SIGNATURES]
            if keys.has_signed(key, message, _decode(signature.sig) or b"")
        ]

    def trusted_signers(self, trusted: Sequence[keys.PublicKey]) -> list[str]:
        """Return the ids of the distinct trusted keys that signed, or raise CheckFailed."""
        by_id = {keys.fingerprint(key): key for key in trusted}
        if signers := [key_id for key_id, key in by_id.items() if self.signatures_by(key)]:
            return signers
        claimed = [signature.keyid for signature in self.signatures if signature.keyid]
        if by_id.keys() & set(claimed):
            raise CheckFailed("the signature does not match: it or the manifest was changed")
        raise Untrusted(
            "no trusted key signed this result",
            "Get the signer's public key from the signer, and pass it with --key.",
            [f"claimed signer {key_id}" for key_id in claimed]
            + [f"trusted        {key_id}" for key_id in by_id],
        )


def parse(data: bytes) -> Envelope:
    """Parse an envelope. Raises CheckFailed if it is not one."""
    try:
        return msgspec.json.decode(data, type=Envelope)
    except (ValueError, RecursionError) as error:
        raise CheckFailed(f"the envelope is damaged: {error}") from error


def signed_message(payload: bytes) -> bytes:
    """Return what a key really signs: DSSE's pre-authentication encoding of the payload."""
    return b"DSSEv1 %d %b %d %b" % (len(PAYLOAD_TYPE), PAYLOAD_TYPE.encode(), len(payload), payload)


def _decode(text: str) -> bytes | None:
    """Decode base64 in either alphabet, padded or not, but with no stray bits in its last digit."""
    digits = text.replace("-", "+").replace("_", "/").rstrip("=")
    try:
        data = base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        return None
    return data if base64.b64encode(data).decode().rstrip("=") == digits else None

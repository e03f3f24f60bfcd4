"""Signs DSSE envelopes."""

import base64
from collections.abc import Mapping, Sequence

import msgspec
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.results.keyring import PrivateKey
from vdrfreeze.verifier import envelope, keys
from vdrfreeze.verifier.envelope import Envelope, Signature
from vdrfreeze.verifier.statement import Statement, Subject, SubjectDigest


def seal(payload: bytes, key: PrivateKey, others: Sequence[Signature] = ()) -> bytes:
    """Return an envelope with this key's signature of the payload, after any `others`."""
    if len(others) >= envelope.MAX_SIGNATURES:
        problem = f"the result has {len(others)} signatures, and verify reads no more"
        raise BadInput(problem, "Sign a copy that has fewer.")
    message = envelope.signed_message(payload)
    if isinstance(key, Ed25519PrivateKey):
        signature = key.sign(message)
    else:
        signature = key.sign(message, ec.ECDSA(hashes.SHA256(), deterministic_signing=True))
    ours = Signature(base64.b64encode(signature).decode(), keys.fingerprint(key.public_key()))
    encoded = base64.b64encode(payload).decode()
    return pretty_json(Envelope(envelope.PAYLOAD_TYPE, encoded, [*others, ours]))


def countersign(sealed: Envelope, key: PrivateKey) -> bytes:
    """Return the envelope with this key's signature, in place of any earlier one by it."""
    return seal(sealed.payload_bytes(), key, signatures_of_others(sealed, key))


def signatures_of_others(sealed: Envelope, key: PrivateKey) -> list[Signature]:
    """Return the signatures that this key did not make, whatever key id they claim."""
    ours = sealed.signatures_by(key.public_key())
    return [signature for signature in sealed.signatures if signature not in ours]


def encode_statement(subjects: Mapping[str, str], predicate_type: str, predicate: object) -> bytes:
    """Return the payload to sign. `subjects` maps the names of files to their digests."""
    listed = [Subject(name, SubjectDigest(digest)) for name, digest in sorted(subjects.items())]
    statement = Statement("https://in-toto.io/Statement/v1", listed, predicate_type, predicate)
    return msgspec.json.encode(statement)

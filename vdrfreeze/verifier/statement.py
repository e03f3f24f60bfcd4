"""The in-toto Statement (v1) that binds a manifest to the files beside it."""

from typing import Any, Literal

import msgspec

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.base import Digest, Record


class SubjectDigest(Record, frozen=True):
    """A file's hash, under the name of its algorithm."""

    sha256: Digest


class Subject(Record, frozen=True):
    """A file that the signature covers."""

    name: str
    digest: SubjectDigest


class Statement(Record, frozen=True, rename={"type": "_type", "predicate_type": "predicateType"}):
    """The signed files, and the manifest (the predicate) that describes them."""

    type: Literal["https://in-toto.io/Statement/v1"]
    subject: list[Subject]
    predicate_type: str
    predicate: Any


def decode(payload: bytes) -> Statement:
    """Parse a payload. Raises CheckFailed if it is not a Statement."""
    try:
        return msgspec.json.decode(payload, type=Statement)
    except (ValueError, RecursionError) as error:
        raise CheckFailed(f"what was signed is not an in-toto Statement: {error}") from error

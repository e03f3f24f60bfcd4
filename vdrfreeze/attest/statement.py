"""The in-toto Statement (v1) that binds a manifest to the files beside it."""

from collections.abc import Mapping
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


def encode(subjects: Mapping[str, str], predicate_type: str, predicate: object) -> bytes:
    """Return the payload to sign. `subjects` maps the names of files to their digests."""
    listed = [Subject(name, SubjectDigest(digest)) for name, digest in sorted(subjects.items())]
    statement = Statement("https://in-toto.io/Statement/v1", listed, predicate_type, predicate)
    return msgspec.json.encode(statement)


def decode(payload: bytes) -> Statement:
    """Parse a payload. Raises CheckFailed if it is not a Statement."""
    try:
        return msgspec.json.decode(payload, type=Statement)
    except (ValueError, RecursionError) as error:
        raise CheckFailed(f"what was signed is not an in-toto Statement: {error}") from error

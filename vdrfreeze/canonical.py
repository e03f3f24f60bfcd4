"""Canonical JSON (RFC 8785): one spelling for each value, so that a value has one digest."""

import msgspec
import rfc8785

from vdrfreeze import digests


def encode(value: object) -> bytes:
    return rfc8785.dumps(msgspec.to_builtins(value))


def digest(value: object) -> str:
    return digests.of_bytes(encode(value))

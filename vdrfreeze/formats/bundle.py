"""A bundle's index: all that it carries, by hash. No name in it is ever used as a path."""

from typing import Literal

import msgspec

from vdrfreeze import digests
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.base import Count, Digest, Record, convert, require_version

INDEX_NAME = "bundle.json"
# Version 2 differs only in lacking the files that its lockfiles and results pin. A release that
# expects those refuses the number.
NO_DATA_VERSION: Literal[2] = 2


class BundleEntry(Record, frozen=True):
    """A lockfile, an encoder.toml or a result's envelope, with the name that its maker gave it."""

    name: str
    blob: Digest


class BundleIndex(Record, frozen=True, kw_only=True):
    """Lists a bundle's blobs, and says which of them have a role of their own."""

    format: Literal["vdrfreeze-bundle"] = "vdrfreeze-bundle"
    version: Literal[1, 2] = 1
    blobs: dict[Digest, Count]  # the size of each
    left_out: dict[Digest, Count] = {}  # those that an earlier bundle carried
    lockfiles: list[BundleEntry] = []
    encoders: list[BundleEntry] = []
    results: list[BundleEntry] = []  # envelopes, whose subjects are among the blobs
    shards: list[Digest] = []
    pages: dict[Digest, Digest] = {}  # pixel hash -> blob

    @property
    def has_data(self) -> bool:
        """Whether the pinned files are in this bundle or an earlier one."""
        return self.version != NO_DATA_VERSION


def bundle_id(encoded_index: bytes) -> str:
    """Return a bundle's id. It covers all of the content, which the index names by hash."""
    return f"sha256:{digests.of_bytes(encoded_index)}"


def decode(data: bytes, name: object) -> BundleIndex:
    """Parse the index of the bundle called `name`. Raises CheckFailed or BadInput."""
    try:
        document = msgspec.json.decode(data)
    except (ValueError, RecursionError) as error:
        raise CheckFailed(f"the index of {name} is damaged: {error}", "Copy it again.") from error
    require_version(document, NO_DATA_VERSION, name)
    return convert(document, BundleIndex, f"the index of {name}", "Pack it again.")

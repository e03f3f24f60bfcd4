"""Opens a signed folder: an envelope, and the files that its statement names."""

from collections.abc import Iterator, Sequence
from io import BytesIO
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from vdrfreeze import digests, limits
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import manifest
from vdrfreeze.formats.base import require_version
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.system import SYSTEM_KINDS
from vdrfreeze.verifier import envelope, keys, statement

CONVERTED = "has had its line ends converted to CRLF"
RESTORE_LINE_ENDS = (
    "Git does that on Windows. Commit a .gitattributes with the line `* -text` in the result's "
    "folder, and clone the repository again."
)

Parsed = TypeVar("Parsed")


class SignedResult(NamedTuple):
    """A result whose files have the hashes that its statement gives."""

    folder: Path
    statement: statement.Statement
    signers: list[str]  # the ids of the trusted keys that signed it
    files: dict[str, Path]  # by digest

    def manifest(self, schema: type[Parsed]) -> Parsed:
        """Return what was signed. Raises BadInput if it is from a later release."""
        require_version(self.statement.predicate, 1, self.folder / manifest.FILE_NAME)
        try:
            return msgspec.convert(self.statement.predicate, schema)
        except msgspec.ValidationError as error:
            raise CheckFailed(f"what was signed is not a valid manifest: {error}") from error

    def retrieval(self) -> Manifest:
        """Return the manifest of a retrieval result. Raises BadInput for any other kind."""
        if (kind := self.statement.predicate_type) != manifest.PREDICATE_TYPE:
            raise BadInput(f"{self.folder} holds a {kind}", "Give a result of eval or score --run.")
        match self.statement.predicate:
            case {"encoder": {"kind": str(system)}} if system not in SYSTEM_KINDS:
                problem = f"{self.folder} is a result of a kind of system that is unknown: {system}"
                raise BadInput(problem, "Upgrade vdrfreeze.")
        return self.manifest(Manifest)

    def parents(self) -> list["SignedResult"]:
        """Return the results from which a retrieval result is derived, as its signer signed."""
        manifests = self.statement.predicate.get("parents", [])
        return [self._replace(statement=replace(self.statement, predicate=m)) for m in manifests]

    def read(self, digest: str) -> bytes:
        """Return the signed file with this digest, hashing the very bytes that are returned."""
        if digest in self.files:
            data = limits.read_file(self.files[digest], limits.TABLE_BYTES)
            if digests.of_bytes(data) == digest:
                return data
        raise CheckFailed(f"no signed file has the digest {digest}")

    def lines(self, digest: str, schema: type[Parsed]) -> list[Parsed]:
        """Return the records in the signed JSON Lines file with this digest."""
        return list(self.each_line(digest, schema))

    def each_line(self, digest: str, schema: type[Parsed]) -> Iterator[Parsed]:
        """Yield those records one by one, since a large pool's would fill the memory."""
        try:
            decode = msgspec.json.Decoder(schema).decode_lines
            yield from (record for line in BytesIO(self.read(digest)) for record in decode(line))
        except (ValueError, RecursionError) as error:
            raise CheckFailed(f"the file with the digest {digest} is not valid: {error}") from error


def folder_of(given: Path) -> Path:
    """Return a result's folder, given the folder or its manifest."""
    return given.parent if given.name == manifest.FILE_NAME else given


def is_signed(given: Path) -> bool:
    """Say whether a path names a result's folder or its manifest."""
    return (folder_of(given) / manifest.FILE_NAME).is_file()


def read_envelope(given: Path) -> envelope.Envelope:
    """Parse a result's envelope, and check nothing."""
    path = folder_of(given) / manifest.FILE_NAME
    if not path.is_file():
        below = sorted(f"{one.parent} is a result" for one in given.glob(f"*/{path.name}"))
        raise Unavailable(f"there is no {path}", "Give a result's folder.", below)
    return envelope.parse(limits.read_file(path, limits.MANIFEST_BYTES))


def read(given: Path, trusted: Sequence[keys.PublicKey] | None = None) -> SignedResult:
    """Check that a trusted key signed a result, and then its files. None skips the signature."""
    folder = folder_of(given)
    sealed = read_envelope(folder)
    signers = [] if trusted is None else sealed.trusted_signers(trusted)
    signed = statement.decode(sealed.payload_bytes())
    if changed := list(_changed_files(folder, signed.subject)):
        advice = RESTORE_LINE_ENDS if any(line.endswith(CONVERTED) for line in changed) else ""
        raise CheckFailed(f"the files of {folder} are not those that were signed", advice, changed)
    paths = {subject.digest.sha256: folder / subject.name for subject in signed.subject}
    return SignedResult(folder, signed, signers, paths)


def _changed_files(folder: Path, subjects: Sequence[statement.Subject]) -> Iterator[str]:
    # Names are looked up in a listing, so that none can lead out of the folder.
    present = {path.name: path for path in folder.iterdir() if path.is_file()}
    for subject in subjects:
        if subject.name not in present:
            yield f"{subject.name} is missing"
        elif (found := digests.of_file(present[subject.name])) != subject.digest.sha256:
            data = limits.read_file(present[subject.name], limits.TABLE_BYTES)
            if digests.of_bytes(data.replace(b"\r\n", b"\n")) == subject.digest.sha256:
                yield f"{subject.name} {CONVERTED}"
            else:
                yield f"{subject.name} was changed: signed {subject.digest.sha256}, found {found}"

"""A signed folder: an envelope, and the files that its statement names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec

from vdrfreeze import digests, files, limits
from vdrfreeze.attest import envelope, keys, statement
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats import manifest, ranking
from vdrfreeze.formats.base import require_version
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.workflows.signing import Signer
from vdrfreeze.workflows.workspace import Workspace

MANIFESTS = Path("manifests")
SUBJECT_NAME = re.compile(r"[a-z][a-z-]{0,30}-[0-9a-f]{16}\.(jsonl|txt)")
Parsed = TypeVar("Parsed")


class Signed(NamedTuple):
    folder: Path
    statement: statement.Statement
    signers: list[str]  # the trusted ones

    def claims(self, schema: type[Parsed]) -> Parsed:
        require_version(self.statement.predicate, 1, self.folder / manifest.FILE_NAME)
        try:
            return msgspec.convert(self.statement.predicate, schema)
        except msgspec.ValidationError as error:
            raise CheckFailed(f"what was signed is not a valid manifest: {error}") from error

    def retrieval(self) -> Manifest:
        if (kind := self.statement.predicate_type) != manifest.PREDICATE_TYPE:
            raise BadInput(f"{self.folder} holds a {kind}", "Give a result of eval or score --run.")
        return self.claims(Manifest)

    def read(self, digest: str) -> bytes:
        """Return the signed file with this digest: the very bytes that were hashed."""
        for subject in self.statement.subject:
            if subject.digest.sha256 == digest:
                data = files.read(self.folder / subject.name, limits.TABLE_BYTES)
                if digests.of_bytes(data) == digest:
                    return data
        raise CheckFailed(f"no signed file has the digest {digest}")

    def lines(self, digest: str, schema: type[Parsed]) -> list[Parsed]:
        try:
            return ranking.decode(self.read(digest), schema)
        except (ValueError, RecursionError) as error:
            raise CheckFailed(f"the file with the digest {digest} is not valid: {error}") from error


def folder_of(given: Path) -> Path:
    return given.parent if given.name == manifest.FILE_NAME else given


def is_signed(given: Path) -> bool:
    return (folder_of(given) / manifest.FILE_NAME).is_file()


def read(given: Path, trusted: Sequence[keys.PublicKey] | None) -> Signed:
    """Check the signature and then the files. With `trusted` None, it checks the files alone."""
    folder = folder_of(given)
    if not is_signed(folder):
        raise Unavailable(f"there is no {folder / manifest.FILE_NAME}", "Give a result's folder.")
    data = files.read(folder / manifest.FILE_NAME, limits.MANIFEST_BYTES)
    payload, signers = (
        envelope.open_unchecked(data) if trusted is None else envelope.open_trusted(data, trusted)
    )
    signed = Signed(folder, statement.decode(payload), signers)
    if changed := list(_changed_files(signed)):
        raise CheckFailed(f"the files of {folder} are not those that were signed", evidence=changed)
    return signed


def require_folder(out: Path | None) -> None:
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file, and a result is a folder", "Give --out a folder.")


def default_folder(name: str, identity: str, signer: Signer) -> Path:
    """The same claims go to the same folder, unless that would lose another's signature."""
    stem = f"{files.safe_name(name.partition('/')[0])}-{identity.removeprefix('sha256:')[:12]}"
    folders = (MANIFESTS / (f"{stem}-{n}" if n > 1 else stem) for n in count(1))
    return next(folder for folder in folders if _claimed_signers(folder) <= {signer.fingerprint})


class Subjects:
    """Files go to the store as they are made, so that memory holds one at a time."""

    def __init__(self, workspace: Workspace) -> None:
        self._store = workspace.store
        self._digests: dict[str, str] = {}

    def add(self, kind: str, data: bytes, suffix: str = "jsonl") -> str:
        digest = self._store.blobs.put([data])
        self._digests[f"{kind}-{digest[:16]}.{suffix}"] = digest
        return digest

    def seal(self, folder: Path, predicate_type: str, claims: Any, signer: Signer) -> None:
        payload = statement.encode(self._digests, predicate_type, claims)
        paths = {name: self._store.blobs.path(digest) for name, digest in self._digests.items()}
        place(folder, paths, envelope.seal(payload, signer.key))
        self._store.keep(folder)


def place(folder: Path, subjects: Mapping[str, Path], sealed: bytes) -> None:
    """Write the files first and the manifest last, so that it never names what is absent."""
    for name, path in subjects.items():
        files.write(folder / name, path.read_bytes())
    files.write(folder / manifest.FILE_NAME, sealed)
    for file in folder.iterdir():  # those of the result that this one replaces
        if SUBJECT_NAME.fullmatch(file.name) and file.name not in subjects:
            file.unlink()


def _changed_files(signed: Signed) -> Iterator[str]:
    present = {p.name: p for p in signed.folder.iterdir() if p.is_file()}  # so no name leads out
    for subject in signed.statement.subject:
        if subject.name not in present:
            yield f"{subject.name} is missing"
        elif (found := digests.of_file(present[subject.name])) != subject.digest.sha256:
            yield f"{subject.name} was changed: signed {subject.digest.sha256}, found {found}"


def _claimed_signers(folder: Path) -> set[str | None]:
    try:
        sealed = envelope.parse(files.read(folder / manifest.FILE_NAME, limits.MANIFEST_BYTES))
    except (FileNotFoundError, CheckFailed):
        return set()
    return {signature.keyid for signature in sealed.signatures}

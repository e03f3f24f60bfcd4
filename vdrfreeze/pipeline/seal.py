"""Signs a manifest and writes its folder, without ever losing another person's signature."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from filelock import SoftFileLock, Timeout

from vdrfreeze import differences, files, limits, paths
from vdrfreeze.attest import signing, statement
from vdrfreeze.attest.keyring import Signer
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import kinds, signed_result
from vdrfreeze.verifier.kinds import AnyManifest, ResultKind
from vdrfreeze.verifier.signed_result import SignedResult

SUBJECT_NAME = re.compile(r"[a-z][a-z-]{0,30}-[0-9a-f]{16}\.(jsonl|txt)")
SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte of an argument that is not UTF-8
NAME_LENGTH = 200
LOCK_WAIT_SECONDS = 120


class ResultWriter:
    """Collects a result's files in the store as they are made, and then signs and writes them."""

    def __init__(
        self, store: Store, signer: Signer, out: Path | None, name: str | None = None
    ) -> None:
        require_folder(out)
        require_name(name)
        self._name = name
        self._store = store
        self._signer = signer
        self._out = out
        self._digests: dict[str, str] = {}  # by file name

    def add(self, kind: str, data: bytes, suffix: str = "jsonl") -> str:
        """Add a file, which is named after its `kind` and its digest. Returns the digest."""
        return self.add_pieces(kind, [data], suffix)

    def add_pieces(self, kind: str, pieces: Iterable[bytes], suffix: str = "jsonl") -> str:
        """Add a file as `add` does, without holding all of it in memory."""
        digest = self._store.blobs.put(pieces)
        self._digests[f"{kind}-{digest[:16]}.{suffix}"] = digest
        return digest

    def carry(self, parent: SignedResult) -> None:
        """Add all files of a result from which this one is derived."""
        for subject in parent.statement.subject:
            self._digests[subject.name] = self._store.blobs.put(
                [parent.read(subject.digest.sha256)]
            )

    def seal(self, kind: ResultKind, manifest: AnyManifest, task: str) -> Path:
        """Sign the manifest, and return its folder: `out`, or one named for the result or `task`.

        If someone else has signed the result that lies there, it stays in place when it is the
        same, and gains our signature. Otherwise it is moved aside.
        """
        folder = self._out or self._default_folder(task, manifest.result_id)
        payload = signing.encode_statement(self._digests, kind.predicate_type, manifest)
        sealed = signing.seal(payload, self._signer.key)
        limits.require_at_most("the manifest", len(sealed), limits.MANIFEST_BYTES, "bytes")
        blobs = {digest: self._store.blobs.path(digest) for digest in self._digests.values()}
        result = SignedResult(folder, statement.decode(payload), [], blobs)
        _require_verifiable(kind, result)

        with envelope_lock(folder):
            if not self._has_other_signers(folder) or not self._join(result):
                write_folder(folder, {n: blobs[d] for n, d in self._digests.items()}, sealed)
        self._store.keep(folder)
        return folder

    def _default_folder(self, task: str, result_id: str) -> Path:
        """Return the first folder for this result that nobody else has signed.

        A name may be used again for another result, which then gets a folder of its own.
        """
        if self._name:
            named = numbered(paths.RESULTS, files.safe_name(self._name))
            folders: Iterator[Path] = (one for one in named if _is_free_for(result_id, one))
        else:
            stem = f"{files.safe_name(task.partition('/')[0])}-{_short(result_id)}"
            folders = numbered(paths.RESULTS, stem)
        return next(folder for folder in folders if not self._has_other_signers(folder))

    def _has_other_signers(self, folder: Path) -> bool:
        if not signed_result.is_signed(folder):
            return False
        try:
            sealed = signed_result.read_envelope(folder)
            return bool(signing.signatures_of_others(sealed, self._signer.key))
        except VdrfreezeError:  # a damaged envelope may hold signatures too
            return True

    def _join(self, ours: SignedResult) -> bool:
        """Sign the result in our folder if it is the same, or else move it aside and say False."""
        folder = ours.folder
        note = self._store.reporter.note
        try:
            theirs = signed_result.read(folder)
            sealed = signed_result.read_envelope(folder)
            has_our_signature = bool(sealed.signatures_by(self._signer.key.public_key()))
            if _is_same(ours, theirs, by_id=has_our_signature):
                files.write(folder / FILE_NAME, signing.countersign(sealed, self._signer.key))
                note(f"{folder} already holds this result with other signatures, which are kept")
                return True
        except (CheckFailed, BadInput):
            pass
        resolved = folder.resolve()
        aside = next(p for p in numbered(resolved.parent, f"{resolved.name}.old") if not p.exists())
        subjects = {
            path.name: path for path in folder.iterdir() if SUBJECT_NAME.fullmatch(path.name)
        }
        write_folder(aside, subjects, (folder / FILE_NAME).read_bytes())
        self._store.keep(aside)
        note(f"someone else signed the result that was in {folder}, so it was moved to {aside}")
        return False


def require_folder(out: Path | None) -> None:
    """Raise BadInput if --out names a file."""
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file, and a result is a folder", "Give --out a folder.")


def require_name(name: str | None) -> None:
    """Raise BadInput if a result's name is blank, too long, or not text."""
    if name is None:
        return
    if not name.strip() or len(name) > NAME_LENGTH or SURROGATE.search(name):
        problem = f"a result's name must be UTF-8 text of 1 to {NAME_LENGTH} characters"
        raise BadInput(problem, "Give --name one such as bm25 or checkpoint-500.")


def numbered(parent: Path, stem: str) -> Iterator[Path]:
    """Yield STEM, STEM-2, STEM-3 and so on, within `parent`."""
    return (parent / (f"{stem}-{number}" if number > 1 else stem) for number in count(1))


def write_folder(folder: Path, subjects: Mapping[str, Path], sealed: bytes) -> None:
    """Write a result: the files first and the envelope last, so that it names nothing absent."""
    for name, path in subjects.items():
        files.write(folder / name, path.read_bytes())
    files.write(folder / FILE_NAME, sealed)
    for file in folder.iterdir():  # those of the result that this one replaces
        if SUBJECT_NAME.fullmatch(file.name) and file.name not in subjects:
            file.unlink()


@contextmanager
def envelope_lock(folder: Path) -> Iterator[None]:
    """Keep other signers out of a result's folder, so that none overwrites a signature."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".signing.lock"
    try:
        with SoftFileLock(path, timeout=LOCK_WAIT_SECONDS):
            yield
    except Timeout as error:
        advice = f"If nobody is, delete {path} and run again."
        raise Unavailable(f"someone else is signing {folder}", advice) from error


def _is_free_for(result_id: str, folder: Path) -> bool:
    """Say whether a folder is absent, has no more than an unfinished result, or has this one."""
    if not folder.is_dir():
        return not folder.exists()
    if not signed_result.is_signed(folder):
        names = (path.name for path in folder.iterdir() if not path.name.startswith("."))
        return all(map(SUBJECT_NAME.fullmatch, names))
    try:
        there = signed_result.read(folder)
        return kinds.of(there).manifest(there).result_id == result_id
    except VdrfreezeError:
        return False


def _require_verifiable(kind: ResultKind, result: SignedResult) -> None:
    try:
        kind.check_metrics(result)
    except CheckFailed as error:
        advice = "Nothing was signed. Check the arguments and the names of the tasks."
        raise BadInput(
            f"verify would refuse this result: {error.problem}", advice, error.evidence
        ) from error


def _is_same(ours: SignedResult, theirs: SignedResult, by_id: bool) -> bool:
    """Say whether two results have one id and, unless `by_id`, state the same things too.

    We sign a manifest that we did not write only if it differs from ours in nothing but the run's
    metadata and where its folders lay.
    """
    if by_id:
        return len({kinds.of(one).manifest(one).result_id for one in (ours, theirs)}) == 1
    return all(
        _is_in_run(path[1:]) or path[-2:] == ("source", "folder")
        for path, _, _ in differences.between(ours.statement, theirs.statement)
    )


def _is_in_run(path: tuple[object, ...]) -> bool:
    """Say whether a path in a manifest leads into its run's metadata, or a parent's."""
    return _is_in_run(path[2:]) if path[:1] == ("parents",) else path[:1] == ("run",)


def _short(result_id: str) -> str:
    return result_id.removeprefix("sha256:")[:12]

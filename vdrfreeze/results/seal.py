"""Signs a manifest and writes its folder, without ever losing a signed result."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import SoftFileLock, Timeout

from vdrfreeze import differences, digests, files, limits, locks, paths
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable, VdrfreezeError
from vdrfreeze.formats.manifest import FILE_NAME, SUBJECT_NAME, SUPERSEDED
from vdrfreeze.outputs import file
from vdrfreeze.progress import Reporter
from vdrfreeze.results import signing
from vdrfreeze.results.keyring import Signer
from vdrfreeze.verifier import kinds, signed_result, statement
from vdrfreeze.verifier.kinds import AnyManifest, ResultKind
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.workspace.store.home import Store

SURROGATE = re.compile("[\ud800-\udfff]")  # stands for a byte of an argument that is not UTF-8
NAME_LENGTH = 200
LOCK_WAIT_SECONDS = 120
GIT_ATTRIBUTES = (
    b"# Hashes cover these files, so git must not convert their line ends.\n"
    b"/manifest.dsse.json -text\n"
    b"/*-????????????????.jsonl -text\n"
    b"/*-????????????????.txt -text\n"
)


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

        A result that lies there already is set aside, unless it is this one. Then it is signed
        anew or, if others have signed it, it stays and gains our signature.
        """
        folder = self._out or self._default_folder(task, manifest.result_id)
        payload = signing.encode_statement(self._digests, kind.predicate_type, manifest)
        sealed = signing.seal(payload, self._signer.key)
        limits.require_at_most("the manifest", len(sealed), limits.MANIFEST_BYTES, "bytes")
        blobs = {digest: self._store.blobs.path(digest) for digest in self._digests.values()}
        result = SignedResult(folder, statement.decode(payload), [], blobs)
        _require_verifiable(kind, result)

        with locked(folder, self._store.reporter):
            if not signed_result.is_signed(folder) or self._make_room(result):
                subjects = {name: blobs[digest] for name, digest in self._digests.items()}
                write_folder(folder, subjects, sealed)
        self._store.keep(folder)
        return folder

    def _default_folder(self, task: str, result_id: str) -> Path:
        """Return the first folder for this result that nobody else has signed.

        A name may be used again for another result, which then gets a folder of its own.
        """
        if self._name:
            named = files.numbered(paths.RESULTS, files.safe_name(self._name))
            folders: Iterator[Path] = (one for one in named if _is_free_for(result_id, one))
        else:
            stem = f"{files.safe_name(task.partition('/')[0])}-{_short(result_id)}"
            folders = files.numbered(paths.RESULTS, stem)
        free = next(folder for folder in folders if not self._has_other_signers(folder))
        if self._name and free.name != (usual := files.safe_name(self._name)):
            taken = free.with_name(usual)
            self._store.reporter.warn(
                f"{taken} holds another result, so this one goes to {free}. To replace that, "
                f"add --out {taken}"
            )
        return free

    def _has_other_signers(self, folder: Path) -> bool:
        if not signed_result.is_signed(folder):
            return False
        try:
            sealed = signed_result.read_envelope(folder)
            return bool(signing.signatures_of_others(sealed, self._signer.key))
        except VdrfreezeError:  # a damaged envelope may hold signatures too
            return True

    def _make_room(self, ours: SignedResult) -> bool:
        """Deal with the result that lies in our folder, and say whether ours is to be written."""
        folder = ours.folder
        note = self._store.reporter.note
        with suppress(CheckFailed, BadInput):  # a damaged result is set aside too
            theirs = signed_result.read(folder)
            if not self._has_other_signers(folder):
                if _is_same(ours, theirs) and _name(ours) == _name(theirs):
                    return True
            else:
                sealed = signed_result.read_envelope(folder)
                has_our_signature = sealed.signatures_by(self._signer.key.public_key())
                if _id(ours) == _id(theirs) if has_our_signature else _is_same(ours, theirs):
                    files.write(folder / FILE_NAME, signing.countersign(sealed, self._signer.key))
                    kept = "with other signatures, which are kept, as is its name"
                    note(f"{folder} already holds this result {kept}")
                    return False
        aside = set_aside(self._store, folder)
        note(f"the result that was in {folder} is kept in {aside}")
        return True


def require_folder(out: Path | None) -> None:
    """Raise BadInput if --out names a file."""
    if out and out.exists() and not out.is_dir():
        raise BadInput(f"{out} is a file, and a result is a folder", "Give --out a folder.")
    if out:
        file.require_folder(out)


def require_name(name: str | None) -> None:
    """Raise BadInput if a result's name is blank, too long, or not text."""
    if name is None:
        return
    if not name.strip() or len(name) > NAME_LENGTH or SURROGATE.search(name):
        problem = f"a result's name must be UTF-8 text of 1 to {NAME_LENGTH} characters"
        raise BadInput(problem, "Give --name one such as bm25 or checkpoint-500.")


def _is_free_for(result_id: str, folder: Path) -> bool:
    """Say whether a folder is absent, has no more than an unfinished result, or has this one."""
    if not folder.is_dir():
        return not folder.exists()
    if not signed_result.is_signed(folder):
        names = (path.name for path in folder.iterdir() if not path.name.startswith("."))
        return all(map(SUBJECT_NAME.fullmatch, names))
    try:
        return _id(signed_result.read(folder)) == result_id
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


def _id(result: SignedResult) -> str:
    return kinds.of(result).manifest(result).result_id


def _name(result: SignedResult) -> str | None:
    run = kinds.of(result).manifest(result).run
    return run.name if run else None


def _is_same(ours: SignedResult, theirs: SignedResult) -> bool:
    """Say whether two results differ in nothing but the run's metadata and their folders' names."""
    return all(
        _is_in_run(path[1:]) or path[-2:] == ("source", "folder")
        for path, _, _ in differences.between(ours.statement, theirs.statement)
    )


def _is_in_run(path: tuple[object, ...]) -> bool:
    """Say whether a path in a manifest leads into its run's metadata, or a parent's."""
    return _is_in_run(path[2:]) if path[:1] == ("parents",) else path[:1] == ("run",)


def _short(result_id: str) -> str:
    return result_id.removeprefix("sha256:")[:12]


def write_folder(folder: Path, subjects: Mapping[str, Path], sealed: bytes) -> None:
    """Write a result: the files first and the envelope last, so that it names nothing absent.

    Any other result in the folder must have been set aside.
    """
    _keep_line_ends(folder)
    for name, path in subjects.items():
        files.write(folder / name, path.read_bytes())
    files.write(folder / FILE_NAME, sealed)
    for name, path in _subjects(folder).items():
        if name not in subjects:
            path.unlink()


def set_aside(store: Store, folder: Path) -> Path:
    """Copy the result in a folder to where it is kept for good, and return that place.

    The place is named after the envelope's hash, so a copy that was cut short is completed.
    """
    sealed = (folder / FILE_NAME).read_bytes()
    aside = folder / SUPERSEDED / digests.of_bytes(sealed)[:12]
    write_folder(aside, _subjects(folder), sealed)
    store.keep(aside)
    return aside


def withdraw(store: Store, folder: Path) -> Path:
    """Set a result aside with no other to take its place, and return where it is kept."""
    with locked(folder, store.reporter):
        aside = set_aside(store, folder)
        for path in (folder / FILE_NAME, *_subjects(folder).values()):
            path.unlink()
    return aside


@contextmanager
def locked(folder: Path, reporter: Reporter) -> Iterator[None]:
    """Keep other signers out of a result's folder, so that none overwrites a signature.

    A lock that a dead process of this host left is broken at once. Another host's is waited for.
    """
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / ".signing.lock"
    advice = f"If nobody is, delete {path} and run again."
    waiting = (
        f"waiting up to {LOCK_WAIT_SECONDS} seconds for the lock of someone who is signing "
        f"{folder}, perhaps on another host. {advice}"
    )
    try:
        with locks.held(SoftFileLock(path, timeout=LOCK_WAIT_SECONDS), reporter, waiting):
            yield
    except Timeout as error:
        raise Unavailable(f"someone else is signing {folder}", advice) from error


def _subjects(folder: Path) -> dict[str, Path]:
    return {path.name: path for path in folder.iterdir() if SUBJECT_NAME.fullmatch(path.name)}


def _keep_line_ends(folder: Path) -> None:
    """Tell git to leave the result's bytes alone, after any rules that the folder has already."""
    path = folder / ".gitattributes"
    rules = path.read_bytes() if path.exists() else b""
    if GIT_ATTRIBUTES not in rules.replace(b"\r\n", b"\n"):
        files.write(path, rules + b"\n" + GIT_ATTRIBUTES if rules else GIT_ATTRIBUTES)

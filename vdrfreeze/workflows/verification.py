"""`verify`: checks a result level by level, and lists everything that differs."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from vdrfreeze import digests, files, limits
from vdrfreeze.attest import envelope, keys, statement
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats import manifest
from vdrfreeze.formats.base import Record, require_version
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.workflows import recomputing

DEPTHS = {
    "signature": "a trusted key signed it, and no file was changed",
    "metrics": "every metric follows from the rankings and judgments",
}


class Level(Record, frozen=True):
    depth: str
    status: Literal["passed", "failed", "not checked"]
    problems: list[str] = []


class Verdict(Record, frozen=True):
    path: str
    ok: bool
    result_id: str | None  # known only from a manifest that a trusted key signed
    signers: list[str]
    levels: list[Level]

    def require_ok(self) -> None:
        problems = [f"{level.depth}: {line}" for level in self.levels for line in level.problems]
        if any(level.status == "failed" for level in self.levels):
            raise CheckFailed(f"{self.path} does not verify", evidence=problems)
        if not self.ok:
            raise Unavailable(f"{self.path} could not be checked", evidence=problems)


def verify(result: Path, trusted: Sequence[keys.PublicKey], depth: str) -> Verdict:
    folder = result.parent if result.name == manifest.FILE_NAME else result
    if not (folder / manifest.FILE_NAME).is_file():
        absent = Level("signature", "not checked", [f"there is no {folder / manifest.FILE_NAME}"])
        return Verdict(str(folder), False, None, [], [absent, Level("metrics", "not checked")])
    data = files.read(folder / manifest.FILE_NAME, limits.MANIFEST_BYTES)
    try:
        payload, signers = envelope.open_trusted(data, trusted)
        signed = statement.decode(payload, manifest.PREDICATE_TYPE)
        claims = _manifest(signed.predicate, folder)
    except CheckFailed as failure:
        return _verdict(folder, None, [], {"signature": failure.lines()})
    problems = {"signature": list(_changed_files(folder, signed.subject))}
    if depth == "metrics" and not problems["signature"]:
        paths = {subject.digest.sha256: folder / subject.name for subject in signed.subject}
        problems["metrics"] = list(recomputing.differences(claims, paths))
    return _verdict(folder, claims.result_id, signers, problems)


def _manifest(predicate: object, folder: Path) -> Manifest:
    require_version(predicate, 1, folder / manifest.FILE_NAME)
    try:
        return msgspec.convert(predicate, Manifest)
    except msgspec.ValidationError as error:
        raise CheckFailed(f"what was signed is not a valid manifest: {error}") from error


def _changed_files(folder: Path, subjects: Sequence[statement.Subject]) -> Iterator[str]:
    present = {path.name: path for path in folder.iterdir() if path.is_file()}  # no name leads out
    for subject in subjects:
        if subject.name not in present:
            yield f"{subject.name} is missing"
        elif (found := digests.of_file(present[subject.name])) != subject.digest.sha256:
            yield f"{subject.name} was changed: signed {subject.digest.sha256}, found {found}"


def _verdict(
    folder: Path, result_id: str | None, signers: list[str], problems: dict[str, list[str]]
) -> Verdict:
    levels = [
        Level(depth, "failed" if problems[depth] else "passed", problems[depth])
        if depth in problems
        else Level(depth, "not checked")
        for depth in DEPTHS
    ]
    return Verdict(str(folder), not any(problems.values()), result_id, signers, levels)

"""`leakage scan` and `leakage filter`, which both end in a signed audit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import leakage, ranking
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.leakage import Audit, AuditedTask, Filtered, Match, Rules, Status, Training
from vdrfreeze.workflows import results, signed, signing
from vdrfreeze.workflows.leaks import filtering, fingerprints, pairs, scan, sources
from vdrfreeze.workflows.workspace import Workspace


class Request(NamedTuple):
    benches: Sequence[str]
    train: str
    patterns: Sequence[str] = ()
    evidence_only: bool = False
    key: Path | None = None
    audit_folder: Path | None = None
    locked: bool = False
    copy: Path | None = None  # where a filter writes
    candidates: bool = False  # a filter removes these too


class Audited(NamedTuple):
    audit: Audit
    matches: list[Match]
    path: Path
    signer: signing.Signer
    pairs: list[pairs.Pair]
    pairs_path: Path | None


def audit(workspace: Workspace, request: Request) -> Audited:
    signed.require_folder(request.audit_folder)
    if request.copy:
        filtering.require_free(request.copy, Path(request.train))
    signer, rules = (
        signing.signer(request.key, workspace.reporter),
        Rules(evidence_only=request.evidence_only),
    )
    found = sources.find(workspace, request.train, request.patterns)
    if not any(found.data.parts.values()):
        raise BadInput(
            f"{request.train} has no rows", "Check that it is the right file, and whole."
        )
    tests = fingerprints.gather(workspace, request.benches, request.locked)
    scanned = scan.scan(workspace, tests, found.data, rules)

    subjects, matches = signed.Subjects(workspace), scanned.matches
    pinned = {pin.path: pin for pin in found.data.paths}
    pinned |= _pins({n: path for n, path in found.data.referred.items() if n not in pinned})
    filtered = None
    if request.copy:
        statuses: list[Status] = ["leak", "candidate"] if request.candidates else ["leak"]
        removed = leakage.rows_with(statuses, matches)
        written = filtering.write(workspace, found, removed, request.copy)
        listed = subjects.add("copy", ranking.encode(_pins(written).values()))
        filtered = Filtered(statuses, len(removed), scanned.rows - len(removed), listed)

    leaked = leakage.leaked_queries(matches)
    claims = Audit(
        rules=rules,
        against="benchmark" if tests.content else "blocklist",
        tasks=[
            AuditedTask(t.name, t.data, len(t.queries), len(t.pages), leaked[t.name])
            for t in tests.prints
        ],
        training=Training(
            subjects.add("training", ranking.encode(pinned[name] for name in sorted(pinned))),
            scanned.rows,
            scanned.queries,
            scanned.pages,
            scanned.blank,
            [
                *(f"{name} is of a kind that cannot be scanned" for name in found.unknown),
                *scanned.unread,
            ],
        ),
        counts=leakage.tallies(matches),
        match_list=subjects.add("matches", ranking.encode(matches)),
        filtered=filtered,
        source=found.source,
        run=results.circumstances(workspace),
    )
    claims = replace(claims, result_id=claims.identity)
    name = "filter" if filtered else "leakage"
    folder = request.audit_folder or signed.default_folder(name, claims.result_id, signer)
    subjects.seal(folder, leakage.PREDICATE_TYPE, claims, signer)
    shown = [] if filtered else pairs.collect(tests, found.data, matches)
    page = pairs.write(shown, len(matches), claims.result_id) if shown else None
    return Audited(claims, matches, folder, signer, shown, page)


def _pins(paths: Mapping[str, Path]) -> dict[str, Pin]:
    return {name: Pin.of(name, path) for name, path in sorted(paths.items())}

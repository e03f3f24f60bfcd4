"""`leakage scan` and `leakage filter`: compares a training set with tests, and signs an audit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import private, text
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import leakage
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.json_files import json_lines
from vdrfreeze.formats.leakage import Audit, AuditedTask, Filtered, Match, Rules, Status, Training
from vdrfreeze.leakage import filtering, fingerprints, pairs, scan, sources
from vdrfreeze.leakage.fingerprints import TestSet
from vdrfreeze.leakage.scan import ScanResult
from vdrfreeze.leakage.sources import TrainingSource
from vdrfreeze.leakage.training import TrainingSet
from vdrfreeze.progress import Reporter
from vdrfreeze.results import keyring, publish, seal
from vdrfreeze.results.seal import ResultWriter
from vdrfreeze.verifier import kinds
from vdrfreeze.workspace.workspace import Workspace

MAX_COLUMNS_NAMED = 12


class AuditOptions(NamedTuple):
    """What to compare, and where the results go. The fields mirror the flags."""

    benches: Sequence[Bench]
    train: str
    patterns: Sequence[str] = ()
    evidence_only: bool = False
    query_columns: Sequence[str] = ()
    pages_only: bool = False  # the training set is known to have no queries
    key: Path | None = None
    audit_folder: Path | None = None
    copy: Path | None = None  # where a filter writes; None: only scan
    candidates: bool = False  # a filter removes these too


class SignedAudit(NamedTuple):
    """An audit that was just signed, and the matches that a scan shows side by side."""

    audit: Audit
    matches: list[Match]
    path: Path
    signer: keyring.Signer
    pairs: list[pairs.LeakedPair]
    pairs_path: Path | None


def audit(ws: Workspace, options: AuditOptions) -> SignedAudit:
    """Scan a training set, write its filtered copy if one is asked for, and sign the audit."""
    seal.require_folder(options.audit_folder)
    if options.copy:
        filtering.require_destination(options.copy, Path(options.train))
    signer = keyring.signer(options.key, ws.reporter)
    writer = ResultWriter(ws.store, signer, options.audit_folder)
    rules = Rules(evidence_only=options.evidence_only)
    train = sources.find(ws, options.train, options.patterns, options.query_columns)
    if not any(train.data.parts.values()):
        advice = "Check that it is the right file, and whole."
        raise BadInput(f"{options.train} has no rows", advice)
    tests = fingerprints.load(ws, options.benches)
    scanned = scan.scan(ws, tests, train.data, rules)
    matches = scanned.matches
    unchecked = _without_queries(train.data, scanned, options, ws.reporter)
    if not train.unsupported and not scanned.unread:  # one that is not clean anyway keeps its id
        scanned.unread = unchecked
    training = _training_record(train, scanned, writer)

    filtered = None
    if options.copy:
        statuses: list[Status] = ["leak", "candidate"] if options.candidates else ["leak"]
        removed = leakage.rows_with(statuses, matches)
        written = filtering.write_copy(ws, train, removed, options.copy)
        copy_list = writer.add("copy", json_lines(_pins(written).values()))
        filtered = Filtered(statuses, len(removed), scanned.rows - len(removed), copy_list)

    manifest = Audit(
        rules=rules,
        against="benchmark" if tests.content else "blocklist",
        tasks=_audited_tasks(tests, matches),
        training=training,
        counts=leakage.tallies(matches),
        match_list=writer.add("matches", json_lines(matches)),
        filtered=filtered,
        source=train.source,
        run=publish.run_metadata(ws),
    )
    manifest = replace(manifest, result_id=manifest.identity)
    folder = writer.seal(kinds.LEAKAGE, manifest, "filter" if filtered else "leakage")
    showable = [match for match in matches if match.task not in tests.sensitive]
    if not filtered and len(showable) < len(matches):
        ws.reporter.note("the matches of sensitive tasks are counted, and are not shown")
    shown = [] if filtered else pairs.collect(tests, train.data, showable)
    pairs_path = pairs.write(shown, len(matches), manifest.result_id) if shown else None
    return SignedAudit(manifest, matches, folder, signer, shown, pairs_path)


def _without_queries(
    data: TrainingSet, scanned: ScanResult, options: AuditOptions, reporter: Reporter
) -> list[str]:
    """Return a line for each table if none had a query, since then no query was checked.

    Beside a table that has queries, one of pages alone is ordinary, and only gets a note. Raises
    BadInput if no table has a column that --query-column names.
    """
    if data.unseen_columns:
        problem = f"{options.train} has no column {', '.join(data.unseen_columns.values())}"
        raise BadInput(problem, "Check the name after --query-column.")
    if options.pages_only:
        return []
    # The audit's id covers this wording.
    lines = [
        f"{table} has no query column, only {', '.join(columns[:MAX_COLUMNS_NAMED])}"
        for table, columns in data.without_queries.items()
    ]
    if lines:
        advice = "--query-column names one, and --pages-only says that there is none"
        reporter.note(f"{text.visible(lines[0])}; {advice}")
    return [] if scanned.queries else lines


def _training_record(train: TrainingSource, scanned: ScanResult, writer: ResultWriter) -> Training:
    """Describe what was scanned, and pin its files, with the images that its rows name."""
    pins = {pin.path: pin for pin in train.data.paths}
    pins |= _pins({name: path for name, path in train.data.referred.items() if name not in pins})
    public = (replace(pins[name], path=private.scrub(name)) for name in sorted(pins))
    # The audit's id covers this wording.
    unsupported = [f"{name} is of a kind that cannot be scanned" for name in train.unsupported]
    return Training(
        files=writer.add("training", json_lines(public)),
        rows=scanned.rows,
        queries=scanned.queries,
        pages=scanned.pages,
        blank_pages=scanned.blank_pages,
        unread=list(map(private.scrub, unsupported + scanned.unread)),
    )


def _audited_tasks(tests: TestSet, matches: Sequence[Match]) -> list[AuditedTask]:
    leaked = leakage.leaked_queries(matches)
    return [
        AuditedTask(task.name, task.data, len(task.queries), len(task.pages), leaked[task.name])
        for task in tests.tasks
    ]


def _pins(paths: Mapping[str, Path]) -> dict[str, Pin]:
    return {name: Pin.of(name, path) for name, path in sorted(paths.items())}

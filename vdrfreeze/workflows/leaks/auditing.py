"""`leakage scan` and `leakage filter`: compares a training set with tests, and signs an audit."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.attest import keyring
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import leakage
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.json_files import json_lines
from vdrfreeze.formats.leakage import Audit, AuditedTask, Filtered, Match, Rules, Status, Training
from vdrfreeze.pipeline import publish, seal
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.seal import ResultWriter
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.verifier import kinds
from vdrfreeze.workflows.leaks import filtering, fingerprints, pairs, scan, sources
from vdrfreeze.workflows.leaks.fingerprints import TestSet
from vdrfreeze.workflows.leaks.scan import ScanResult
from vdrfreeze.workflows.leaks.sources import TrainingSource


class AuditOptions(NamedTuple):
    """What to compare, and where the results go. The fields mirror the flags."""

    benches: Sequence[str]
    train: str
    patterns: Sequence[str] = ()
    evidence_only: bool = False
    key: Path | None = None
    audit_folder: Path | None = None
    locked: bool = False
    copy: Path | None = None  # where a filter writes; None: only scan
    candidates: bool = False  # a filter removes these too


class SignedAudit(NamedTuple):
    """An audit that was just signed, and the matches that a scan shows side by side."""

    audit: Audit
    matches: list[Match]
    path: Path
    signer: keyring.Signer
    pairs: list[pairs.Pair]
    pairs_path: Path | None


def audit(fetcher: Fetcher, executor: Executor, options: AuditOptions) -> SignedAudit:
    """Scan a training set, write its filtered copy if one is asked for, and sign the audit."""
    seal.require_folder(options.audit_folder)
    if options.copy:
        filtering.require_destination(options.copy, Path(options.train))
    signer = keyring.signer(options.key, fetcher.reporter)
    writer = ResultWriter(fetcher.store, signer, options.audit_folder)
    rules = Rules(evidence_only=options.evidence_only)
    train = sources.find(fetcher, executor, options.train, options.patterns)
    if not any(train.data.parts.values()):
        advice = "Check that it is the right file, and whole."
        raise BadInput(f"{options.train} has no rows", advice)
    tests = fingerprints.load(fetcher, executor, options.benches, options.locked)
    scanned = scan.scan(fetcher.store, executor, tests, train.data, rules)
    matches = scanned.matches
    training = _training_record(train, scanned, writer)

    filtered = None
    if options.copy:
        statuses: list[Status] = ["leak", "candidate"] if options.candidates else ["leak"]
        removed = leakage.rows_with(statuses, matches)
        written = filtering.write_copy(executor, train, removed, options.copy)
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
        run=publish.run_metadata(executor),
    )
    manifest = replace(manifest, result_id=manifest.identity)
    folder = writer.seal(kinds.LEAKAGE, manifest, "filter" if filtered else "leakage")
    shown = [] if filtered else pairs.collect(tests, train.data, matches)
    pairs_path = pairs.write(shown, len(matches), manifest.result_id) if shown else None
    return SignedAudit(manifest, matches, folder, signer, shown, pairs_path)


def _training_record(train: TrainingSource, scanned: ScanResult, writer: ResultWriter) -> Training:
    """Describe what was scanned, and pin its files, with the images that its rows name."""
    pins = {pin.path: pin for pin in train.data.paths}
    pins |= _pins({name: path for name, path in train.data.referred.items() if name not in pins})
    # The audit's id covers this wording.
    unsupported = [f"{name} is of a kind that cannot be scanned" for name in train.unsupported]
    return Training(
        files=writer.add("training", json_lines(pins[name] for name in sorted(pins))),
        rows=scanned.rows,
        queries=scanned.queries,
        pages=scanned.pages,
        blank_pages=scanned.blank_pages,
        unread=unsupported + scanned.unread,
    )


def _audited_tasks(tests: TestSet, matches: Sequence[Match]) -> list[AuditedTask]:
    leaked = leakage.leaked_queries(matches)
    return [
        AuditedTask(task.name, task.data, len(task.queries), len(task.pages), leaked[task.name])
        for task in tests.tasks
    ]


def _pins(paths: Mapping[str, Path]) -> dict[str, Pin]:
    return {name: Pin.of(name, path) for name, path in sorted(paths.items())}

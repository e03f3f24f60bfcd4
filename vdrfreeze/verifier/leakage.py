"""Checks a leakage audit against its list of matches, and `+unleaked` tasks against audits."""

from collections.abc import Iterator, Sequence

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import leakage
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.leakage import Audit, Match
from vdrfreeze.formats.manifest import Manifest, TaskResult
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verifier.signed_result import SignedResult


def read(result: SignedResult) -> Audit:
    """Return the audit in a signed folder, once its counts and its id have been recomputed."""
    if (kind := result.statement.predicate_type) != leakage.PREDICATE_TYPE:
        raise BadInput(f"{result.folder} holds a {kind}", "Give the folder of a `leakage scan`.")
    audit = result.manifest(Audit)
    require_none("the audit does not follow from its own files", _mismatches(result, audit))
    return audit


def check(result: SignedResult) -> str:
    """Recompute an audit, and return what that showed."""
    leaks = read(result).counts["leak"]
    return f"the counts follow from the matches; training rows that leak: {leaks.train_rows:,}"


def carried_audits(result: SignedResult) -> list[Audit]:
    """Return the audits' manifests that a retrieval result carries, without signatures."""
    subjects = [s for s in result.statement.subject if s.name.startswith("leakage-")]
    return [audit for subject in subjects for audit in result.lines(subject.digest.sha256, Audit)]


def unleaked_mismatches(manifest: Manifest, audits: Sequence[Audit]) -> Iterator[str]:
    """Compare the queries that each `+unleaked` drops with its audit, if that is among `audits`."""
    by_id = {audit.identity: audit for audit in audits}
    for task in unleaked_tasks(manifest):
        if audit := by_id.get(str(task.change.get("audit"))):
            data = data_id(task.spec, task.files)
            leaked = next((one.leaked_queries for one in audit.tasks if one.data == data), None)
            if leaked is None or task.change.get("queries") != leaked:
                yield f"{task.name} drops other queries than its audit found to have leaked"


def without_audit(manifest: Manifest, audits: Sequence[Audit]) -> list[str]:
    """Return the names of the `+unleaked` tasks whose audit is not among `audits`."""
    ids = [audit.identity for audit in audits]
    return [task.name for task in unleaked_tasks(manifest) if task.change.get("audit") not in ids]


def unleaked_tasks(manifest: Manifest) -> list[TaskResult]:
    """Return the tasks that leave out the queries which an audit found in a training set."""
    return [task for task in manifest.tasks if task.variant == "unleaked"]


def _mismatches(result: SignedResult, audit: Audit) -> Iterator[str]:
    matches = result.lines(audit.match_list, Match)
    result.lines(audit.training.files, Pin)  # it must be there, and be a list of pins
    yield from compare("counts", audit.counts, leakage.tallies(matches))
    leaked = leakage.leaked_queries(matches)
    for task in audit.tasks:
        yield from compare(f"{task.name}: leaked queries", task.leaked_queries, leaked[task.name])
    if audit.filtered:
        result.lines(audit.filtered.files, Pin)
        removed = len(leakage.rows_with(audit.filtered.statuses, matches))
        yield from compare("rows removed", audit.filtered.removed, removed)
        yield from compare("rows kept", audit.filtered.kept, audit.training.rows - removed)
    yield from compare("result id", audit.result_id, audit.identity)

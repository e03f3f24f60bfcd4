"""The `metrics` depth for a leakage audit: every count follows from its list of matches."""

from collections.abc import Iterator

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import leakage
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.leakage import Audit, Match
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

"""Reading and checking a signed leakage audit."""

from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import leakage
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.leakage import Audit, Match
from vdrfreeze.workflows.recomputing import compare
from vdrfreeze.workflows.signed import Signed


def read(opened: Signed) -> Audit:
    """Return the audit, once all its figures have been worked out again from its matches."""
    if (kind := opened.statement.predicate_type) != leakage.PREDICATE_TYPE:
        raise BadInput(f"{opened.folder} holds a {kind}", "Give the folder of a `leakage scan`.")
    audit = opened.claims(Audit)
    matches = opened.lines(audit.match_list, Match)
    opened.lines(audit.training.files, Pin)
    problems = [*compare("counts", audit.counts, leakage.tallies(matches))]
    leaked = leakage.leaked_queries(matches)
    for task in audit.tasks:
        problems += compare(f"{task.name}: leaked queries", task.leaked_queries, leaked[task.name])
    if filtered := audit.filtered:
        opened.lines(filtered.files, Pin)
        removed = len(leakage.rows_with(filtered.statuses, matches))
        problems += compare("rows removed", filtered.removed, removed)
        problems += compare("rows kept", filtered.kept, audit.training.rows - removed)
    problems += compare("result id", audit.result_id, audit.identity)
    if problems:
        raise CheckFailed("the audit does not follow from its own files", evidence=problems)
    return audit


def check(opened: Signed) -> str:
    leaks = read(opened).counts["leak"]
    return f"the counts follow from the matches; training rows that leak: {leaks.train_rows:,}"

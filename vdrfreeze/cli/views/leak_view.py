"""Prints a leakage audit: its counts, a few of its matches, and its outcome."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import msgspec

from vdrfreeze.cli import terminal
from vdrfreeze.cli.command import Printout
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.leakage.auditing import SignedAudit
from vdrfreeze.leakage.pairs import LeakedPair
from vdrfreeze.progress import counted

MEANINGS = {
    "id": "shared ids and file names (a hint)",
    "query": "the same query",
    "query-near": "near-duplicate queries",
    "page": "identical files or pixels",
    "page-near": "verified near-duplicate pages",
    "page-review": "pages to review",
}
MAX_EXAMPLES_PER_KIND = 3
MAX_CHARACTERS = 70


def output(signed: SignedAudit, copy: Path | None = None) -> Printout:
    """Return what is printed of an audit that was just signed. `copy` is where a filter wrote."""
    paths = {"path": signed.path, "pairs": signed.pairs_path, "copy": copy}
    document = paths | msgspec.to_builtins(signed.audit) | {"matches": signed.matches}
    code = Unavailable.exit_code if signed.audit.training.unread else 0
    return Printout(document, partial(_show, signed, copy), code)


def _show(signed: SignedAudit, copy: Path | None) -> None:
    audit = signed.audit
    _show_counts(audit)
    if signed.pairs:
        _show_examples(signed.pairs)
    _show_outcome(audit)
    if signed.pairs_path:
        terminal.show_field("Pairs", str(signed.pairs_path))
    if copy:
        terminal.show_field("Copy", str(copy))
    terminal.show_signed(audit.result_id, signed.path, signed.signer.public_path)


def _show_counts(audit: Audit) -> None:
    rows = []
    for kind, meaning in MEANINGS.items():
        tally = audit.counts[kind]
        rows.append([kind, meaning, f"{tally.train_rows:,}", f"{tally.test_queries:,}"])
    terminal.show()
    terminal.show_table(["kind", "", ">training rows", ">test queries"], rows)


def _show_examples(pairs: Sequence[LeakedPair]) -> None:
    rows = []
    for kind in MEANINGS:
        same_kind = [pair for pair in pairs if pair.match.kind == kind]
        for match, train_text, test_text, _ in same_kind[:MAX_EXAMPLES_PER_KIND]:
            texts = [train_text[:MAX_CHARACTERS], test_text[:MAX_CHARACTERS]]
            rows.append([kind, str(match.train_row), *texts, "yes" if match.evidence else ""])
    terminal.show()
    terminal.show_table(["such as", ">row", "training", "test", "evidence"], rows)


def _show_outcome(audit: Audit) -> None:
    training = audit.training
    contents = f"{counted(training.queries, 'query')} and {counted(training.pages, 'page')}"
    terminal.show()
    terminal.show_field("Scanned", f"{counted(training.rows, 'row')}: {contents}")

    leaks = audit.counts["leak"]
    if leaks.matches:
        queries = counted(sum(task.queries for task in audit.tasks), "test query")
        found = f"{counted(leaks.train_rows, 'row')}, affecting {leaks.test_queries:,} of {queries}"
        terminal.show_field("Leaks", (found, "bold red"))
    elif training.unread:
        terminal.show_field("Leaks", ("none in what could be read", "yellow"))
    elif not training.queries:
        terminal.show_field("Leaks", ("none among the pages", "green"), "; no query was scanned")
    else:
        terminal.show_field("Leaks", ("none found", "green"))
    candidates = audit.counts["candidate"]
    if candidates.matches:
        advice = "`leakage filter --candidates` removes them too"
        terminal.show_field("Unsure", f"{counted(candidates.train_rows, 'row')}; {advice}")
    if training.unread:
        count = (f"{len(training.unread):,} not checked", "yellow")
        terminal.show_field("Unread", count, f", such as: {training.unread[0]}")
    if filtered := audit.filtered:
        terminal.show_field("Removed", f"{filtered.removed:,}, and kept {filtered.kept:,}")

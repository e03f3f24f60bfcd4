"""How a leakage audit is shown."""

from itertools import islice
from pathlib import Path

import msgspec

from vdrfreeze.cli import terminal
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.progress import counted
from vdrfreeze.workflows.leaks.auditing import Audited

MEANINGS = {
    "id": "shared ids and file names (a hint)",
    "query": "the same query",
    "query-near": "near-duplicate queries",
    "page": "identical files or pixels",
    "page-near": "verified near-duplicate pages",
    "page-review": "pages to review",
}
MAX_PER_KIND, MAX_CHARACTERS = 3, 70


def show(audited: Audited, as_json: bool, copy: Path | None = None) -> None:
    audit = audited.audit
    places = {"path": audited.path, "pairs": audited.pairs_path, "copy": copy}
    if as_json:
        named = {name: path and str(path) for name, path in places.items()}
        terminal.show_json(named | msgspec.to_builtins(audit) | {"matches": audited.matches})
        return
    terminal.show()
    tallies = [(name, words, audit.counts[name]) for name, words in MEANINGS.items()]
    terminal.show_table(
        ["kind", "", ">training rows", ">test queries"],
        ([name, words, f"{t.train_rows:,}", f"{t.test_queries:,}"] for name, words, t in tallies),
    )
    rows = [
        [kind, str(m.train_row), *(t[:MAX_CHARACTERS] for t in texts), "yes" * bool(m.evidence)]
        for kind in MEANINGS
        for m, texts, _ in islice((p for p in audited.pairs if p.match.kind == kind), MAX_PER_KIND)
    ]
    if rows:
        terminal.show()
        terminal.show_table(["such as", ">row", "training", "test", "evidence"], rows)
    terminal.show()
    _show_outcome(audit)
    for label, path in (("Pairs", audited.pairs_path), ("Copy", copy)):
        if path:
            terminal.show_field(label, str(path))
    terminal.show_signed(audit.result_id, audited.path, audited.signer.public_path)


def _show_outcome(audit: Audit) -> None:
    read, leaks, doubts = audit.training, audit.counts["leak"], audit.counts["candidate"]
    scanned = counted(read.rows, "row"), counted(read.queries, "query"), counted(read.pages, "page")
    terminal.show_field("Scanned", "{}: {} and {}".format(*scanned))
    queries = counted(sum(task.queries for task in audit.tasks), "test query")
    found = f"{counted(leaks.train_rows, 'row')}, affecting {leaks.test_queries:,} of {queries}"
    terminal.show_field("Leaks", (found, "bold red") if leaks.matches else ("none found", "green"))
    if doubts.matches:
        advice = "`leakage filter --candidates` removes them too"
        terminal.show_field("Unsure", f"{counted(doubts.train_rows, 'row')}; {advice}")
    if read.unread:
        count = (f"{len(read.unread):,} not checked", "yellow")
        terminal.show_field("Unread", count, f", such as: {read.unread[0]}")
    if audit.filtered:
        terminal.show_field(
            "Removed", f"{audit.filtered.removed:,}, and kept {audit.filtered.kept:,}"
        )

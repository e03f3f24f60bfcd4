"""Defines the `leakage` commands, which keep a test set out of training."""

from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.progress import counted

train = click.option(
    "--train", required=True, metavar="PATH|HUB_ID", help="A table, a folder, or ORG/NAME[@REV]."
)
patterns = click.option(
    "--files", "patterns", multiple=True, metavar="GLOB", help="Only these of its files."
)
query_columns = click.option(
    "--query-column", "query_columns", multiple=True, metavar="NAME", help="It holds queries too."
)
pages_only = click.option("--pages-only", is_flag=True, help="The set's tables have no queries.")
evidence_only = click.option(
    "--evidence-only", is_flag=True, help="A shared page that answers no query is no leak."
)


@click.group()
def leakage() -> None:
    """Find a benchmark in training data, and take it out."""


@leakage.command()
@options.benches
@train
@patterns
@query_columns
@pages_only
@evidence_only
@options.signing_key
@click.option("--out", "audit_folder", type=options.PATH, metavar="DIR", help="For the audit.")
@options.threads
@options.offline
@options.locked
@options.as_json
def scan(threads: int | None, offline: bool, as_json: bool, **flags: Any) -> int:
    """Find test data in a training set, and sign an audit.

    BENCH may be a blocklist. It exits 1 on a leak, and 3 if some of the set could not be read.
    """
    from vdrfreeze.cli.views import leak_view
    from vdrfreeze.workflows.leaks import auditing

    asked = auditing.AuditOptions(**flags)
    signed = auditing.audit(options.fetcher(offline), options.executor(threads), asked)
    leak_view.show(signed, as_json)
    if signed.audit.counts["leak"].matches:
        return CheckFailed.exit_code
    return Unavailable.exit_code if signed.audit.training.unread else 0


@leakage.command("filter")
@options.benches
@train
@patterns
@query_columns
@pages_only
@evidence_only
@click.option("--candidates", is_flag=True, help="Also remove matches that are not confirmed.")
@click.option("--out", "copy", type=options.PATH, required=True, help="For the copy.")
@click.option("--record", "audit_folder", type=options.PATH, metavar="DIR", help="For the record.")
@options.signing_key
@options.threads
@options.offline
@options.locked
@options.as_json
def filter_leaks(threads: int | None, offline: bool, as_json: bool, **flags: Any) -> int:
    """Copy a training set without its leaked rows.

    It signs a record of the copy, and leaves the original untouched. BENCH may be a blocklist.
    It exits 3 if some of the set could not be read, and so may still leak.
    """
    from vdrfreeze.cli.views import leak_view
    from vdrfreeze.workflows.leaks import auditing

    asked = auditing.AuditOptions(**flags)
    signed = auditing.audit(options.fetcher(offline), options.executor(threads), asked)
    leak_view.show(signed, as_json, asked.copy)
    return Unavailable.exit_code if signed.audit.training.unread else 0


@leakage.command()
@options.benches
@click.option("--out", type=options.PATH, metavar="FILE", required=True)
@options.force
@options.threads
@options.offline
@options.locked
@options.as_json
def blocklist(
    benches: tuple[str, ...],
    out: Path,
    force: bool,
    threads: int | None,
    offline: bool,
    locked: bool,
    as_json: bool,
) -> None:
    """Write a benchmark's fingerprints, without its content."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.leakage.blocklist import require_free, write
    from vdrfreeze.workflows.leaks import fingerprints

    require_free(out, force)
    tests = fingerprints.load(options.fetcher(offline), options.executor(threads), benches, locked)
    write(out, tests.tasks)
    queries = sum(len(task.queries) for task in tests.tasks)
    pages = sum(len(task.pages) for task in tests.tasks)
    if as_json:
        terminal.show_json({"path": str(out), "queries": queries, "pages": pages})
    else:
        terminal.show(f"Wrote {out}: {counted(queries, 'query')} and {counted(pages, 'page')}")

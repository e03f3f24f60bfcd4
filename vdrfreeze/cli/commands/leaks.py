"""Defines the `leakage` commands, which keep a test set out of training."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.errors import CheckFailed
from vdrfreeze.progress import counted

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace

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
@command(
    *options.BENCHES,
    train,
    patterns,
    query_columns,
    pages_only,
    evidence_only,
    options.signing_key,
    click.option("--out", "audit_folder", type=options.PATH, metavar="DIR", help="For the audit."),
    options.threads,
    *options.FETCHING,
)
def scan(ws: "Workspace", **flags: Any) -> Printout:
    """Find test data in a training set, and sign an audit.

    BENCH may be a blocklist. It exits 1 on a leak, and 3 if some of the set could not be read.
    """
    from vdrfreeze.cli.views import leak_view
    from vdrfreeze.leakage import auditing

    signed = auditing.audit(ws, auditing.AuditOptions(**flags))
    output = leak_view.output(signed)
    has_leaks = signed.audit.counts["leak"].matches
    return output._replace(exit_code=CheckFailed.exit_code) if has_leaks else output


@leakage.command("filter")
@command(
    *options.BENCHES,
    train,
    patterns,
    query_columns,
    pages_only,
    evidence_only,
    click.option("--candidates", is_flag=True, help="Also remove matches that are not confirmed."),
    click.option("--out", "copy", type=options.PATH, required=True, help="For the copy."),
    click.option(
        "--record", "audit_folder", type=options.PATH, metavar="DIR", help="For the record."
    ),
    options.signing_key,
    options.threads,
    *options.FETCHING,
)
def filter_leaks(ws: "Workspace", **flags: Any) -> Printout:
    """Copy a training set without its leaked rows.

    It signs a record of the copy, and leaves the original untouched. BENCH may be a blocklist.
    It exits 3 if some of the set could not be read, and so may still leak.
    """
    from vdrfreeze.cli.views import leak_view
    from vdrfreeze.leakage import auditing

    return leak_view.output(auditing.audit(ws, auditing.AuditOptions(**flags)), flags["copy"])


@leakage.command()
@command(
    *options.BENCHES,
    click.option("--out", type=options.PATH, metavar="FILE", required=True),
    options.force,
    options.threads,
    *options.FETCHING,
)
def blocklist(ws: "Workspace", out: Path, force: bool, **flags: Any) -> Printout:
    """Write a benchmark's fingerprints, without its content."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.leakage import fingerprints
    from vdrfreeze.leakage.blocklist import require_free, write

    require_free(out, force)
    tests = fingerprints.load(ws, **flags)
    write(out, tests.tasks)
    queries = sum(len(task.queries) for task in tests.tasks)
    pages = sum(len(task.pages) for task in tests.tasks)
    line = f"Wrote {out}: {counted(queries, 'query')} and {counted(pages, 'page')}"
    return Printout(
        {"path": str(out), "queries": queries, "pages": pages}, partial(terminal.show, line)
    )

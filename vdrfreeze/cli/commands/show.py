"""The command that ranks many results: `show`."""

import sys
from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import CheckFailed


@click.command()
@click.argument("results", metavar="[RESULT|DIR]...", nargs=-1, type=options.PATH)
@options.trusted_keys
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["table", "csv", "markdown", "latex"]),
    default="table",
    help="Default: table.",
)
@options.metric
@options.baseline
@options.budget
@options.margin
@options.as_json
def show(
    results: tuple[Path, ...],
    format_name: str,
    as_json: bool,
    **flags: Any,
) -> int:
    """Rank the systems of many results, and say which to choose.

    DIR is a folder of results. Default: manifests.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.cli.views import leaderboard_view
    from vdrfreeze.report.leaderboard import tables
    from vdrfreeze.workflows import show as workflow

    reporter = progress.TerminalReporter()
    shown = workflow.show(results, workflow.ShowOptions(**flags), reporter)
    writers = {"csv": tables.as_csv, "markdown": tables.as_markdown, "latex": tables.as_latex}
    if as_json:
        terminal.show_json(shown.as_json())
    elif format_name == "table":
        leaderboard_view.show(shown.standings)
    else:
        sys.stdout.write(writers[format_name](shown.standings))

    for error in shown.left_out:
        reporter.warn(f"left out: {error.problem}")
    codes = [error.exit_code for error in shown.left_out]
    rows = (row for board, _ in shown.standings for row in board.rows)
    if flags["keys"] and (strangers := {row.path for row in rows if not row.trusted}):
        reporter.warn(f"none of the keys given signed {', '.join(sorted(strangers))}")
        codes.append(CheckFailed.exit_code)
    return min(codes, default=0)

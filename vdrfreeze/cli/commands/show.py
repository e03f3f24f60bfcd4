"""The command that ranks many results: `show`."""

import sys
from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.errors import CheckFailed


@click.command()
@command(
    click.argument("results", metavar="[RESULT|DIR]...", nargs=-1, type=options.PATH),
    options.trusted_keys,
    click.option(
        "--format",
        "format_name",
        type=click.Choice(["table", "csv", "markdown", "latex"]),
        default="table",
        help="Default: table.",
    ),
    options.metric,
    options.baseline,
    options.budget,
    options.margin,
    click.option(
        "--published",
        type=options.PATH,
        metavar="DIR",
        help="Add the scores in a clone of MTEB's results, or in its cache.",
    ),
)
def show(results: tuple[Path, ...], format_name: str, **flags: Any) -> Printout:
    """Rank the systems of many results, and say which to choose.

    DIR is a folder of results. Default: manifests.
    """
    from vdrfreeze.cli import progress
    from vdrfreeze.cli.views import leaderboard_view
    from vdrfreeze.report.leaderboard import tables
    from vdrfreeze.report.published import layout
    from vdrfreeze.workflows import show as workflow

    reporter = progress.TerminalReporter()
    shown = workflow.show(results, workflow.ShowOptions(**flags), reporter)
    for error in shown.left_out:
        reporter.warn(f"left out: {error.problem}")
    codes = [error.exit_code for error in shown.left_out]
    rows = (row for board, _ in shown.standings for row in board.rows)
    if flags["keys"] and (strangers := {row.path for row in rows if not row.trusted}):
        reporter.warn(f"none of the keys given signed {', '.join(sorted(strangers))}")
        codes.append(CheckFailed.exit_code)

    def view() -> None:
        published = layout.sections(shown.published)
        if format_name == "table":
            leaderboard_view.show(shown.standings, with_costs=True)
            leaderboard_view.show_sections(published, follows_a_table=bool(shown.standings))
        elif format_name == "csv":
            sys.stdout.write(tables.as_csv(shown.standings, shown.published_rows()))
        else:
            writer = tables.as_markdown if format_name == "markdown" else tables.as_latex
            sys.stdout.write(writer(shown.standings, published))

    return Printout(shown.as_json(), view, min(codes, default=0))

"""The command that ranks many results: `show`."""

import sys
from pathlib import Path
from typing import Any

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput, CheckFailed


def _parse_budget(_context: click.Context, _option: object, text: str | None) -> int | None:
    return None if text is None else options.parse_size(text.removesuffix("/page"), "1 B", "20kB")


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
@click.option("--metric", metavar="METRIC", help="Default: the benchmark's own, or ndcg@10.")
@click.option("--baseline", metavar="NAME", help="Take differences from this, not from the best.")
@click.option(
    "--budget",
    metavar="SIZE",
    callback=_parse_budget,
    help="Choose the best index of at most this size a page, such as 20kB.",
)
@click.option(
    "--margin",
    type=float,
    metavar="LOSS",
    help="What a smaller index may lose and still be chosen. Default: 0.02.",
)
@options.as_json
def show(
    results: tuple[Path, ...],
    format_name: str,
    metric: str | None,
    margin: float | None,
    as_json: bool,
    **flags: Any,
) -> int:
    """Rank the systems of many results, and say which to choose.

    DIR is a folder of results. Default: manifests.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.cli.views import leaderboard_view
    from vdrfreeze.metrics import derived
    from vdrfreeze.report.leaderboard import tables
    from vdrfreeze.workflows import show as workflow

    if metric is not None:
        flags["metric"] = derived.metric_named(metric)
    if margin is not None:
        if not 0 < margin < 1:
            raise BadInput(
                f"--margin cannot be {margin:g}", "Give one between 0 and 1, as in 0.01."
            )
        flags["margin"] = margin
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

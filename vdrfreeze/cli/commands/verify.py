"""The commands that check results: `verify`, and `report`, which exits as `verify` would."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.choices import DEPTHS
from vdrfreeze.cli import options, permissions
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.progress import Reporter
from vdrfreeze.verify_options import DEFAULT_SAMPLE, VerifyOptions

if TYPE_CHECKING:
    from vdrfreeze.formats.verdict import Verdict


def _sample_size(
    context: click.Context, option: click.Parameter, text: str | None
) -> int | str | None:
    if text in (None, "all"):
        return text
    number: int = click.IntRange(1)(text, option, context)
    return number


sample = click.option(
    "--sample",
    callback=_sample_size,
    metavar="N|all",
    help="The pages of each task to draw and encode again, beside the queries and the relevant "
    f"pages. Default: {DEFAULT_SAMPLE}, or what a policy asks.",
)
seed = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Of the sample. Default: a random one."
)


@click.command()
@options.results
@options.trusted_keys
@click.option(
    "--depth",
    type=click.Choice(DEPTHS),
    default="metrics",
    help="Run every level up to this one. Default: metrics.",
)
@click.option("--policy", type=options.PATH, metavar="FILE", help="Also apply this release policy.")
@options.copies
@click.option(
    "--task",
    "tasks",
    multiple=True,
    metavar="NAME",
    help="Run the deeper levels only for this task. Repeat for several.",
)
@sample
@seed
@click.option("--summary", type=options.PATH, metavar="FILE", help="Also append Markdown to it.")
@click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML.")
@options.force
@options.device
@options.kernel
@options.threads
@permissions.flags
@click.option("--offline", is_flag=True, expose_value=False, hidden=True)  # it always is
@options.as_json
def verify(
    results: tuple[Path, ...],
    summary: Path | None,
    junit: Path | None,
    force: bool,
    as_json: bool,
    **chosen: Any,
) -> int:
    """Check a result's signature, and work it out again.

    RESULT is a result's folder, or a bundle. It never opens a connection, and never trusts a key
    inside a result.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.cli.views import verdict_view
    from vdrfreeze.workflows.verify.ci_files import CiFiles
    from vdrfreeze.workflows.verify.verification import Verification, unopened

    ci_files = CiFiles(summary, junit, force)
    reporter = progress.TerminalReporter()
    verification = Verification(VerifyOptions(**chosen, **permissions.given()), reporter)
    verdicts: list[Verdict] = []
    refused = {}
    for path in results:
        try:
            verdicts += verification.verify_all(path)
        except BadInput as error:  # one result from a later release must not hide another's failure
            if len(results) == 1 and not verdicts:
                raise
            refused = terminal.error_document(error)
            verdicts.append(unopened(path, error))

    if as_json:
        terminal.show_json({"ok": all(v.ok for v in verdicts), "results": verdicts, **refused})
    for number, verdict in enumerate(() if as_json else verdicts):
        if number:
            terminal.show()
        verdict_view.show(verdict)
    _warn(verdicts, reporter)
    ci_files.write(verdicts)
    return _exit_code(verdicts, any_refused=bool(refused))


@click.command()
@options.results
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="HTML; or Markdown or LaTeX, if it ends in .md or .tex.",
)
@options.force
@options.trusted_keys
@click.option(
    "--depth", type=click.Choice(DEPTHS), default="metrics", help="Of the verification shown."
)
@sample
@seed
@options.copies
@click.option("--content", is_flag=True, help="Include the queries, and thumbnails of top pages.")
@options.metric
@options.baseline
@options.budget
@options.margin
@permissions.flags
@options.as_json
def report(
    results: tuple[Path, ...], out: Path, content: bool, force: bool, as_json: bool, **chosen: Any
) -> int:
    """Write one self-contained page that ranks some results.

    RESULT may be a folder of results. It exits as verify would.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.workflows import report as workflow
    from vdrfreeze.workflows.show import ShowOptions

    reporter = progress.TerminalReporter()
    flags = {name: chosen.pop(name) for name in ("metric", "baseline", "budget", "margin")}
    ranking = ShowOptions(**flags)
    asked = VerifyOptions(**chosen, **permissions.given())
    verdicts = workflow.report(results, out, asked, ranking, content, force, reporter)
    if as_json:
        terminal.show_json({"path": str(out), "results": verdicts})
    else:
        for verdict in verdicts:
            if not verdict.ok:
                terminal.show(f"{verdict.path} is not verified, and the report says why.")
        if any(verdict.claims and not verdict.signers for verdict in verdicts):
            terminal.show("To trust a signer, give the public key with --key.")
        terminal.show_field("Report", str(out))
    _warn(verdicts, reporter)
    return _exit_code(verdicts)


def _warn(verdicts: Sequence["Verdict"], reporter: Reporter) -> None:
    for warning in dict.fromkeys(warning for verdict in verdicts for warning in verdict.warnings):
        reporter.warn(warning)


def _exit_code(verdicts: Sequence["Verdict"], any_refused: bool = False) -> int:
    if any(verdict.failed for verdict in verdicts):
        return CheckFailed.exit_code
    if any_refused:
        return BadInput.exit_code
    return 0 if all(verdict.ok for verdict in verdicts) else Unavailable.exit_code

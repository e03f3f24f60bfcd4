"""The commands that check results: `verify`, and `report`, which exits as `verify` would."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.choices import DEPTHS
from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable

if TYPE_CHECKING:
    from vdrfreeze.verifier.levels import Verdict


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
    "--sample",
    type=click.IntRange(1),
    default=32,
    metavar="N",
    help="The pages, and the queries, to encode again. Default: 32.",
)
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Default: a fresh random one.")
@options.device
@options.kernel
@options.threads
@click.option("--offline", is_flag=True, expose_value=False, hidden=True)  # it always is
@options.as_json
def verify(results: tuple[Path, ...], as_json: bool, **chosen: Any) -> int:
    """Check a result's signature, and work it out again.

    It never opens a connection, and never trusts a key inside a result.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.verifier import levels
    from vdrfreeze.verifier.options import VerifyOptions
    from vdrfreeze.workflows.verify import Verification

    verification = Verification(VerifyOptions(**chosen), progress.TerminalReporter())
    verdicts = []
    refused = {}
    for path in results:
        try:
            verdicts.append(verification.verify(path))
        except BadInput as error:  # one result from a later release must not hide another's failure
            if len(results) == 1:
                raise
            refused = terminal.error_document(error)
            verdicts.append(levels.unopened(path, error))
    if as_json:
        terminal.show_json({"ok": all(v.ok for v in verdicts), "results": verdicts, **refused})
    else:
        for verdict in verdicts:
            terminal.show((verdict.path, "bold"))
            terminal.show_checks(verdict.levels)
            if verdict.result_id:
                terminal.show((f"  {'id':<11}{verdict.result_id}", "dim"))
                terminal.show((f"  {'signed by':<11}{', '.join(verdict.signers)}", "dim"))
    return _exit_code(verdicts, any_refused=bool(refused))


@click.command()
@options.results
@click.option(
    "--out",
    type=options.PATH,
    metavar="FILE",
    required=True,
    help="HTML; or Markdown, if it ends in .md.",
)
@options.trusted_keys
@click.option(
    "--depth", type=click.Choice(DEPTHS), default="metrics", help="Of the verification shown."
)
@options.copies
@click.option("--content", is_flag=True, help="Include the text of the queries that are listed.")
@options.as_json
def report(
    results: tuple[Path, ...], out: Path, content: bool, as_json: bool, **chosen: Any
) -> int:
    """Write one self-contained page about some results.

    It exits as verify would.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.verifier.options import VerifyOptions
    from vdrfreeze.workflows import report as workflow

    reporter = progress.TerminalReporter()
    verdicts = workflow.report(results, out, VerifyOptions(**chosen), content, reporter)
    if as_json:
        terminal.show_json({"path": str(out), "results": verdicts})
    else:
        for verdict in verdicts:
            if not verdict.ok:
                terminal.show(f"{verdict.path} is not verified, and the report says why.")
        terminal.show_field("Report", str(out))
    return _exit_code(verdicts)


def _exit_code(verdicts: Sequence["Verdict"], any_refused: bool = False) -> int:
    if any(verdict.failed for verdict in verdicts):
        return CheckFailed.exit_code
    if any_refused:
        return BadInput.exit_code
    return 0 if all(verdict.ok for verdict in verdicts) else Unavailable.exit_code

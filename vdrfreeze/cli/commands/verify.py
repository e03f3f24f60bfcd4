"""The commands that check results: `verify`, and `report`, which exits as `verify` would."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vdrfreeze.choices import DEPTHS
from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, Services, command
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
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
@command(
    options.results,
    options.trusted_keys,
    click.option(
        "--depth",
        type=click.Choice(DEPTHS),
        default="metrics",
        help="Run every level up to this one. Default: metrics.",
    ),
    click.option(
        "--policy", type=options.PATH, metavar="FILE", help="Also apply this release policy."
    ),
    options.copies,
    click.option(
        "--task",
        "tasks",
        multiple=True,
        metavar="NAME",
        help="Run the deeper levels only for this task. Repeat for several.",
    ),
    sample,
    seed,
    click.option(
        "--summary", type=options.PATH, metavar="FILE", help="Also append Markdown to it."
    ),
    click.option("--junit", type=options.PATH, metavar="FILE", help="Also write JUnit XML."),
    options.force,
    *options.HARDWARE,
    *options.OWN_CODE,
    *options.SERVERS,
)
def verify(
    services: Services,
    results: tuple[Path, ...],
    summary: Path | None,
    junit: Path | None,
    force: bool,
    **chosen: Any,
) -> Printout:
    """Check a result's signature, and work it out again.

    RESULT is a result's folder, or a bundle. It opens no connection without --allow-host, and never
    trusts a key inside a result.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.cli.views import verdict_view
    from vdrfreeze.verifier.verification import unopened
    from vdrfreeze.workflows import verify
    from vdrfreeze.workflows.ci_files import CiFiles

    ci_files = CiFiles(summary, junit, force)
    open_ws = cache(partial(services.open, is_read_only=True))
    verification = verify.start(VerifyOptions(**chosen), open_ws)
    verdicts: list[Verdict] = []
    refused = {}
    for path in results:
        try:
            verdicts += verify.verify_all(verification, open_ws, path)
        except BadInput as error:  # one result from a later release must not hide another's failure
            if len(results) == 1 and not verdicts:
                raise
            refused = terminal.error_document(error)
            verdicts.append(unopened(path, error))
    _warn(verdicts)
    ci_files.write(verdicts)

    def show() -> None:
        for number, verdict in enumerate(verdicts):
            if number:
                terminal.show()
            verdict_view.show(verdict)
        verdict_view.show_conclusion(verdicts)

    document = {"ok": all(verdict.ok for verdict in verdicts), "results": verdicts, **refused}
    return Printout(document, show, _exit_code(verdicts, any_refused=bool(refused)))


@click.command()
@command(
    options.results,
    click.option(
        "--out",
        type=options.PATH,
        metavar="FILE",
        required=True,
        help="HTML; or Markdown or LaTeX, if it ends in .md or .tex.",
    ),
    options.force,
    options.trusted_keys,
    click.option(
        "--depth", type=click.Choice(DEPTHS), default="metrics", help="Of the verification shown."
    ),
    sample,
    seed,
    options.copies,
    click.option(
        "--content", is_flag=True, help="Include the queries, and thumbnails of top pages."
    ),
    options.metric,
    options.baseline,
    options.budget,
    options.margin,
    *options.OWN_CODE,
)
def report(
    services: Services,
    results: tuple[Path, ...],
    out: Path,
    content: bool,
    force: bool,
    **chosen: Any,
) -> Printout:
    """Write one self-contained page that ranks some results.

    RESULT may be a folder of results. It exits as verify would.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import report as workflow
    from vdrfreeze.workflows.show import ShowOptions

    ranking = ShowOptions(
        **{key: chosen.pop(key) for key in ("metric", "baseline", "budget", "margin")}
    )
    device = "auto" if chosen["depth"] in DEPTHS[3:] else "cpu"
    ws = services._replace(device=device, offline=True).open(is_read_only=True)
    verdicts = workflow.report(ws, results, out, VerifyOptions(**chosen), ranking, content, force)
    _warn(verdicts)

    def show() -> None:
        for verdict in verdicts:
            if not verdict.ok:
                terminal.show(f"{verdict.path} is not verified, and the report says why.")
        if any(verdict.claims and not verdict.signers for verdict in verdicts):
            terminal.show("To trust a signer, give the public key with --key.")
        terminal.show_field("Report", str(out))

    return Printout({"path": str(out), "results": verdicts}, show, _exit_code(verdicts))


def _warn(verdicts: Sequence["Verdict"]) -> None:
    from vdrfreeze.cli import terminal

    for warning in dict.fromkeys(warning for verdict in verdicts for warning in verdict.warnings):
        terminal.show_message("warning", "yellow", warning)


def _exit_code(verdicts: Sequence["Verdict"], any_refused: bool = False) -> int:
    if any(verdict.failed for verdict in verdicts):
        return CheckFailed.exit_code
    if any_refused:
        return BadInput.exit_code
    return 0 if all(verdict.ok for verdict in verdicts) else Unavailable.exit_code

"""The commands for keys and for checking results."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import MOST_EVIDENCE, CheckFailed, Unavailable

if TYPE_CHECKING:
    from vdrfreeze.workflows.verification import Verdict

COLOURS = {"passed": "green", "failed": "bold red", "not checked": "dim"}


@click.command()
@click.argument("results", metavar="RESULT...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--key",
    "keys",
    multiple=True,
    type=options.PATH,
    metavar="PUB",
    help="A public key to trust. Repeat for several. Default: your own keys.",
)
@click.option("--depth", type=click.Choice(["signature", "metrics"]), default="metrics")
@options.as_json
def verify(results: tuple[Path, ...], keys: tuple[Path, ...], depth: str, as_json: bool) -> int:
    """Check a result's signature and files, and recompute its metrics.

    A key inside a result is never trusted.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import signing, verification

    trusted = signing.trusted(keys)
    verdicts = [verification.verify(result, trusted, depth) for result in results]
    if as_json:
        terminal.show_json({"ok": all(verdict.ok for verdict in verdicts), "results": verdicts})
    else:
        for verdict in verdicts:
            _show(verdict)
    if any(level.status == "failed" for verdict in verdicts for level in verdict.levels):
        return CheckFailed.exit_code
    return 0 if all(verdict.ok for verdict in verdicts) else Unavailable.exit_code


@click.command()
@click.argument("path", type=options.PATH)
@options.as_json
def keygen(path: Path, as_json: bool) -> None:
    """Write a new private key to PATH, and its public key to PATH.pub."""
    from vdrfreeze.attest import keys
    from vdrfreeze.cli import terminal

    fingerprint = keys.fingerprint(keys.generate(path).public_key())
    public = str(keys.public_path(path))
    if as_json:
        terminal.show_json({"private_key": str(path), "public_key": public, "keyid": fingerprint})
        return
    terminal.show_field("Private", str(path), ("  keep it secret; sign with eval --key", "dim"))
    terminal.show_field("Public", public, ("  give it to whoever verifies", "dim"))
    terminal.show_field("Key id", fingerprint)


def _show(verdict: "Verdict") -> None:
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows.verification import DEPTHS

    terminal.show((verdict.path, "bold"))
    for level in verdict.levels:
        meaning = DEPTHS[level.depth] if level.status == "passed" else ""
        terminal.show(
            f"  {level.depth:<11}", (f"{level.status:<8}", COLOURS[level.status]), meaning
        )
        for problem in level.problems[:MOST_EVIDENCE]:
            terminal.show(f"    {problem}")
        if len(level.problems) > MOST_EVIDENCE:
            terminal.show(f"    and {len(level.problems) - MOST_EVIDENCE:,} more; see --json")
    if verdict.result_id:
        terminal.show((f"  {'id':<11}{verdict.result_id}", "dim"))
        terminal.show((f"  {'signed by':<11}{', '.join(verdict.signers)}", "dim"))

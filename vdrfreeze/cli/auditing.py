"""The commands for keys and for checking results."""

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput, CheckFailed, Unavailable

if TYPE_CHECKING:
    from vdrfreeze.workflows.verification import Verdict

DEPTHS = click.Choice(["signature", "metrics", "inputs", "scores", "encoder"])


@click.command()
@options.results
@options.trusted_keys
@click.option("--depth", type=DEPTHS, help="Run every level up to this one. Default: metrics.")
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
def verify(
    results: tuple[Path, ...],
    keys: tuple[Path, ...],
    depth: str | None,
    policy: Path | None,
    copies: tuple[Path, ...],
    sample: int,
    seed: int | None,
    device: str,
    kernel: str,
    threads: int | None,
    as_json: bool,
) -> int:
    """Check a result's signature, and work it out again.

    It never opens a connection, and never trusts a key inside a result.
    """
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import audit, signing, verification
    from vdrfreeze.workflows.gate import Gate

    gate = Gate(policy, keys) if policy else None
    trusted = gate.trusted if gate else signing.trusted(keys)
    depth = gate.depth(depth) if gate else depth or "metrics"
    workspace = cache(partial(options.workspace, threads, True, device, kernel))
    means = audit.Means(workspace, copies, sample, seed)
    verdicts = [verification.verify(result, trusted, depth, means, gate) for result in results]
    ok = all(verdict.ok for verdict in verdicts)
    if as_json:
        terminal.show_json({"ok": ok, "results": verdicts})
    for verdict in () if as_json else verdicts:
        terminal.show((verdict.path, "bold"))
        terminal.show_checks([level.as_check() for level in verdict.levels])
        if verdict.result_id:
            terminal.show((f"  {'id':<11}{verdict.result_id}", "dim"))
            terminal.show((f"  {'signed by':<11}{', '.join(verdict.signers)}", "dim"))
    return exit_code(verdicts)


def exit_code(verdicts: Sequence["Verdict"]) -> int:
    if any(verdict.failed for verdict in verdicts):
        return CheckFailed.exit_code
    return 0 if all(verdict.ok for verdict in verdicts) else Unavailable.exit_code


@click.command()
@click.argument("result", type=options.PATH)
@options.signing_key
@options.as_json
def sign(result: Path, key: Path | None, as_json: bool) -> None:
    """Add your signature to a result.

    Its files and metrics are checked first. Verify it as deeply as you mean to vouch for it.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.workflows import audit, signing, verification

    signer = signing.signer(key, progress.TerminalReporter())
    count = verification.countersign(
        result, signer, audit.Means(partial(options.workspace, None, True))
    )
    if as_json:
        terminal.show_json({"path": str(result), "signer": signer.fingerprint, "signatures": count})
    else:
        terminal.show(f"Signed with {signer.fingerprint}. Signatures on {result}: {count}.")


@click.command()
@click.argument("path", type=options.PATH)
@click.option("--type", "kind", type=click.Choice(["ed25519", "p256"]), default="ed25519")
@click.option("--passphrase", "locked", is_flag=True, help="Encrypt the private key.")
@click.option(
    "--public-of",
    type=options.PATH,
    metavar="PUB",
    help="Only rewrite this public key, such as OpenSSH's, as PEM at PATH.",
)
@options.as_json
def keygen(path: Path, kind: str, locked: bool, public_of: Path | None, as_json: bool) -> None:
    """Write a new private key to PATH, and its public key to PATH.pub."""
    from vdrfreeze.attest import keys
    from vdrfreeze.cli import terminal
    from vdrfreeze.workflows import signing

    if public_of:
        keys.require_new(path)
        keys.write_public(path, key := keys.load_public(public_of))
        private, public = None, str(path)
    else:
        phrase = signing.passphrase("A new passphrase: ") if locked else None
        if locked and (not phrase or signing.passphrase("The same again: ") != phrase):
            raise BadInput(
                "the passphrase is empty, or was not repeated",
                f"Type it, or set {signing.PASSPHRASE_VARIABLE}.",
            )
        key = keys.generate(path, kind, phrase).public_key()
        private, public = str(path), str(keys.public_path(path))
    if as_json:
        terminal.show_json(
            {"private_key": private, "public_key": public, "keyid": keys.fingerprint(key)}
        )
        return
    if private:
        terminal.show_field("Private", private, ("  keep it secret; sign with eval --key", "dim"))
    terminal.show_field("Public", public, ("  give it to whoever verifies", "dim"))
    terminal.show_field("Key id", keys.fingerprint(key))

"""The commands that make keys and add signatures."""

from functools import partial
from pathlib import Path

import click

from vdrfreeze.cli import options
from vdrfreeze.cli.command import Printout, command
from vdrfreeze.errors import BadInput
from vdrfreeze.private import PASSPHRASE_VARIABLE


@click.command()
@command(click.argument("result", type=options.PATH), options.signing_key)
def sign(result: Path, key: Path | None) -> Printout:
    """Add your signature to a result.

    Its files and metrics are checked first. Verify it as deeply as you mean to vouch for it.
    """
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.results import keyring
    from vdrfreeze.workflows.sign import countersign

    reporter = progress.TerminalReporter()
    signer = keyring.signer(key, reporter)
    count = countersign(result, signer, reporter)
    line = f"Signed with {signer.fingerprint}. Signatures on {result}: {count}."
    document = {"path": str(result), "signer": signer.fingerprint, "signatures": count}
    return Printout(document, partial(terminal.show, line))


@click.command()
@command(
    click.argument("path", type=options.PATH),
    click.option("--type", "kind", type=click.Choice(["ed25519", "p256"]), default="ed25519"),
    click.option("--passphrase", "encrypt", is_flag=True, help="Encrypt the private key."),
    click.option(
        "--public-of",
        type=options.PATH,
        metavar="PUB",
        help="Only rewrite this public key, such as OpenSSH's, as PEM at PATH.",
    ),
)
def keygen(path: Path, kind: str, encrypt: bool, public_of: Path | None) -> Printout:
    """Write a new private key to PATH, and its public key to PATH.pub."""
    from vdrfreeze.cli import terminal
    from vdrfreeze.results import keyring
    from vdrfreeze.verifier import keys

    if public_of:
        keyring.require_new(path)
        key = keys.load_public(public_of)
        keyring.write_public(path, key)
    else:
        key = keyring.generate(path, kind, _new_passphrase() if encrypt else None).public_key()
    private = None if public_of else str(path)
    public = str(path if public_of else keyring.public_path(path))
    key_id = keys.fingerprint(key)

    def show() -> None:
        if private:
            terminal.show_field(
                "Private", private, ("  keep it secret; sign with eval --key", "dim")
            )
        terminal.show_field("Public", public, ("  give it to whoever verifies", "dim"))
        terminal.show_field("Key id", key_id)

    return Printout({"private_key": private, "public_key": public, "keyid": key_id}, show)


def _new_passphrase() -> str:
    from vdrfreeze.results import keyring

    phrase = keyring.passphrase("A new passphrase: ")
    if not phrase or keyring.passphrase("The same again: ") != phrase:
        advice = f"Type it, or set {PASSPHRASE_VARIABLE}."
        raise BadInput("the passphrase is empty, or was not repeated", advice)
    return phrase

"""The commands that make keys and add signatures."""

from pathlib import Path

import click

from vdrfreeze.cli import options
from vdrfreeze.errors import BadInput


@click.command()
@click.argument("result", type=options.PATH)
@options.signing_key
@options.as_json
def sign(result: Path, key: Path | None, as_json: bool) -> None:
    """Add your signature to a result.

    Its files and metrics are checked first. Verify it as deeply as you mean to vouch for it.
    """
    from vdrfreeze.attest import keyring
    from vdrfreeze.cli import progress, terminal
    from vdrfreeze.workflows.sign import countersign

    reporter = progress.TerminalReporter()
    signer = keyring.signer(key, reporter)
    count = countersign(result, signer, reporter)
    if as_json:
        terminal.show_json({"path": str(result), "signer": signer.fingerprint, "signatures": count})
    else:
        terminal.show(f"Signed with {signer.fingerprint}. Signatures on {result}: {count}.")


@click.command()
@click.argument("path", type=options.PATH)
@click.option("--type", "kind", type=click.Choice(["ed25519", "p256"]), default="ed25519")
@click.option("--passphrase", "encrypt", is_flag=True, help="Encrypt the private key.")
@click.option(
    "--public-of",
    type=options.PATH,
    metavar="PUB",
    help="Only rewrite this public key, such as OpenSSH's, as PEM at PATH.",
)
@options.as_json
def keygen(path: Path, kind: str, encrypt: bool, public_of: Path | None, as_json: bool) -> None:
    """Write a new private key to PATH, and its public key to PATH.pub."""
    from vdrfreeze.attest import key_files, keyring, keys
    from vdrfreeze.cli import terminal

    if public_of:
        keyring.require_new(path)
        key = key_files.load_public(public_of)
        keyring.write_public(path, key)
    else:
        key = keyring.generate(path, kind, _new_passphrase() if encrypt else None).public_key()
    private = None if public_of else str(path)
    public = str(path if public_of else keyring.public_path(path))
    key_id = keys.fingerprint(key)
    if as_json:
        terminal.show_json({"private_key": private, "public_key": public, "keyid": key_id})
        return
    if private:
        terminal.show_field("Private", private, ("  keep it secret; sign with eval --key", "dim"))
    terminal.show_field("Public", public, ("  give it to whoever verifies", "dim"))
    terminal.show_field("Key id", key_id)


def _new_passphrase() -> str:
    from vdrfreeze.attest import keyring

    phrase = keyring.passphrase("A new passphrase: ")
    if not phrase or keyring.passphrase("The same again: ") != phrase:
        advice = f"Type it, or set {keyring.PASSPHRASE_VARIABLE}."
        raise BadInput("the passphrase is empty, or was not repeated", advice)
    return phrase

"""`sign`: adds a signature to a result whose files and metrics hold."""

from pathlib import Path

from vdrfreeze import files
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.progress import Reporter
from vdrfreeze.results import seal, signing
from vdrfreeze.results.keyring import Signer
from vdrfreeze.verifier import envelope, kinds, signed_result, statement


def countersign(path: Path, signer: Signer, reporter: Reporter) -> int:
    """Check a result and sign it. Returns the number of signatures that it now has."""
    result = signed_result.read(path)
    kinds.of(result).check_metrics(result)
    with seal.locked(result.folder, reporter):
        current = signed_result.read_envelope(result.folder)  # others may have signed meanwhile
        if statement.decode(current.payload_bytes()) != result.statement:
            raise Unavailable(f"{result.folder} changed while it was being checked", "Run again.")
        sealed = signing.countersign(current, signer.key)
        files.write(result.folder / FILE_NAME, sealed)
    return len(envelope.parse(sealed).signatures)

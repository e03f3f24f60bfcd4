"""`sign`: adds a signature to a result whose files and metrics hold."""

from pathlib import Path

from vdrfreeze import files
from vdrfreeze.attest import envelope, signing, statement
from vdrfreeze.attest.keyring import Signer
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.pipeline import result_folder
from vdrfreeze.progress import Reporter
from vdrfreeze.verifier import kinds, signed_result


def countersign(path: Path, signer: Signer, reporter: Reporter) -> int:
    """Check a result and sign it. Returns the number of signatures that it now has."""
    result = signed_result.read(path)
    kinds.of(result).check_metrics(result)
    with result_folder.locked(result.folder, reporter):
        current = signed_result.read_envelope(result.folder)  # others may have signed meanwhile
        if statement.decode(current.payload_bytes()) != result.statement:
            raise Unavailable(f"{result.folder} changed while it was being checked", "Run again.")
        sealed = signing.countersign(current, signer.key)
        files.write(result.folder / FILE_NAME, sealed)
    return len(envelope.parse(sealed).signatures)

"""Shows in the terminal what `pack` and `unpack` did."""

from pathlib import Path

from vdrfreeze.cli import terminal
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.progress import counted, in_bytes
from vdrfreeze.verifier import signed_result
from vdrfreeze.verifier.keys import trusted_keys
from vdrfreeze.workflows.bundles.pack import Packed
from vdrfreeze.workflows.bundles.unpack import Unpacked

MAX_NAMES = 5  # for each kind of file


def show_packed(packed: Packed, has_data: bool) -> None:
    """Show what leaves with a new bundle, its id and its files."""
    left_out = f", and {packed.left_out:,} left out" if packed.left_out else ""
    size = in_bytes(packed.bytes)
    terminal.show_field("Holds", f"{counted(packed.blobs, 'file')} in {size}{left_out}")
    for kind, carried in packed.contents.items():
        amount = f"{counted(carried.count, 'file')}, {in_bytes(carried.bytes)}"
        names = ", ".join(pin.path for pin in carried.files[:MAX_NAMES])
        if carried.count > MAX_NAMES:
            names += f" and {carried.count - MAX_NAMES:,} more; --json lists them"
        _show_kind(kind.replace("_", " "), f"{amount}: {names}" if carried.count else "none")
    if packed.page_bytes:
        _show_kind("pages", f"{in_bytes(packed.page_bytes)}, rendered from the documents")
    if packed.vector_bytes:
        _show_kind("vectors", f"{in_bytes(packed.vector_bytes)}, of pages and queries")
    if has_data:
        encoders = ", ".join(packed.encoders) or "none: eval will need one, see --encoder"
        terminal.show_field("Encoders", encoders)
    terminal.show_field("Id", packed.bundle_id)
    for part in packed.parts:
        terminal.show_path("Bundle", part)


def show_unpacked(unpacked: Unpacked) -> None:
    """Show where a bundle's entries were written, and the commands that use them."""
    terminal.show_field("Stored", f"{counted(unpacked.blobs, 'file')}, each with the right hash")
    terminal.show_field("Id", unpacked.bundle_id)
    for path in unpacked.lockfiles:
        terminal.show_path("Lockfile", path)
    for name in unpacked.encoders:
        terminal.show_field("Encoder", name)
    for path in unpacked.results:
        terminal.show_path("Result", path)
    if unpacked.lockfiles and unpacked.encoders:
        arguments = [*unpacked.lockfiles, "--encoder", unpacked.encoders[0], "--offline"]
        terminal.show_field("Run", terminal.command("eval", *arguments))
    for path, depth in unpacked.depths.items():
        key = [] if _is_signed_by_user(Path(path)) else ["--key", "SIGNER.pub"]
        terminal.show_field("Verify", terminal.command("verify", path, "--depth", depth, *key))


def _is_signed_by_user(result: Path) -> bool:
    """Say whether one of the user's own keys, which `verify` trusts by default, signed a result."""
    try:
        return bool(signed_result.read_envelope(result).trusted_signers(trusted_keys()))
    except (VdrfreezeError, OSError):
        return False


def _show_kind(kind: str, text: str) -> None:
    terminal.show((f"  {kind:<12}", "dim"), text, hang=14)

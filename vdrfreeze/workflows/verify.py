"""`verify`: hands the verifier the deeper levels and the results in a bundle, if they are here."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.verifier.keys import PublicKey
from vdrfreeze.verifier.levels import DeepCheck
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.verifier.verification import Deeper, Verification, needs_full_program, unopened
from vdrfreeze.verify_options import VerifyOptions

if TYPE_CHECKING:
    from vdrfreeze.workspace.workspace import Workspace

OpenWorkspace = Callable[[], "Workspace"]  # a read-only one, and only if it is needed


def start(
    options: VerifyOptions, open_ws: OpenWorkspace, own_keys: Sequence[PublicKey] = ()
) -> Verification:
    """Return a verification that can reach every depth that this program has."""

    def deeper(
        result: SignedResult, raised: VerifyOptions
    ) -> tuple[Deeper, Mapping[str, DeepCheck]]:
        from vdrfreeze.reproduce import checks
        from vdrfreeze.reproduce.context import ReproduceContext

        context = ReproduceContext(result, raised, open_ws)
        return context, checks.deep_checks(context)

    return Verification(options, deeper if _is_full_program() else None, own_keys)


def verify_all(verification: Verification, open_ws: OpenWorkspace, path: Path) -> Iterator[Verdict]:
    """Verify a result, or each result in a bundle, which is unpacked into a temporary store."""
    is_bundle = path.is_file() and path.name != FILE_NAME
    if not is_bundle and (path.exists() or not Path(f"{path}.001").exists()):
        yield verification.verify(path)[0]
        return
    try:
        if not _is_full_program():
            needs_full_program()
        from vdrfreeze.workflows.bundles.unpack import unpack

        store = open_ws().store
        folders = unpack(store, path, store.root / "unpacked").results
    except (CheckFailed, Unavailable) as error:
        yield unopened(path, error)
        return
    except BadInput as error:
        advice = f"Give a result's folder, or a bundle. {error.advice}"
        yield unopened(path, Unavailable(error.problem, advice, error.evidence))
        return
    if not folders:
        raise BadInput(f"the bundle {path} holds no result", "Pack a result's folder.")
    for folder in map(Path, folders):
        yield replace(verification.verify(folder)[0], path=f"{path}: {folder.name}")


def _is_full_program() -> bool:
    """Say whether the deeper levels are here. The binary vdrfreeze-verify leaves them out."""
    return find_spec("vdrfreeze.reproduce") is not None

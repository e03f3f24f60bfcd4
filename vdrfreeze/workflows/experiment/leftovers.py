"""Withdraws what an earlier run of an experiment left for systems that now have no result."""

from collections.abc import Collection
from pathlib import Path, PurePath

from vdrfreeze import files
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.pipeline import result_folder
from vdrfreeze.private import HIDDEN
from vdrfreeze.store.home import Store
from vdrfreeze.verifier import signed_result


def withdraw(store: Store, experiment: Path, out: Path, spared: Collection[Path]) -> None:
    """Set aside this experiment's results in `out`, other than those in the `spared` folders."""
    resolved = {folder.resolve() for folder in spared}
    for envelope in sorted(out.glob(f"[!.]*/{FILE_NAME}")):
        folder = envelope.parent
        if folder.resolve() not in resolved and _was_left_by(experiment, folder):
            aside = result_folder.withdraw(store, folder)
            store.reporter.note(
                f"{folder.name} has failed or left the experiment, so its earlier result is not "
                f"ranked, and is kept in {aside}"
            )


def _was_left_by(experiment: Path, folder: Path) -> bool:
    """Say whether `run` of this file wrote a result, and it still lies under its system's name."""
    try:
        run = signed_result.read(folder).retrieval().run
    except VdrfreezeError:
        return False
    if run.command[:1] != ["run"] or files.safe_name(run.name or "") != folder.name:
        return False
    actual = experiment.absolute().parts
    for argument in run.command[1:]:
        if Path(argument).suffix == experiment.suffix and Path(argument).is_file():
            return experiment.samefile(argument)
        named = tuple(part for part in PurePath(argument).parts if part not in ("..", "~", HIDDEN))
        if named and actual[-len(named) :] == named:
            return True
    return False

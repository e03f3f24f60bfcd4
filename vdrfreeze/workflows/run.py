"""What `run` does beside scoring: it applies the policy, and withdraws earlier runs' leftovers."""

from pathlib import Path, PurePath

from vdrfreeze import files
from vdrfreeze.errors import VdrfreezeError
from vdrfreeze.formats.manifest import FILE_NAME
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.private import HIDDEN
from vdrfreeze.results import seal
from vdrfreeze.verifier import signed_result
from vdrfreeze.verifier.policy import policy_file
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workflows import experiment_file, verify
from vdrfreeze.workflows.evaluate import Evaluated
from vdrfreeze.workflows.plan import Plan
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace


def apply_policy(ws: Workspace, policy: Path, outcome: Evaluated) -> list[Verdict]:
    """Verify each result under a policy. If that names no keys, it trusts the one that signed."""
    own_keys = [outcome.signer.key.public_key()] if outcome.signer else []
    verification = verify.start(VerifyOptions(policy=policy), lambda: ws, own_keys)
    return [verification.verify(result.path)[0] for result in outcome.results]


def withdraw_leftovers(store: Store, experiment: Path, plan: Plan, outcome: Evaluated) -> None:
    """Set aside earlier results of systems that failed or were removed, but never a baseline."""
    baseline = plan.policy and policy_file.baseline_folder(plan.policy)
    spared = [baseline, *(result.path for result in outcome.results)]
    resolved = {folder.resolve() for folder in spared if folder}
    out = experiment_file.results_folder(experiment, plan.out)
    for envelope in sorted(out.glob(f"[!.]*/{FILE_NAME}")):
        folder = envelope.parent
        if folder.resolve() not in resolved and _was_left_by(experiment, folder):
            aside = seal.withdraw(store, folder)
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

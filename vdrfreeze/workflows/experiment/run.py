"""`run`: scores an experiment's systems, goes on past one that fails, and applies its policy."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import files, paths
from vdrfreeze.attest import keyring
from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError
from vdrfreeze.formats.verdict import Verdict
from vdrfreeze.pipeline import seal
from vdrfreeze.pipeline.data.prepare import prepare_tasks
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.progress import Reporter
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.store.home import Store
from vdrfreeze.systems import fusion, rerank
from vdrfreeze.systems.base import System
from vdrfreeze.systems.run_file import RunFile
from vdrfreeze.systems.undownloaded import or_undownloaded
from vdrfreeze.verify_options import VerifyOptions
from vdrfreeze.workflows.evaluate import Entry, Evaluation, Published, SystemOptions, choose_system
from vdrfreeze.workflows.experiment import leftovers
from vdrfreeze.workflows.experiment.plan import Mistakes, Plan
from vdrfreeze.workflows.experiment.schema import SystemEntry
from vdrfreeze.workflows.verify import policy_file
from vdrfreeze.workflows.verify.verification import Verification


class Outcome(NamedTuple):
    """What came of one system: its result, or the error that stopped it."""

    name: str
    result: Published | None = None
    error: Exception | None = None


def folder_of(plan: Plan, out: Path | None) -> Path:
    """Return the folder that gets a folder for each system."""
    return out or paths.RESULTS / files.safe_name(plan.path.stem)


def entries(
    fetcher: Fetcher, executor: Executor, plan: Plan, flags: SystemOptions, out: Path | None
) -> dict[str, Entry | VdrfreezeError]:
    """Return each system by its name, or the error that stands in its way, as a download's may.

    `flags` has what only the command line may say. Raises BadInput for mistakes in the file.
    """
    out = folder_of(plan, out)
    seal.require_folder(out)
    _require_baseline_apart(plan, out)
    flags = flags._replace(text=plan.text)
    mistakes = Mistakes(plan.path)
    found: dict[str, Entry | VdrfreezeError] = {}
    for name, described in plan.systems.items():
        own = executor.fresh()
        try:
            with mistakes.noting(f"[systems.{name}]", BadInput):
                system = or_undownloaded(
                    partial(_system, fetcher, own, described, flags, plan.options.locked)
                )
                found[name] = entry = Entry(
                    system, own, name, out / files.safe_name(name), label=name
                )
                entry.check(plan.options)
        except VdrfreezeError as error:
            found[name] = error
    mistakes.require_none()
    return found


def run(
    fetcher: Fetcher, plan: Plan, systems: dict[str, Entry | VdrfreezeError], signer: keyring.Signer
) -> Iterator[Outcome]:
    """Score the systems one by one. Those that are made from one that failed are not run."""
    evaluation = Evaluation(fetcher, prepare_tasks(fetcher, plan.options), signer)
    evaluation.require_room(entry for entry in systems.values() if isinstance(entry, Entry))
    results: dict[str, Published] = {}
    for number, (name, entry) in enumerate(systems.items(), 1):
        fetcher.reporter.note(f"system {number} of {len(systems)}: {name}")
        parents = plan.systems[name].parents
        try:
            if isinstance(entry, VdrfreezeError):
                raise entry
            if lacking := [parent for parent in parents if parent not in results]:
                raise Unavailable(f"it is made from {lacking[0]}, which failed")
            results[name] = evaluation.run(entry, [results[parent] for parent in parents])
        except Exception as error:  # noqa: BLE001 - whatever stops one system, the others still run
            yield Outcome(name, error=error)
        else:
            yield Outcome(name, results[name])


def withdraw_leftovers(
    store: Store, plan: Plan, out: Path | None, results: list[Published]
) -> None:
    """Set aside earlier results of systems that failed or were removed, but never a baseline."""
    spared = [result.path for result in results]
    if baseline := _baseline(plan):
        spared.append(baseline)
    leftovers.withdraw(store, plan.path, folder_of(plan, out), spared)


def apply_policy(
    options: VerifyOptions, results: list[Published], reporter: Reporter
) -> list[Verdict]:
    """Verify each result under a policy. If that names no keys, it trusts the one that signed."""
    own_keys = [result.signer.key.public_key() for result in results[:1]]
    verification = Verification(options, reporter, own_keys)
    return [verification.verify(result.path)[0] for result in results]


def _baseline(plan: Plan) -> Path | None:
    return policy_file.baseline_folder(plan.policy) if plan.policy else None


def _require_baseline_apart(plan: Plan, out: Path) -> None:
    """Raise BadInput if a system's result would take the place of the policy's baseline."""
    baseline = _baseline(plan)
    for name in plan.systems:
        if baseline and (out / files.safe_name(name)).resolve() == baseline.resolve():
            raise BadInput(
                f"the result of {name} would replace {baseline}, the baseline of {plan.policy}",
                "Nothing was run. Copy the baseline to a folder of its own, and name that in the "
                "policy; or give --out another folder.",
            )


def _system(
    fetcher: Fetcher, executor: Executor, entry: SystemEntry, flags: SystemOptions, locked: bool
) -> System:
    if entry.fuse is not None:
        return fusion.named(entry.method or "rrf", len(entry.fuse), entry.weights or ())
    if entry.model is not None:
        settings = entry.assignments
        return rerank.named(fetcher, executor, entry.model, entry.top, settings, flags.text, locked)
    if entry.run is not None:
        return RunFile(Path(entry.run), bool(entry.chunks))
    chosen = flags._replace(
        encoder=entry.encoder,
        settings=entry.assignments,
        embeddings=None if entry.embeddings is None else Path(entry.embeddings),
        indexes=entry.indexes or (),
    )
    return choose_system(fetcher, executor, chosen, locked)

"""Makes a plan's systems, and runs them in order. Every command that scores goes through this."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError
from vdrfreeze.formats import index
from vdrfreeze.models import forecast
from vdrfreeze.models.forecast import Workload
from vdrfreeze.results import seal
from vdrfreeze.systems import kinds
from vdrfreeze.systems.base import FULL, System
from vdrfreeze.workflows.plan import Mistakes, Plan
from vdrfreeze.workspace.sources.dry_fetcher import NotDownloaded
from vdrfreeze.workspace.workspace import Workspace

Done = TypeVar("Done")
OnFailure = Callable[[str, Exception], None]  # is told a system's label, and what stopped it


class Step(NamedTuple):
    """A system to run, in a workspace that records only its own work."""

    system: System
    ws: Workspace
    parents: Sequence[str] = ()  # their labels
    name: str | None = None
    out: Path | None = None


# By label. An error, such as a download's, may stand in.
Steps = Mapping[str, Step | VdrfreezeError]


def of_plan(ws: Workspace, plan: Plan) -> Steps:
    """Make and check each system. An experiment's mistakes are raised together, as one BadInput."""
    mistakes = Mistakes(plan.experiment or "")
    steps: dict[str, Step | VdrfreezeError] = {}
    for label, (spec, name, out) in plan.systems.items():
        own = ws.for_result() if plan.experiment else ws.as_typed()
        try:
            seal.require_folder(out)
            seal.require_name(name)
            for text in spec.indexes or ():
                index.parse(text)
            system = kinds.from_spec(own, spec)
            system.check(plan.tasks)
            steps[label] = Step(system, own, spec.parents, name, out)
        except VdrfreezeError as error:
            if plan.experiment is None and not isinstance(error, NotDownloaded):
                raise
            if isinstance(error, BadInput):
                mistakes.note(f"[systems.{label}]", error)
            steps[label] = error
    mistakes.require_none()
    _note_unused_indexes(ws, plan, steps)
    return steps


def _note_unused_indexes(ws: Workspace, plan: Plan, steps: Steps) -> None:
    """Say so if indexes were named only for systems that have no vectors to compress."""
    unused = {
        label: isinstance(step, Step) and step.system.indexes == [FULL] != one.spec.indexes
        for (label, one), step in zip(plan.systems.items(), steps.values(), strict=True)
        if one.spec.indexes
    }
    for label in filter(unused.get, unused) if plan.experiment or all(unused.values()) else ():
        ws.reporter.note(f"{label} has no vectors to compress, so it is scored as it is")


def runnable(steps: Steps) -> list[Step]:
    """Return the steps whose systems could be made."""
    return [step for step in steps.values() if isinstance(step, Step)]


def require_room(ws: Workspace, steps: Steps, tasks: Sequence[ProtocolTask]) -> None:
    """Raise Unavailable if the disk is too small for what these systems will store."""
    forecasts = []
    for step in runnable(steps):
        with suppress(VdrfreezeError):  # the system fails in the same way when it runs
            forecasts.append(step.system.forecast(Workload(tasks)))
    forecast.require_room(ws.store, forecasts)


def in_order(
    steps: Steps, work: Callable[[Step, list[Done]], Done], on_failure: OnFailure | None = None
) -> dict[str, Done]:
    """Do the work for each step, given what it gave for the step's parents.

    Without `on_failure`, the first error is raised. With it, the other steps still run, except
    those that are made from one that failed.
    """
    done: dict[str, Done] = {}
    for number, (label, step) in enumerate(steps.items(), 1):
        try:
            if isinstance(step, VdrfreezeError):
                raise step
            if on_failure:
                step.ws.reporter.detail(f"system {number} of {len(steps)}: {label}")
            if lacking := [parent for parent in step.parents if parent not in done]:
                raise Unavailable(f"it is made from {lacking[0]}, which failed")
            try:
                step.ws.fetch(step.system.required_files())
                done[label] = work(step, [done[parent] for parent in step.parents])
            finally:
                step.ws.machine.loaded.clear()  # one model in memory at a time
        except Exception as error:
            if on_failure is None:
                raise
            on_failure(label, error)
    return done

"""Decides which tasks are sensitive, for every command that hands on pages or text.

A task is sensitive if its own settings or the catalog say so, or if it shares a file of pages with
a task that this store has seen marked so. So a result from before the mark is covered too.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from vdrfreeze.catalog import identity
from vdrfreeze.catalog.identity import PinnedTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.progress import counted
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

PAGE_ROLES = ("documents", "corpus", "images", "rows")
ADVICE = "Add --sensitive if you may hand on its pages and text."


AnyTask = TypeVar("AnyTask", bound=PinnedTask)


def remember(store: Store, tasks: Iterable[PinnedTask]) -> None:
    """Have the store note the files of those tasks that are marked as sensitive."""
    for task in tasks:
        if task.spec.sensitive:
            store.note_sensitive(page_files(task))


def among(store: Store, tasks: Sequence[AnyTask]) -> list[AnyTask]:
    """Return the sensitive tasks. A mark on one also holds for the others of its name or pages."""
    marked = [task for task in tasks if _is_marked(task.spec)]
    names = {task.spec.name for task in marked}
    files = store.sensitive_files().union(*map(page_files, marked))
    return [t for t in tasks if t.spec.name in names or not files.isdisjoint(page_files(t))]


def require_none(store: Store, tasks: Sequence[PinnedTask], advice: str = ADVICE) -> None:
    """Raise BadInput if one of these tasks is sensitive."""
    if names := list(dict.fromkeys(task.spec.name for task in among(store, tasks))):
        raise BadInput(f"{names[0]} is sensitive", advice, [f"so is {n}" for n in names[1:]])


def without(store: Store, tasks: Sequence[AnyTask]) -> list[AnyTask]:
    """Leave out the sensitive tasks, and say so. Raises BadInput if there is no other."""
    names = {task.spec.name for task in among(store, tasks)}
    others = [task for task in tasks if task.spec.name not in names]
    if not others:
        require_none(store, tasks)
    if names:
        store.reporter.note(f"left out {counted(len(names), 'sensitive task')}; see --sensitive")
    return others


def _is_marked(spec: TaskSpec) -> bool:
    entry = identity.specs(spec.name).get(spec.name) if spec.source.hub else None
    return spec.sensitive or bool(entry and entry.sensitive)


def page_files(task: PinnedTask) -> set[str]:
    """Return the hashes of the files that hold a task's pages."""
    return {pin.sha256 for role in PAGE_ROLES for pin in task.files.get(role, [])}


def require_sendable(
    ws: Workspace, task: PinnedTask, host: str, is_verifying: bool = False
) -> None:
    """Refuse to send a sensitive task to a server, unless the user has allowed it."""
    if not ws.permissions.sends_sensitive and among(ws.store, [task]):
        problem = f"{task.spec.name} is sensitive, and would be sent to {host}"
        raise (Unavailable if is_verifying else BadInput)(problem, f"None of it was sent. {ADVICE}")

"""Decides what becomes of a task with pages whose print OCR could not read."""

from collections.abc import Sequence

from vdrfreeze.catalog import lookup
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import Reporter, counted


def refuse_or_warn(
    task: Task, unread: Sequence[str], pages: int, files: Sequence[str], reporter: Reporter
) -> None:
    """Raise BadInput, unless the pages are illegible and not merely in another script.

    That is so if they were damaged on purpose, or if their languages are known: from the catalog,
    or from the user, if at least half of the task's `pages` have their text.
    """
    problem = f"{task.name}: OCR could not read {counted(len(unread), 'page')} of {pages:,}"
    is_public = task.spec.name.partition("/")[0].partition("@")[0] in lookup.families()
    is_stated = bool(task.spec.languages) and 2 * len(unread) <= pages
    if task.degradation or is_public or is_stated:
        reporter.warn(f"{problem}, such as {unread[0]}. Only their legible words count.")
        return
    tried = ["Latin letters", "Chinese", "Japanese", *(f"Tesseract's {name}" for name in files)]
    raise BadInput(
        f"{problem}. It tried {', '.join(tried)}",
        "Nothing was signed. Name all the pages' languages, as in --language russian --language "
        "english. If most are illegible in any language, give their text, or use --text layer.",
        list(unread),
    )

"""Recognises a folder of documents that has no judgments, and reads it.

Such a task can be rendered, searched and compressed, but it has no score.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze.benchmarks import lock, resolve, sensitive
from vdrfreeze.benchmarks.layouts import (
    judgments_file,
    locate,
    query_list,
)
from vdrfreeze.benchmarks.lock import LockOptions, Planner
from vdrfreeze.benchmarks.resolve import ResolvedTask
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.task import Task
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher

DOCUMENTS = ("documents",)
WITH_QUERIES = ("documents", "questions")
ANY_TABLE = "**.{parquet,csv,tsv,json,jsonl,xlsx,xlsm,xls,xlsb,ods,numbers}{,.gz}"


def with_queries(fetcher: Fetcher, benches: Sequence[Bench]) -> Task | None:
    """Return the task of a lone folder that has queries and no judgments, and else None."""
    resolved = []
    if len(benches) == 1 and Path(benches[0].name).is_dir():
        with suppress(BadInput):  # which reading it as a benchmark will explain
            resolved = resolve.select(benches, ()).tasks
    if len(resolved) != 1 or _roles(fetcher, resolved[0]) != WITH_QUERIES:
        return None
    return read(fetcher, resolved[0], WITH_QUERIES)


def fetch_tasks(fetcher: Fetcher, resolved: Sequence[ResolvedTask]) -> list[Task]:
    """Fetch and read tasks as `lock.fetch_tasks` does, but let a folder lack its judgments."""
    roles = [_roles(fetcher, task) for task in resolved]
    others = [task for task, own in zip(resolved, roles, strict=True) if not own]
    labelled = iter(lock.fetch_tasks(fetcher, others, LockOptions()).tasks)
    return [
        read(fetcher, task, own) if own else next(labelled)
        for task, own in zip(resolved, roles, strict=True)
    ]


def read(fetcher: Fetcher, named: ResolvedTask, roles: Sequence[str] = DOCUMENTS) -> Task:
    """Read only these roles of a folder in the `documents` layout. It gets no lockfile."""
    planner = Planner(fetcher, [named], LockOptions())
    plan = planner.plan(named, roles)
    by_role = lock.fetch_by_role(fetcher, plan.files)
    task = query_list.read(plan.spec, by_role, fetcher.store.path_of)
    sensitive.remember(fetcher.store, [task])
    lock.remember_folder(fetcher.store, task)
    (unread,) = planner.leftovers([plan])
    return replace(task, findings=task.findings + unread)


def _roles(fetcher: Fetcher, named: ResolvedTask) -> tuple[str, ...]:
    """Return the roles that a folder without judgments has, or none for any other benchmark.

    In doubt it returns none, so that a fault in a table of questions is still reported as one.
    """
    spec = named.spec
    source = spec.source_of("questions")
    if not named.is_folder or spec.layout != "documents" or source.folder is None:
        return ()
    if fetcher.locked and named.lockfile.exists():
        return ()
    root = Path(source.folder)
    with suppress(BadInput, OSError):
        paths = list(folders.listing(source, root).entries)
        try:
            found = locate.files_for("questions", spec, paths, lambda: locate.local_card(source))
        except BadInput:
            has_table = "questions" in spec.files or locate.matching(ANY_TABLE, paths)
            return () if has_table else DOCUMENTS
        if locate.files_for(judgments_file.ROLE, spec, paths, str):
            return ()
        pins = [Pin(path, "", 0) for path in found]
        if query_list.is_unlabelled(spec, pins, lambda pin: folders.file_in(root, pin.path)):
            return WITH_QUERIES
    return ()

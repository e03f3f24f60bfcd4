"""Recognises a folder of documents that has no judgments, and reads it.

Such a task can be rendered, searched and compressed, but it has no score.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from vdrfreeze.benchmarks import lock, resolve, sensitive
from vdrfreeze.benchmarks.layouts import documents, locate, pool, question_table
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.lock import LockOptions, Planner
from vdrfreeze.benchmarks.resolve import ResolvedTask
from vdrfreeze.benchmarks.tables import cells, text_file
from vdrfreeze.benchmarks.tables.headers import Columns, plain
from vdrfreeze.benchmarks.tables.reader import PathOf, ReadTable, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Bench, TaskSpec
from vdrfreeze.formats.task import Query, Task
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher

DOCUMENTS = ("documents",)
WITH_QUERIES = ("documents", "questions")
ANY_TABLE = "**.{parquet,csv,tsv,json,jsonl,xlsx,xlsm,xls,xlsb,ods,numbers}{,.gz}"
FINDINGS = {
    **documents.FINDINGS,
    "empty-rows": "rows with no question, left out",
    "unlabelled-queries": "queries with no judgments, which can measure no quality",
}
CITING = ("document", "pages", "evidence")  # the columns in which a question cites its pages
QUERY_NAMES = frozenset(map(plain, cells.QUERY_TEXT))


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
    pins = fetcher.fetch([file for role in plan.files.values() for file in role])
    by_role = {role: [pins[file] for file in listed] for role, listed in plan.files.items()}
    task = _read_files(plan.spec, by_role, fetcher.store.path_of)
    sensitive.remember(fetcher.store, [task])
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
        pins = [Pin(path, "", 0) for path in found]
        if is_unlabelled(spec, pins, lambda pin: folders.file_in(root, pin.path)):
            return WITH_QUERIES
    return ()


def is_unlabelled(spec: TaskSpec, questions: list[Pin], path_of: PathOf) -> bool:
    """Say whether these files hold a query, and surely cite no document.

    A column that we do not know may be the documents', under another name. Raises BadInput if a
    file cannot be read.
    """
    ledger = Ledger(spec, {"questions": questions}, path_of, FINDINGS)
    table = _table(ledger)
    if not any(_query_text(row).strip() and ledger.keeps(row) for row in table.rows):
        return False
    if any(row.cells.get(key) for row in table.rows for key in CITING):
        return False
    return all("document" in one.found or not one.others for one in table.headers.values())


def _read_files(spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf) -> Task:
    """Read the pool and any queries. A query with no id takes its number, from 0."""
    ledger = Ledger(spec, {"questions": []} | files, path_of, FINDINGS)
    pages = [page for document in pool.read(ledger).values() for page in document.pages]
    if not pages:
        raise BadInput(f"{spec.source} has no PDF or image", "Put the documents in that folder.")
    queries: dict[str, Query] = {}
    for number, row in enumerate(_table(ledger).rows):
        text = _query_text(row)
        if not text.strip():
            ledger.add("empty-rows", row.origin)
        elif ledger.keeps(row):
            query_id = cells.text(row, "id") or str(number)
            if queries.setdefault(query_id, Query(query_id, text, number, {})).text != text:
                problem = f"{row.origin}: the id {query_id} already belongs to another question"
                raise BadInput(problem, "Give each question an id of its own.")
    ledger.add("unlabelled-queries", *(f"query {query_id}" for query_id in queries))
    return Task(spec, files, pages, list(queries.values()), ledger.summarise())


def _query_text(row: TableRow) -> str:
    return cells.text(row, "query") or ""


def _table(ledger: Ledger) -> ReadTable:
    """Read the questions as a table that need cite no document, or else as one query a line."""
    pins = ledger.files["questions"]
    if len(pins) == 1 and text_file.extension(pins[0].path) == "txt" and not ledger.spec.columns:
        (pin,) = pins
        content = text_file.read(ledger.path_of(pin), pin.path, ledger.encoding).content
        lines = [(n, line.strip()) for n, line in enumerate(content.split("\n"), 1) if line.strip()]
        if not any(_is_header(line) for _, line in lines):
            return ReadTable(
                [TableRow(pin, "line", n, {"query": line}) for n, line in lines], [], {}
            )
    usual = question_table.columns(ledger.spec, review=False)
    required = dict(usual.required)
    optional = {**usual.optional, "document": required.pop("document")}
    return ledger.read("questions", Columns(required, optional))


def _is_header(line: str) -> bool:
    """Say whether a line has tabs or names the column of queries, as only a table's would."""
    return "\t" in line or not QUERY_NAMES.isdisjoint(map(plain, re.split("[,;|]", line)))

"""Pools the top pages of some results, and finds the file that holds the grades for them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from vdrfreeze.benchmarks import lock, reload, resolve, sensitive
from vdrfreeze.benchmarks.layouts import judgments_file, readers
from vdrfreeze.benchmarks.layouts.judgments_file import Entered
from vdrfreeze.catalog.identity import PinnedTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin, Record
from vdrfreeze.formats.benchmark import Bench, TaskSpec
from vdrfreeze.formats.manifest import PREDICATE_TYPE
from vdrfreeze.formats.task import Query, Task
from vdrfreeze.results.result import Result, TopPages
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows import show
from vdrfreeze.workflows.labelling.sheet import Cells, OwnSheet
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

POOL_FILE = "pool.json"
SPELLINGS = {
    "query": judgments_file.COLUMNS.required["query-id"],
    "page": judgments_file.COLUMNS.required["page"],
    **{name: [name] for name in ("grade", "by", "task", "question", "reworded", "prompt")},
}


class SurveyPool(Record, frozen=True):
    """What the systems found for a folder's queries, when those had no judgments to sign."""

    format: Literal["vdrfreeze-pool"]
    version: Literal[1]
    spec: TaskSpec
    files: dict[str, list[Pin]]
    rankings: list[dict[str, list[str]]]  # for each system and index: pages by the query's id


class Pooled:
    """A task as its own files have it now, its pooled pages, and its file of judgments."""

    def __init__(self, ws: Workspace, task: Task, path: Path, names_task: bool) -> None:
        self.task = task
        self.sheet = OwnSheet(ws.store, path, SPELLINGS)
        self.pages: dict[str, dict[str, None]] = defaultdict(dict)  # by query, in order
        self.queries = {query.id: query for query in judgments_file.all_queries(task)}
        self._task_cell = {"task": task.spec.name} if names_task else {}
        if self.sheet.exists and not judgments_file.is_one(Pin(path.name, "", 0), path):
            advice = "Rename it. A file of judgments has the columns query, page, grade and by."
            raise BadInput(f"{path} holds something other than judgments", advice)

    def entered(self) -> list[Entered]:
        """Return what the file says now."""
        path = self.sheet.path
        return (
            judgments_file.read(self.task, Pin(path.name, "", 0), path) if self.sheet.exists else []
        )

    def fill_empty_pools(self) -> None:
        """Give a query for which nothing was found any page, or it would not count as a miss."""
        for query, found in self.pages.items():
            if not found and not self.queries[query].grades:
                found[self.task.pages[0].id] = None

    def graded(self, entered: Sequence[Entered]) -> list[Query]:
        """Return the queries that are pooled and not dropped, as these rows leave them."""
        queries = judgments_file.all_queries(judgments_file.apply(self.task, entered))
        return [query for query in queries if query.id in self.pages]

    def row(self, query: str, page: str, grade: object, by: str, **more: str) -> Cells:
        """Return a row for the file."""
        cells = {"query": query, "page": page, "grade": str(grade), "by": by, **self._task_cell}
        return cells | {"question": " ".join(self.queries[query].text.split()), **more}


class PoolOptions(NamedTuple):
    """Whose top pages to pool. The fields mirror the flags."""

    results: Sequence[Path]
    top: int = 10
    copies: Sequence[Path] = ()
    out: Path | None = None  # the file of judgments, for a benchmark that is not a folder


def pooled(ws: Workspace, options: PoolOptions) -> list[Pooled]:
    """Return each task of these results once. An earlier version's pages count for today's task."""
    by_place: dict[tuple[str, Path], Pooled] = {}
    for task, rankings in _rankings(options.results):
        folder = _folder(ws.store, task, options.copies)
        path = _file_in(folder) if folder else options.out or Path(judgments_file.NAME)
        if folder and options.out:
            raise BadInput(f"the judgments of {task.spec.name} go in {path}", "Leave out --out.")
        if (task.spec.name, path) not in by_place:
            now, is_alone = _as_it_is(ws, task, folder, options.copies)
            by_place[task.spec.name, path] = Pooled(ws, now, path, not is_alone)
        own = by_place[task.spec.name, path]
        pool = {page.id for page in own.task.pages}
        now_called = _ids_now(ws.store, task, own)
        for ranking in rankings:
            for query, pages in ranking.items():
                if query in now_called:
                    kept = (page for page in pages[: options.top] if page in pool)
                    own.pages[now_called[query]].update(dict.fromkeys(kept))
    if not any(own.pages for own in by_place.values()):
        raise BadInput("these results rank none of today's queries", "Score the systems again.")
    for own in by_place.values():
        own.fill_empty_pools()
    return list(by_place.values())


def _rankings(given: Sequence[Path]) -> Iterator[tuple[PinnedTask, list[TopPages]]]:
    surveys = [path for path in given if (path / POOL_FILE).is_file()]
    for path in surveys:
        try:
            ranked = msgspec.json.decode((path / POOL_FILE).read_bytes(), type=SurveyPool)
        except msgspec.DecodeError as error:
            raise BadInput(
                f"{path / POOL_FILE} is damaged: {error}", "Run `eval` again."
            ) from error
        yield ranked, list(ranked.rankings)
    others = [path for path in given if path not in surveys]
    for folder in show.find_results(others) if others else ():
        if signed_result.read(folder).statement.predicate_type == PREDICATE_TYPE:
            result = Result.load(folder)
            for task in result.manifest.tasks:
                if not task.variant:
                    yield task, [scored.top_pages() for scored in result.scores(task.name)]


def _folder(store: Store, task: PinnedTask, copies: Sequence[Path]) -> Path | None:
    """Return where a benchmark that is a folder lies."""
    name = task.spec.source.folder
    if name is None or task.spec.layout == "paired":
        return None
    places = [one for one in copies if one.is_dir()][:1] or lock.remembered_folders(store, task)
    if len(places) > 1:
        problem = f"several folders hold the documents of {name}"
        raise BadInput(
            problem, "Name the one for the grades with --from DIR.", list(map(str, places))
        )
    if not places and not Path(name).is_dir():
        raise Unavailable(f"the folder {name} is not here", "Name it with --from DIR.")
    return places[0] if places else Path(name)


def _file_in(folder: Path) -> Path:
    """Return a folder's file of judgments, in whatever case it is spelt."""
    own = (path for path in folder.iterdir() if path.name.lower() == judgments_file.NAME)
    return next(own, folder / judgments_file.NAME)


def _as_it_is(
    ws: Workspace, task: PinnedTask, folder: Path | None, copies: Sequence[Path]
) -> tuple[Task, bool]:
    """Read a task without its judgments, and say whether its file of judgments is for it alone."""
    spec = task.spec
    if folder is None:
        reload.obtain(ws.store, spec.sourced(task.files), copies)
        return readers.without_judgments_file(spec, task.files, ws.store.path_of), False
    named = resolve.select(
        [Bench(f"{folder}/", {**spec.reading, "languages": spec.languages})], ()
    ).tasks
    own = (
        named[0] if len(named) == 1 else next((t for t in named if t.spec.name == spec.name), None)
    )
    if own is None:
        raise BadInput(f"{folder} has no task {spec.name}", "Name its folder with --from DIR.")
    plan = lock.Planner(ws.fetcher, [own], lock.LockOptions()).plan(own)
    by_role = lock.fetch_by_role(ws.fetcher, plan.files)
    now = readers.without_judgments_file(
        plan.spec, by_role | {judgments_file.ROLE: []}, ws.store.path_of
    )
    if sensitive.page_files(now).isdisjoint(sensitive.page_files(task)):
        raise BadInput(f"{folder} has other pages than were ranked", "Score the systems again.")
    return now, len(named) == 1


def _ids_now(store: Store, then: PinnedTask, own: Pooled) -> dict[str, str]:
    """Map the ids that queries had when they were ranked to those that they have now."""
    asked = ("questions", "queries")
    if all(then.files.get(role) == own.task.files.get(role) for role in asked):
        return {query: query for query in own.queries}
    reload.obtain(store, then.spec.sourced(then.files))
    earlier = readers.without_judgments_file(
        then.spec, then.files | {judgments_file.ROLE: []}, store.path_of
    )
    by_text = {query.text: query.id for query in own.queries.values()}
    return {q.id: by_text[q.text] for q in judgments_file.all_queries(earlier) if q.text in by_text}

"""`inspect`: counts a benchmark's queries and pages, decodes every page, and lists its faults."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import filterfalse

from msgspec.structs import replace

from vdrfreeze.benchmarks import resolve, unlabelled
from vdrfreeze.catalog import identity
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.content.text import language_files, pp_ocr, tesseract
from vdrfreeze.content.text.stage import needs_of
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench, Counts, Group
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import TaskCounts
from vdrfreeze.formats.task import Task
from vdrfreeze.results import publish
from vdrfreeze.workspace.workspace import Workspace


class OcrWork(Record, frozen=True):
    """What OCR has to do before a text system can search a task, under --text auto."""

    pages: int
    seconds: int  # an estimate, for this machine's threads
    language_files: list[str]  # the names of Tesseract's
    missing_files: list[str]  # those that are neither pinned nor installed


class TaskFacts(Record, frozen=True):
    """What is known about one task, or about a group of them. `list` and `fetch` show it too."""

    name: str
    layout: str
    license: str | None
    counts: TaskCounts
    findings: list[Finding] = []
    borrowed_name: bool = False  # it bears a catalog name, and is not the catalog's
    ocr: OcrWork | None = None  # `inspect` alone looks

    @property
    def shown_name(self) -> str:
        """The name, marked if it is borrowed."""
        return f"{self.name} ({identity.BORROWED})" if self.borrowed_name else self.name

    @classmethod
    def of(cls, task: Task, page_findings: Sequence[Finding] = ()) -> "TaskFacts":
        """Describe a task that was read, adding any findings from rendering its pages."""
        findings = [*task.findings, *page_findings]
        counts = publish.task_counts(task)
        is_borrowed = identity.borrows_name(task)
        return cls(task.name, task.spec.layout, task.spec.license, counts, findings, is_borrowed)


class Facts(Record, frozen=True):
    """What is known about some benchmarks."""

    tasks: list[TaskFacts]
    totals: list[TaskFacts]  # where the makers count several tasks together


def inspect(ws: Workspace, benches: Sequence[Bench]) -> Facts:
    """Read every task and decode every page. A page that cannot be decoded is a finding here.

    A task's pages are left alone unless all of them have images.
    """
    resolved, groups = resolve.select(benches, (), ws.fetcher)
    tasks = unlabelled.fetch_tasks(ws.fetcher, resolved)
    with_images = [task for task in tasks if all(page.location for page in task.pages)]
    renderer = PageRenderer(ws)
    renderer.render(RenderRequest.of(page, task) for task in with_images for page in task.pages)
    page_findings = {task.name: renderer.findings(task) for task in with_images}
    facts = [TaskFacts.of(task, page_findings.get(task.name, [])) for task in tasks]
    for number, task in enumerate(tasks):
        with suppress(BadInput):  # a page that cannot be read is among the findings
            rows, files = needs_of(ws, task)
            cores = max(1, min(len(rows), ws.machine.threads))
            seconds = round(
                len(rows) * (tesseract if files else pp_ocr).CORE_SECONDS_A_PAGE / cores
            )
            missing = list(filterfalse(language_files.is_at_hand, files))
            facts[number] = replace(facts[number], ocr=OcrWork(len(rows), seconds, files, missing))
    return Facts(facts, group_totals(groups, facts))


def group_totals(groups: Sequence[Group], tasks: Sequence[TaskFacts]) -> list[TaskFacts]:
    """Add up the counts of each group that has official ones, and all of whose tasks are given.

    A group has no local total unless each of its tasks has local counts.
    """
    by_name = {task.name: task for task in tasks}
    totals = []
    for group in groups:
        if group.official is None or not by_name.keys() >= set(group.tasks):
            continue
        members = [by_name[name] for name in group.tasks]
        local = [task.counts.local for task in members if task.counts.local]
        total = Counts(
            queries=sum(counts.queries for counts in local),
            pages=sum(counts.pages for counts in local),
            qrels=sum(counts.qrels for counts in local),
        )
        counts = TaskCounts(total if len(local) == len(members) else None, group.official)
        first = members[0]
        is_borrowed = any(task.borrowed_name for task in members)
        totals.append(TaskFacts(group.name, first.layout, first.license, counts, [], is_borrowed))
    return totals

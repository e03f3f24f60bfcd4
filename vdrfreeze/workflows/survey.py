"""`eval` of a folder whose queries have no judgments. It measures no quality, and signs nothing.

It gives each index's size and its overlap with `full`, and pools the top pages in a sheet to label.
"""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

import msgspec
from msgspec.structs import replace

from vdrfreeze import files, text
from vdrfreeze.benchmarks import prepare, protocol_task, sensitive
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Record, Source
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.task import Task
from vdrfreeze.outputs.folder import OutputFolder, require_new
from vdrfreeze.report.exports import File
from vdrfreeze.results.result import overlap
from vdrfreeze.systems import costs
from vdrfreeze.systems.base import FULL, Run
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.workflows import steps
from vdrfreeze.workflows.export.top_pages import PageImages
from vdrfreeze.workflows.labelling import pools
from vdrfreeze.workflows.plan import Plan
from vdrfreeze.workflows.sample import GITIGNORE
from vdrfreeze.workflows.steps import OnFailure, Step
from vdrfreeze.workspace.workspace import Workspace

SHEET = "to-label.csv"
COLUMNS = ("id", "query", "document", "pages", "relevance", "picture")
POOL_DEPTH = 5  # the top pages that each system and index adds to the sheet
NO_QUALITY = (
    "These queries have no judgments, so this is no measure of quality, and nothing was signed. "
    "The overlap says only how much of the top 10 of `full` an index keeps, right or wrong."
)
NEED_JUDGMENTS = {
    "protocols": "--protocol",
    "variants": "--variant",
    "corrections": "--corrections",
    "verdicts": "--verdicts",
    "leakage": "--leakage",
    "degrade": "--degrade",
}


class IndexRow(Record, frozen=True):
    """What is known of one index of one system without judgments."""

    system: str
    index: str
    bytes_per_page: float | None
    rescore_bytes_per_page: float | None  # on disk, if the index has two stages
    overlap_with_full: float | None


class Survey(Record, frozen=True):
    """What `eval --json` prints for a folder with no judgments."""

    task: str
    queries: int
    pages: int
    rows: list[IndexRow]
    findings: list[Finding]
    sheet: str
    pages_to_label: int
    measures_quality: bool = False
    note: str = NO_QUALITY


def survey(ws: Workspace, plan: Plan, read: Task, on_failure: OnFailure | None) -> Survey:
    """Have each system rank the task, with `full` among its indexes, and write the sheet."""
    asked = {flag: getattr(plan.tasks, field) for field, flag in NEED_JUDGMENTS.items()}
    for flag in (flag for flag, value in (asked | {"policy": plan.policy}).items() if value):
        problem = f"{flag} needs a score, and the queries of {read.name} have no judgments"
        raise BadInput(problem, f"Leave {flag} out, or add the columns document and pages.")
    folder = _folder(plan.out, read.name)
    task = as_ranked(read, plan.tasks)
    members = {
        label: one._replace(spec=_with_full(one.spec)) for label, one in plan.systems.items()
    }
    planned = steps.of_plan(ws, plan._replace(systems=members))
    steps.require_room(ws, planned, [task])

    def rank(step: Step, parents: list[list[Run]]) -> list[Run]:
        rankings = [runs[0].rankings.main for runs in parents]
        runs = list(step.system.retrieve([task], lambda _: rankings))
        costs.whole(step.ws, runs[0], True, ())  # which notes what reading the pages took
        return runs

    by_system = steps.in_order(planned, rank, on_failure)
    if not by_system:
        raise Unavailable("every system failed, so there are no pages to label")
    runs = [run for own in by_system.values() for run in own]
    findings = {one.kind: one for one in chain(read.findings, *(run.findings for run in runs))}
    pooled = _pooled([run.rankings.main for run in runs])
    images: PageImages | None = PageImages(ws)
    if sensitive.among(ws.store, [read]):
        ws.reporter.note(f"{read.name} is sensitive, so the sheet has no pictures")
        images = None
    OutputFolder(folder, "sheet", force=False).write(
        chain([_pool_file(read, runs)], _files(images, task, pooled))
    )
    first_stages = [label for label in by_system if not plan.systems[label].spec.parents]
    return Survey(
        task=read.name,
        queries=len(task.queries),
        pages=len(task.pages),
        rows=[row for label in first_stages for row in _rows(label, by_system[label])],
        findings=list(findings.values()),
        sheet=str(folder / SHEET),
        pages_to_label=sum(map(len, pooled)),
    )


def _with_full(spec: SystemSpec) -> SystemSpec:
    return replace(spec, indexes=[*spec.indexes, FULL]) if spec.indexes else spec


def as_ranked(task: Task, options: EvalOptions) -> ProtocolTask:
    """Return the task as the systems get it."""
    return protocol_task.apply_protocol(STANDARD, prepare.at_dpi(task, options.dpi))


def _folder(out: Path | None, name: str) -> Path:
    """Return where the sheet goes: a new or empty folder, since an earlier one may hold labels."""
    if out is None:
        numbered = files.numbered(Path("review"), f"{files.safe_name(name)}-to-label")
        return next(folder for folder in numbered if not folder.exists())
    require_new(out, "It may hold labels. Give --out a new folder.")
    return out


def _rows(system: str, runs: Sequence[Run]) -> Iterator[IndexRow]:
    top = {run.label: {one.query: one.pages for one in run.rankings.main} for run in runs}
    for run in runs:
        pages = len(run.task.whole.pages)
        if run.facts is None:
            yield IndexRow(system, run.label, run.size / pages if run.size else None, None, None)
            continue
        on_disk = run.facts.full_size / pages if "rescore=" in run.label else None
        shared = overlap(top[run.label], top[FULL])
        yield IndexRow(system, run.label, run.facts.size / pages, on_disk, shared)


def _pooled(runs: Sequence[Sequence[Ranking]]) -> list[list[str]]:
    """Return each query's top pages under any of the runs, in the order of their best ranks."""
    pooled = []
    for of_query in zip(*runs, strict=True):
        by_rank = zip_longest(*(ranking.pages[:POOL_DEPTH] for ranking in of_query))
        pooled.append(list(dict.fromkeys(page for rank in by_rank for page in rank if page)))
    return pooled


def _pool_file(task: Task, runs: Sequence[Run]) -> File:
    """Return the file from which `judge` and `label` take the pages, as from a result."""
    rankings = [{one.query: one.pages for one in run.rankings.main} for run in runs]
    spec = task.spec.with_all_sources(Source.public)
    return pools.POOL_FILE, msgspec.json.encode(
        pools.SurveyPool("vdrfreeze-pool", 1, spec, task.files, rankings)
    )


def _files(
    images: PageImages | None, task: ProtocolTask, pooled: Sequence[list[str]]
) -> Iterator[File]:
    """Yield the pictures and the sheet, which is a questions.csv with no relevance yet."""
    pictures = images.add(task, {page for pages in pooled for page in pages}) if images else {}
    by_id = {page.id: page for page in task.pages}
    first_page = 1 if task.base.spec.first_page is None else task.base.spec.first_page
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow(COLUMNS)
    for query, pages in zip(task.queries, pooled, strict=True):
        for page in map(by_id.__getitem__, pages):
            number = first_page + (page.location.index if page.location else 0)
            names = (query.id, query.text, page.document or "")
            writer.writerow([*map(text.guarded, names), number, "", pictures.get(page.id, "")])
    yield ".gitignore", GITIGNORE
    yield from images.files() if images else ()
    yield SHEET, out.getvalue().encode("utf-8-sig")

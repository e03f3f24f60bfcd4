"""`score --run`: another system's rankings get our counts, metrics and signature."""

from pathlib import Path

from vdrfreeze.benchmarks import runs
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.ranking import PoolPage, Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task
from vdrfreeze.workflows import searching, signing, trials
from vdrfreeze.workflows.results import Published, ResultBuilder
from vdrfreeze.workflows.workspace import Workspace

INDEX = "imported"
FINDINGS = {
    "unranked-queries": "queries that the run lacks, which score 0",
    "unknown-queries": "queries of the run that the task lacks, ignored",
    "unknown-pages": "pages of the run that the pool lacks, counted as not relevant",
}

Run = dict[str, dict[str, float]]


def score(
    workspace: Workspace, scope: trials.Scope, given: Path, key: Path | None, out: Path | None
) -> Published:
    if not given.exists():
        raise Unavailable(f"there is no file {given}", "Check the path after --run.")
    builder = ResultBuilder(workspace, signing.signer(key, workspace.reporter), out)
    prepared = trials.prepare(workspace, scope)
    names = list(dict.fromkeys(view.task.spec.name for view in prepared.views))
    if len(names) > 1 and not given.is_dir():
        raise BadInput(
            f"a run file ranks one pool, and this is {len(names)} tasks",
            "Name one task, or give --run a folder that holds <task>.trec for each.",
            names,
        )
    pins = {}
    for views in prepared.by_task:
        task = views[0].task
        path = given / f"{task.spec.name}.trec" if given.is_dir() else given
        run = _in_own_ids(runs.read(path), task)
        name = path.relative_to(given).as_posix() if given.is_dir() else path.name
        pins[name] = Pin.of(name, path)
        findings = _findings(task, run, path)
        pool = [PoolPage(page.id, None, None) for page in task.pages]
        scores = [builder.score(view, INDEX, pool, _ranked(view, run)) for view in views]
        builder.add(task, scores, findings, drawn=False)
    record = SystemRecord("imported-run", given.name, files=list(pins.values()))
    return builder.publish(record, prepared.groups, None)


def _in_own_ids(run: Run, task: Task) -> Run:
    """Also accept ids as `export --format trec` spells them."""
    ids = [*(page.id for page in task.pages), *(query.id for query in task.queries)]
    own = {runs.token(name): name for name in ids} | {name: name for name in ids}
    return {
        own.get(q, q): {own.get(p, p): s for p, s in scores.items()} for q, scores in run.items()
    }


def _ranked(view: ProtocolTask, run: Run) -> list[list[Ranking]]:
    """Order the run by the protocol's rules, as our own scores would be."""
    row_of = {page.id: row for row, page in enumerate(view.task.pages)}
    by_id: dict[int, Ranking] = {}
    by_row: dict[int, Ranking] = {}
    for pages, queries in searching.candidates(view):
        outside = row_of.keys() - {view.pages[place].id for place in pages}
        for place in queries:
            scores = {
                p: s for p, s in run.get(view.queries[place].id, {}).items() if p not in outside
            }
            if view.protocol.raises_negative_scores:
                scores = {p: max(s, 0.0) if row_of.get(p) else s for p, s in scores.items()}
            in_row_order = sorted(scores, key=lambda page: row_of.get(page, len(row_of)))
            for rankings, tied in ((by_id, sorted(scores, reverse=True)), (by_row, in_row_order)):
                order = sorted(tied, key=scores.__getitem__, reverse=True)  # which is stable
                rankings[place] = searching.cut(view, place, order, [scores[p] for p in order])
    wanted = [by_id, by_row] if view.protocol.mrr_ties == "row-order" else [by_id]
    return [[rankings[place] for place in sorted(rankings)] for rankings in wanted]


def _findings(task: Task, run: Run, path: Path) -> list[Finding]:
    queries, pages = [query.id for query in task.queries], {page.id for page in task.pages}
    ranked = {page for scores in run.values() for page in scores}
    if run.keys().isdisjoint(queries) or ranked.isdisjoint(pages):
        raise BadInput(
            f"{path} shares no query or no page with {task.name}",
            "Check that the run uses the task's ids.",
            [
                f"the run has query {min(run)} and page {min(ranked)}",
                f"the task has query {queries[0]} and page {min(pages)}",
            ],
        )
    findings = Findings(FINDINGS)
    findings.add("unranked-queries", *(f"query {name}" for name in queries if name not in run))
    findings.add("unknown-queries", *(f"query {name}" for name in sorted(run.keys() - queries)))
    findings.add("unknown-pages", *sorted(ranked - pages))
    return findings.summarise()

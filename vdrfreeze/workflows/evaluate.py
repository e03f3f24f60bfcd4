"""`eval` and `score --run`: prepares the tasks, has a system rank them, measures, and signs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from vdrfreeze import canonical, parallel
from vdrfreeze.benchmarks import unlabelled
from vdrfreeze.benchmarks.prepare import PreparedTasks, prepare_tasks
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.catalog import identity
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.benchmark import data_id
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.json_files import json_lines
from vdrfreeze.formats.manifest import (
    FILE_NAME,
    Costs,
    Digests,
    History,
    Manifest,
    Score,
    TaskResult,
    result_id,
)
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.task import Task, count
from vdrfreeze.metrics import derived, means, ties
from vdrfreeze.report import columns
from vdrfreeze.report.leaderboard import board, entries
from vdrfreeze.results import keyring, publish
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.results.seal import ResultWriter
from vdrfreeze.systems import costs as system_costs
from vdrfreeze.systems.base import Run
from vdrfreeze.verifier import kinds, signed_result
from vdrfreeze.verifier.parents import source, total_size
from vdrfreeze.workflows import steps, survey
from vdrfreeze.workflows.plan import Plan
from vdrfreeze.workflows.steps import OnFailure, Step, Steps
from vdrfreeze.workflows.survey import Survey
from vdrfreeze.workspace.store import history
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

LINES_AT_ONCE = 8192


class Evaluated(NamedTuple):
    """What came of a plan: its signed results or, for a folder with no judgments, a survey."""

    results: list[Result]
    signer: keyring.Signer | None = None
    survey: Survey | None = None

    @property
    def public_key(self) -> Path | None:
        """The file of the key that verifies the results, unless `verify` finds it by itself."""
        return self.signer.public_path if self.signer else None

    def as_json(self) -> object:
        """Return what `eval --json` prints: the one result, or all of them under "results"."""
        documents = list(map(as_json, self.results))
        return self.survey or (documents[0] if len(documents) == 1 else {"results": documents})


def evaluate(
    ws: Workspace, plan: Plan, key: Path | None, on_failure: OnFailure | None = None
) -> Evaluated:
    """Score a plan's systems on its tasks, and sign each result with `key`."""
    if unjudged := unlabelled.with_queries(ws.fetcher, plan.tasks.benches):
        return Evaluated([], survey=survey.survey(ws, plan, unjudged, on_failure))
    planned = steps.of_plan(ws, plan)
    signer = keyring.signer(key, ws.reporter)
    # Where one failure stops all, one message names every file that is missing.
    together = [] if on_failure else steps.runnable(planned)
    files = [file for step in together for file in step.system.required_files()]
    prepared = prepare_tasks(ws.fetcher, plan.tasks, files)
    return Evaluated(list(score(ws, planned, prepared, signer, on_failure).values()), signer)


def unsigned(ws: Workspace, plan: Plan) -> dict[str, Any]:
    """Return what --json would print, but keep no vectors and sign no folder."""
    if unjudged := unlabelled.with_queries(ws.fetcher, plan.tasks.benches):
        problem = f"the queries of {unjudged.name} have no judgments, so there is no score"
        raise BadInput(problem, "Run `vdrfreeze eval` on it, and then `label` or `judge`.")
    passing = ws.passing()
    members = {
        label: one._replace(out=passing.store.root / "results" / str(number))
        for number, (label, one) in enumerate(plan.systems.items())
    }
    planned = steps.of_plan(passing, plan._replace(systems=members))
    results = score(passing, planned, prepare_tasks(ws.fetcher, plan.tasks), keyring.throwaway())
    documents = [as_json(one) | {"path": None, "signer": None} for one in results.values()]
    return documents[0] if len(documents) == 1 else {"results": documents}


def score(
    ws: Workspace,
    planned: Steps,
    prepared: PreparedTasks,
    signer: keyring.Signer,
    on_failure: OnFailure | None = None,
) -> dict[str, Result]:
    """Have each system rank the tasks, and return its signed result by its label."""
    publish.require_distinct_names(prepared.groups, [task.base for task in prepared.tasks])
    for step in steps.runnable(planned):
        publish.require_verifiable(prepared.tasks, len(step.system.indexes))
    steps.require_room(ws, planned, prepared.tasks)
    return steps.in_order(planned, partial(_result, prepared, signer), on_failure)


def as_json(result: Result) -> dict[str, Any]:
    """Return a new result as --json prints it: its manifest, its folder and the derived figures."""
    result = result.with_metrics(())
    manifest = result.manifest
    document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(manifest))
    for task, shown in zip(manifest.tasks, document["tasks"], strict=True):
        shown["borrowed_name"] = identity.borrows_name(task)
        for scored, figures in zip(result.scores(task.name), shown["results"], strict=True):
            figures |= derived.trade_off(task, scored.score)._asdict()
            own = columns.figures([scored])  # of which the costs vary, and so stay under "run"
            figures |= {key: own[key] for key in own if key not in columns.STATED}
    group = entries.groups([result])[0]
    metric = board.own_metric(group)
    return {
        "result_id": manifest.result_id,
        "metric": metric,
        "score": group.entries[0].mean(metric, group.weights),
        "path": str(result.path),
        "signer": result.signed.signers[0],
        **document,
        "robustness": msgspec.to_builtins(derived.robustness(manifest)),
    }


def _result(
    prepared: PreparedTasks, signer: keyring.Signer, step: Step, parents: Sequence[Result]
) -> Result:
    """Have one system rank every task, and measure and sign its runs."""
    system, ws = step.system, step.ws
    writer = ResultWriter(ws.store, signer, step.out, step.name)
    if prepared.leakage:  # so that a verifier can tell which queries the audit's id stands for
        audit = replace(prepared.leakage, source=None, run=None)
        writer.add("leakage", canonical.encode(audit) + b"\n")
    if parents:
        carried = sum((parent.path / FILE_NAME).stat().st_size for parent in parents)
        publish.require_verifiable(prepared.tasks, len(system.indexes), carried)
    for parent in parents:
        writer.carry(parent.signed)

    def sources(task: ProtocolTask) -> list[Scored]:
        names = (task.base.name, task.protocol.name)
        return [Scored(one, *source(one.manifest, *names)) for one in parents]

    scores: dict[str, list[Score]] = defaultdict(list)
    findings: dict[str, Sequence[Finding]] = {}
    costs: dict[str, dict[str, Costs]] = defaultdict(dict)
    for run in system.retrieve(
        prepared.tasks, lambda task: [one.rankings() for one in sources(task)]
    ):
        if parents:  # whose indexes it needs
            run = run._replace(size=total_size([one.score for one in sources(run.task)]))
        name = run.task.base.name
        scores[name].append(_measure(run, writer))
        findings.setdefault(name, run.findings)
        if run.label not in costs[name]:
            of_parents = [one.costs for one in sources(run.task)]
            if whole := system_costs.whole(ws, run, bool(scores[name][-1].images), of_parents):
                costs[name][run.label] = whole

    parent_manifests = [parent.manifest for parent in parents]
    record, provider, kernel = system.describe(parent_manifests)
    tasks = {task.base.name: task.base for task in prepared.tasks}
    results = [_task_result(task, scores[n], findings[n]) for n, task in tasks.items()]
    metadata = replace(
        publish.run_metadata(ws, rendered_pdfs=any(task.render for task in results)),
        provider=provider,
        kernel=kernel,
        costs={name: own for name, own in costs.items() if own},
        history=_record_history(ws.for_pages.store, record, results),
        name=step.name,
    )
    manifest = Manifest(
        result_id=result_id(record, results, parent_manifests),
        system=record,
        summary=publish.averages(prepared.groups, results),
        tasks=results,
        run=metadata,
        parents=parent_manifests,
    )
    path = writer.seal(kinds.RETRIEVAL, manifest, results[0].name)
    return Result(signed_result.read(path, [signer.key.public_key()]), manifest, manifest.name)


def _measure(run: Run, writer: ResultWriter) -> Score:
    """Measure a run against its judgments, and add the files that the score names to the result."""
    task = run.task
    judgments = task.judgments()
    main, for_mrr = run.rankings
    pool = iter(run.pool)
    first = next(pool)
    pool_lines = map(json_lines, parallel.batches(chain([first], pool), LINES_AT_ONCE))
    digests = Digests(
        pool=writer.add_pieces("pool", pool_lines),
        judgments=writer.add("judgments", json_lines(judgments)),
        rankings=writer.add("rankings", json_lines(main)),
        mrr_rankings=None if for_mrr is None else writer.add("rankings", json_lines(for_mrr)),
    )
    tie_note = ties.note(judgments, main, task.protocol, task.base.spec.metric)
    score = Score(
        **asdict(means.over_queries(judgments, main, for_mrr, task.protocol)),
        index=run.label,
        protocol=task.protocol.name,
        counts=count(task.pages, task.queries),
        digests=digests,
        images=task.protocol.images if first.pixels else None,
        text=run.text or msgspec.UNSET,
        languages=msgspec.UNSET if run.languages is None else run.languages,
        notes=[tie_note] if tie_note else [],
    )
    pages = score.counts.pages if score.has_chunks else len(task.pages)
    if run.facts is None:
        per_page = None if run.size is None else run.size / pages
        return replace(
            score, bytes=run.size, bytes_per_page=per_page, notes=[*run.notes, *score.notes]
        )
    query_vectors = writer.add("query-vectors", run.facts.query_vectors, "txt")
    return replace(
        score,
        digests=replace(digests, query_vectors=query_vectors, index_vectors=run.facts.digest),
        vectors=run.facts.vectors,
        bytes=run.facts.size,
        bytes_per_page=run.facts.size / pages,
        full_bytes=run.facts.full_size,
        notes=run.facts.notes + score.notes,
    )


def _task_result(task: Task, scores: list[Score], run_findings: Sequence[Finding]) -> TaskResult:
    """Assemble a task's entry. A variant does not repeat the findings of its original's run."""
    reads_pages = any(score.images or score.text for score in scores)
    return TaskResult(
        name=task.name,
        variant=task.variant,
        counts=publish.task_counts(task),
        findings=[
            one.public() for one in (*task.findings, *([] if task.variant else run_findings))
        ],
        results=scores,
        spec=task.spec.with_all_sources(Source.public),
        files=task.files,
        render=task.spec.render if reads_pages and task.has_pdfs else None,
        change=task.change,
        shared_facets=task.shared_facets or msgspec.UNSET,
        model_judges=task.model_judges or msgspec.UNSET,
    )


def _record_history(
    store: Store, system: SystemRecord, results: Sequence[TaskResult]
) -> dict[str, History]:
    """Add this run to the store's record of what it has scored, and return the totals by task."""
    return {
        task.name: history.record(
            store,
            data_id(task.spec, task.files),
            system.history_key,
            [(task.render, score.index, score.protocol) for score in task.results],
        )
        for task in results
        if not task.variant
    }

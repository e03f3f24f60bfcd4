"""`eval` and `score --run`: prepares the tasks, has a system rank them, measures, and signs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from vdrfreeze import canonical, parallel
from vdrfreeze.attest import keyring
from vdrfreeze.catalog import identity
from vdrfreeze.choices import TextMode
from vdrfreeze.encoders import families
from vdrfreeze.errors import BadInput, VdrfreezeError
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
from vdrfreeze.pipeline import forecast, manifest_size, publish, seal
from vdrfreeze.pipeline.data.prepare import EvalOptions, PreparedTasks, prepare_tasks
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.encode import Model
from vdrfreeze.pipeline.embed.from_text import source_for
from vdrfreeze.pipeline.embed.precomputed import PrecomputedSource
from vdrfreeze.pipeline.embed.python_object import ObjectModel
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.pipeline.models import library_model
from vdrfreeze.pipeline.seal import ResultWriter
from vdrfreeze.pipeline.text.stage import TextStage
from vdrfreeze.report import overlap
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.store import history
from vdrfreeze.store.home import Store
from vdrfreeze.systems import bm25
from vdrfreeze.systems.base import Run, System
from vdrfreeze.systems.derived import DerivedSystem
from vdrfreeze.systems.late_interaction import LateInteraction
from vdrfreeze.verifier import kinds, signed_result

LINES_AT_ONCE = 8192


class SystemOptions(NamedTuple):
    """Which system `eval` is to run. The fields mirror the flags."""

    encoder: object = None  # a name, a folder, a caller's own object, or None for the default
    settings: Sequence[str] = ()
    embeddings: Path | None = None
    indexes: Sequence[str] = ()
    text: TextMode | None = None  # None: auto


class Published(NamedTuple):
    """A result that was just signed."""

    manifest: Manifest
    path: Path
    signer: keyring.Signer

    def overlaps(self) -> dict[tuple[str, str, str], float | None]:
        """Return each score's overlap with `full`, by its task, index and protocol."""
        signed = signed_result.read(self.path)
        return {
            (task.name, one.index, one.protocol): overlap.of_score(signed, self.manifest, task, one)
            for task in self.manifest.tasks
            for one in task.results
        }

    def as_json(self) -> dict[str, Any]:
        """Return what --json prints: the manifest, where it lies, and the derived figures."""
        document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self.manifest))
        overlaps = self.overlaps()
        for task, shown in zip(self.manifest.tasks, document["tasks"], strict=True):
            shown["borrowed_name"] = identity.borrows_name(task)
            for score, figures in zip(task.results, shown["results"], strict=True):
                figures |= derived.trade_off(task, score)._asdict()
                figures["overlap_with_full"] = overlaps[task.name, score.index, score.protocol]
        return {
            "result_id": self.manifest.result_id,
            "path": str(self.path),
            "signer": self.signer.fingerprint,
            **document,
            "robustness": msgspec.to_builtins(derived.robustness(self.manifest)),
        }


def as_json(results: Sequence[Published]) -> dict[str, Any]:
    """Return what `eval --json` prints: the one result, or all of them under "results"."""
    documents = [result.as_json() for result in results]
    return documents[0] if len(documents) == 1 else {"results": documents}


def choose_system(
    fetcher: Fetcher, executor: Executor, chosen: SystemOptions, locked: bool = False
) -> System:
    """Return the system that the flags of `eval` name. `locked` forbids pinning a new encoder."""
    store = fetcher.store
    if chosen.embeddings:
        if chosen.encoder or chosen.settings:
            raise BadInput("--encoder and --embeddings both give the vectors", "Use one of them.")
        imported = PrecomputedSource(store, executor, chosen.embeddings)
        return LateInteraction(store, executor, imported, chosen.indexes)
    if isinstance(chosen.encoder, str) and chosen.encoder == bm25.NAME:
        text = TextStage(store, executor, chosen.text)
        return bm25.Bm25(executor, text, bm25.parse_settings(chosen.settings))
    model: Model
    if chosen.encoder is None or isinstance(chosen.encoder, str | PathLike):
        name = None if chosen.encoder is None else fspath(chosen.encoder)
        if name and library_model.is_named(name):
            model = library_model.named(fetcher, executor, name, chosen.settings, locked)
        else:
            model = find_package.named(fetcher, name, chosen.settings, locked)
            chosen = chosen._replace(text=families.IMPLIED_TEXT.get(model.name, chosen.text))
    else:
        model = ObjectModel(chosen.encoder)
    source = source_for(store, executor, model, chosen.text)
    return LateInteraction(store, executor, source, chosen.indexes)


class Entry(NamedTuple):
    """A system to evaluate. `name` is signed, and names the result's folder unless `out` does."""

    system: System
    executor: Executor  # which the system works with, and no other system does
    name: str | None = None
    out: Path | None = None
    parents: Sequence[int] = ()  # of a derived system: the numbers of earlier entries
    label: str = ""  # what messages call the system

    def check(self, options: EvalOptions) -> None:
        """Raise an error for whatever can fail on the arguments alone."""
        self.system.check(options)
        seal.require_folder(self.out)
        seal.require_name(self.name)

    @property
    def indexes(self) -> int:
        """The number of scores that the system gives each task under each protocol."""
        return len(self.system.specs) if isinstance(self.system, LateInteraction) else 1


def evaluate(
    fetcher: Fetcher, entries: Sequence[Entry], options: EvalOptions, key: Path | None = None
) -> list[Published]:
    """Score each system on the tasks that `options` names, and sign its result with `key`."""
    for entry in entries:
        entry.check(options)
    files = [file for entry in entries for file in entry.system.required_files()]
    signer = keyring.signer(key, fetcher.reporter)
    evaluation = Evaluation(fetcher, prepare_tasks(fetcher, options, files), signer)
    evaluation.require_room(entries)
    results: list[Published] = []
    for entry in entries:
        results.append(evaluation.run(entry, [results[number] for number in entry.parents]))
    return results


class Evaluation:
    """Scores systems on the same tasks."""

    def __init__(self, fetcher: Fetcher, prepared: PreparedTasks, signer: keyring.Signer) -> None:
        self._fetcher = fetcher
        self._store = fetcher.store
        self._signer = signer
        self._prepared = prepared
        tasks = [task.base for task in self._prepared.tasks]
        publish.require_distinct_names(self._prepared.groups, tasks)

    def require_room(self, entries: Iterable[Entry]) -> None:
        """Raise Unavailable if the disk is too small for what these systems will store.

        Raises BadInput if a manifest could be too large to verify.
        """
        workload = forecast.Workload(self._prepared.tasks)
        forecasts = []
        for entry in entries:
            manifest_size.require_verifiable(workload.tasks, entry.indexes)
            with suppress(VdrfreezeError):  # the system fails in the same way when it runs
                forecasts.append(entry.system.forecast(workload))
        forecast.require_room(self._store, forecasts)

    def run(self, entry: Entry, parents: Sequence[Published] = ()) -> Published:
        """Have one system rank every task, and measure and sign its runs."""
        system = entry.system
        prepared = self._prepared
        entry.executor.machine.loaded_encoders.clear()  # those of a system that failed
        self._fetcher.fetch(system.required_files())
        writer = ResultWriter(self._store, self._signer, entry.out, entry.name)
        if prepared.leakage:  # so that a verifier can tell which queries the audit's id stands for
            audit = replace(prepared.leakage, source=None, run=None)
            writer.add("leakage", canonical.encode(audit) + b"\n")
        if parents:
            sizes = [(parent.path / FILE_NAME).stat().st_size for parent in parents]
            manifest_size.require_verifiable(prepared.tasks, entry.indexes, sum(sizes))
        carried = [signed_result.read(parent.path) for parent in parents]
        for parent in carried:
            writer.carry(parent)
        if isinstance(system, DerivedSystem):
            system.derive_from(carried)

        scores: dict[str, list[Score]] = defaultdict(list)
        findings: dict[str, Sequence[Finding]] = {}
        costs: dict[str, dict[str, Costs]] = defaultdict(dict)
        for run in system.retrieve(prepared.tasks):
            name = run.task.base.name
            scores[name].append(_measure(run, writer))
            findings.setdefault(name, run.findings)
            if run.costs:
                costs[name][run.label] = run.costs

        entry.executor.machine.unload_models()  # one model in memory at a time
        record, provider, kernel = system.describe()
        tasks = {task.base.name: task.base for task in prepared.tasks}
        results = [_task_result(task, scores[n], findings[n], record) for n, task in tasks.items()]
        rendered_pdfs = any(task.render for task in results)
        metadata = replace(
            publish.run_metadata(entry.executor, rendered_pdfs),
            provider=provider,
            kernel=kernel,
            costs=dict(costs),
            history=_record_history(self._store, record, results),
            name=entry.name,
        )
        parent_manifests = [parent.retrieval() for parent in carried]
        manifest = Manifest(
            result_id=result_id(record, results, parent_manifests),
            system=record,
            summary=publish.averages(prepared.groups, results),
            tasks=results,
            run=metadata,
            parents=parent_manifests,
        )
        path = writer.seal(kinds.RETRIEVAL, manifest, results[0].name)
        return Published(manifest, path, self._signer)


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
    if run.facts is None:
        per_page = None if run.size is None else run.size / len(task.pages)
        return replace(
            score, bytes=run.size, bytes_per_page=per_page, notes=[*run.notes, *score.notes]
        )
    query_vectors = writer.add("query-vectors", run.facts.query_vectors, "txt")
    return replace(
        score,
        digests=replace(digests, query_vectors=query_vectors, index_vectors=run.facts.digest),
        vectors=run.facts.vectors,
        bytes=run.facts.size,
        bytes_per_page=run.facts.size / len(task.pages),
        full_bytes=run.facts.full_size,
        notes=run.facts.notes + score.notes,
    )


def _task_result(
    task: Task, scores: list[Score], run_findings: Sequence[Finding], system: SystemRecord
) -> TaskResult:
    """Assemble a task's entry. A variant does not repeat the findings of its original's run."""
    reads_pages = system.traits.renders or system.traits.reads_text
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

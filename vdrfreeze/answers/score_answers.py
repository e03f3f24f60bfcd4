"""`score --answers`: grades predicted answers, counts or parsed pages, and signs the result."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from vdrfreeze import limits
from vdrfreeze.answers import grade, references, scorers
from vdrfreeze.benchmarks import resolve
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.benchmarks.lock import LockOptions, Planner, fetch_by_role
from vdrfreeze.benchmarks.resolve import ResolvedTask, Selection
from vdrfreeze.benchmarks.tables import reader, text_file, workbook
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.answers import AnsweredTask, AnswerMean, Answers, Declared
from vdrfreeze.formats.base import Pin, Record, Source
from vdrfreeze.formats.benchmark import Bench, Benchmark, Counts, Group, Layout, TaskSpec
from vdrfreeze.formats.json_files import says_format
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.formats.task import Question
from vdrfreeze.metrics.answers import over_questions, over_tasks
from vdrfreeze.results import keyring, publish
from vdrfreeze.results.result import Result
from vdrfreeze.results.seal import ResultWriter
from vdrfreeze.verifier import kinds
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

SCORERS_BY_LAYOUT = {"counting": ["unicbench", "unicbench-lenient"], "parsing": ["omnidocbench"]}


RECORD_FILE = "answered-with.json"  # in a folder of Markdown


class Recorded(Record, frozen=True):
    """How `answer` made its output. Each of its rows has these keys."""

    answered_with: Declared
    retrieval: str | None = None


class AnswerOptions(NamedTuple):
    """What to grade, and how. The fields mirror the flags."""

    benches: Sequence[Bench]
    predictions: Path  # a table, or a folder of tables or of Markdown
    declared: Declared
    scorers: Sequence[str] = ()
    retrieval: Path | None = None  # the result whose pages the generator was given
    cdm: Path | None = None
    key: Path | None = None
    out: Path | None = None


class Answered(NamedTuple):
    """A result of graded predictions that was just signed."""

    manifest: Answers
    path: Path
    signer: keyring.Signer


def score(ws: Workspace, options: AnswerOptions) -> Answered:
    """Grade the predictions for each task, and sign the result. No page is fetched.

    A missing prediction counts as wrong, but BadInput is raised if all of them are missing.
    """
    if not options.predictions.exists():
        raise Unavailable(f"there is no {options.predictions}", "Check the path after --answers.")
    store = ws.store
    signer = keyring.signer(options.key, ws.reporter)
    writer = ResultWriter(store, signer, options.out)
    retrieval = Result.load(options.retrieval).manifest if options.retrieval else None
    resolved, groups = select(store, options.benches)
    planner = Planner(ws.fetcher, resolved, LockOptions())
    cdm = store.add_file(options.cdm.name, options.cdm) if options.cdm else None

    tasks = []
    task_by_question: dict[str, str] = {}
    for task in resolved:
        spec, files = fetch_questions(ws.fetcher, planner, task)
        questions = references.read(spec, files, store.path_of)
        pins = _pin_predictions(store, options.predictions, spec, is_only_task=len(resolved) == 1)
        if len(resolved) > 1 and options.predictions.is_file():
            _require_unambiguous_ids(store, pins, spec.name, questions, task_by_question)
        job = grade.GradingJob(spec.name, questions, _scorers(options, spec, questions), pins, cdm)
        graded = grade.grade(ws, job)
        if retrieval:
            require_made_from(retrieval, spec, files, graded.retrievals)
        results = [
            over_questions(scorer, scores, writer.add("marks", grade.encode(scores)))
            for scorer, scores in graded.by_scorer.items()
        ]
        tasks.append(
            AnsweredTask(
                name=spec.name,
                counts=results[0].counts,
                official=spec.official,
                findings=[finding.public() for finding in graded.findings],
                results=results,
                spec=spec.with_all_sources(Source.public),
                files=files,
                predictions=pins,
                cdm=cdm,
            )
        )
    if not any(task.counts.scored for task in tasks):
        raise BadInput(
            f"{options.predictions} answers no question",
            "Check its ids or file names.",
            [f"{spec.name} has the id {questions[0].id}"],
        )

    declared, made_from = _as_recorded(options)
    manifest = Answers(
        declared=declared,
        retrieval=retrieval.result_id if retrieval else made_from,
        summary=_averages(groups, tasks),
        tasks=tasks,
        run=publish.run_metadata(ws),
    )
    manifest = replace(manifest, result_id=manifest.identity)
    name = f"{tasks[0].name.partition('/')[0]}-answers"
    return Answered(manifest, writer.seal(kinds.ANSWERS, manifest, name), signer)


def _as_recorded(options: AnswerOptions) -> tuple[Declared, str | None]:
    """Add what `answer` recorded in its output, and return that with its retrieval's id.

    Raises BadInput if a flag says otherwise.
    """
    path = options.predictions
    try:
        with (path / RECORD_FILE if path.is_dir() else path).open("rb") as file:
            record = msgspec.json.decode(file.readline(limits.TABLE_BYTES), type=Recorded)
    except (FileNotFoundError, msgspec.DecodeError):
        return options.declared, None
    typed = {key: value for key, value in asdict(options.declared).items() if value}
    for key in ("generator", "prompt", "decoding"):
        if typed.get(key) not in (None, getattr(record.answered_with, key)):
            raise BadInput(f"{path} records its own {key}", f"Leave out --{key}.")
    return replace(record.answered_with, **typed), record.retrieval


def select(store: Store, benches: Sequence[Bench]) -> Selection:
    """Resolve the arguments. No page is needed here, so a file of questions is a benchmark too."""
    path = Path(benches[0].name)
    if (
        len(benches) > 1
        or not path.is_file()
        or path.suffix == ".toml"
        or says_format(path, "vdrfreeze-lockfile")
    ):
        return resolve.select(benches, ())
    pin = store.add_file(path.name, path)
    layout: Layout = "parsing" if _is_parsing_truth(store, pin) else "documents"
    spec = TaskSpec(path.stem, layout, Source(folder=str(path.resolve().parent)))
    spec = resolve.with_settings(spec, benches[0].settings)
    pinned = LockedTask(spec, {references.ROLES[layout][0]: [pin]}, Counts(0, 0, 0))
    benchmark = Benchmark(spec.name, spec.name, [spec], [])
    return Selection([ResolvedTask(spec, benchmark, pinned=pinned)], [])


def _is_parsing_truth(store: Store, pin: Pin) -> bool:
    """Say whether a file has OmniDocBench's form: a JSON list of pages with `layout_dets`."""
    if reader.is_parquet(pin) or text_file.extension(pin.path) in workbook.EXTENSIONS:
        return False
    try:
        document = json.loads(text_file.read(store.path_of(pin), pin.path).content)
    except (ValueError, RecursionError):
        return False
    return isinstance(document, list) and any(
        isinstance(page, dict) and "layout_dets" in page for page in document
    )


def fetch_questions(
    fetcher: Fetcher, planner: Planner, task: ResolvedTask
) -> tuple[TaskSpec, dict[str, list[Pin]]]:
    """Fetch a task's questions and answers, by role. A lockfile is obeyed, and none is written."""
    _, spec, requests, _ = planner.plan(task, references.ROLES[task.spec.layout])
    if spec.answers:
        # The makers' fuller copy of the queries is planned as a folder is: no lockfile pins it.
        copy_spec = TaskSpec(spec.name, "beir", spec.answers)
        copy = planner.plan(ResolvedTask(copy_spec, task.benchmark, is_folder=True), ["queries"])
        spec = replace(spec, answers=copy.spec.source)
        requests["answers"] = copy.files["queries"]
    return spec, fetch_by_role(fetcher, requests)


def _pin_predictions(store: Store, given: Path, spec: TaskSpec, is_only_task: bool) -> list[Pin]:
    """Put one task's predictions in the store, and return their pins.

    In a folder, a task's table is named after the task, and so is its folder of Markdown. A lone
    task's Markdown may also lie in the folder itself.
    """
    is_parsing = spec.layout == "parsing"
    if given.is_file():
        if is_parsing:
            raise BadInput(f"{given} is a file", "Give a folder with a .md file for each page.")
        return [store.add_file(given.name, given)]
    paths = list(folders.listing(Source(folder=str(given)), given).entries)
    leaf = spec.name.rpartition("/")[2]
    if is_parsing:
        expected = f"{leaf}/*.md"
        patterns = [f"**{leaf.replace('-', '?')}/**.md"]  # any character may stand for a hyphen
        if is_only_task:
            patterns.append("*.md")
    else:
        expected = f"{spec.name}.jsonl"
        patterns = [f"{spec.name}.{locate.TABLE}", f"{leaf}.{locate.TABLE}"]
    for pattern in patterns:
        if found := locate.matching(pattern, paths):
            return [store.add_file(name, folders.file_in(given, name)) for name in found]
    advice = f"Add {expected}, or leave it out."
    raise BadInput(f"{given} has no predictions for {spec.name}", advice)


def _scorers(options: AnswerOptions, spec: TaskSpec, questions: Sequence[Question]) -> list[str]:
    """Return the scorers that were asked for, or else the task's own, if they suit the task."""
    names = list(dict.fromkeys(options.scorers)) or _default_scorers(options, spec, questions)
    for name in names:
        scorers.require_fitting(name, spec.layout)
    if "judge" in names and not options.declared.judge:
        problem = f"{spec.name} is scored by a judge's grades, and no judge is named"
        raise BadInput(problem, "Give --judge NAME and a grade column, or use --scorer tokens.")
    if options.cdm and spec.layout != "parsing":
        raise BadInput(f"{spec.name} has no formulas", "Leave out --cdm.")
    return names


def _default_scorers(
    options: AnswerOptions, spec: TaskSpec, questions: Sequence[Question]
) -> list[str]:
    if spec.layout in SCORERS_BY_LAYOUT:
        return SCORERS_BY_LAYOUT[spec.layout]
    if options.declared.judge:
        return ["judge"]
    if spec.scorer:
        return [spec.scorer]
    return ["mmlongbench" if any(question.answer_format for question in questions) else "tokens"]


def _require_unambiguous_ids(
    store: Store,
    pins: list[Pin],
    task: str,
    questions: Sequence[Question],
    task_by_question: dict[str, str],
) -> None:
    """Refuse one table for several tasks that share an id, unless each row names its task.

    `task_by_question` has the ids of the earlier tasks, and gains those of this one.
    """
    shared = [q.id for q in questions if task_by_question.setdefault(q.id, task) != task]
    if not shared:
        return
    rows = reader.read(pins, store.path_of, Columns({}, {"task": ["task"]})).rows
    if not all(row.cells.get("task") for row in rows):
        problem = f"{task} and {task_by_question[shared[0]]} both have the id {shared[0]}"
        raise BadInput(problem, f"Add a task column to {pins[0].path}, or score one task.")


def require_made_from(
    retrieval: Manifest, spec: TaskSpec, files: dict[str, list[Pin]], named_ids: set[str]
) -> None:
    """Refuse a retrieval of other questions, or one that is not what the predictions name."""
    if others := sorted(named_ids - {retrieval.result_id}):
        raise BadInput("the answers were made from another retrieval", "Give that one.", others)
    role = references.ROLES[spec.layout][0]
    if not any(
        task.files.get(role) == files[role] and task.spec.where == spec.where
        for task in retrieval.tasks
    ):
        raise BadInput(f"the retrieval is not of {spec.name}'s questions", "Give a result of it.")


def _averages(groups: Sequence[Group], tasks: Sequence[AnsweredTask]) -> dict[str, AnswerMean]:
    """Average each group of two or more tasks, if all of them were graded."""
    by_name = {task.name: task for task in tasks}
    return {
        group.name: AnswerMean(group.tasks, over_tasks([by_name[name] for name in group.tasks]))
        for group in groups
        if len(group.tasks) > 1 and by_name.keys() >= set(group.tasks)
    }

"""`score --answers`: predictions get their marks, and a signature."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.answers import scorers
from vdrfreeze.benchmarks import references
from vdrfreeze.benchmarks.layouts import locate
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import answers
from vdrfreeze.formats.answers import AnsweredTask, Answers, Declared, Mean, Question
from vdrfreeze.formats.base import Pin, Source, says_format
from vdrfreeze.formats.benchmark import Benchmark, Counts, Group, Layout, TaskSpec
from vdrfreeze.formats.lockfile import LockedTask
from vdrfreeze.formats.manifest import Manifest
from vdrfreeze.metrics.answers import over_questions, over_tasks
from vdrfreeze.sources import folders
from vdrfreeze.tables import reader
from vdrfreeze.workflows import marking, reading, results, selection, signed, signing
from vdrfreeze.workflows.planning import Pinning, Planner
from vdrfreeze.workflows.selection import Item
from vdrfreeze.workflows.workspace import Workspace

BY_LAYOUT = {"counting": ["unicbench", "unicbench-lenient"], "parsing": ["omnidocbench"]}


class Request(NamedTuple):
    benches: Sequence[str]
    given: Path
    declared: Declared
    scorers: Sequence[str] = ()
    retrieval: Path | None = None
    cdm: Path | None = None
    key: Path | None = None
    out: Path | None = None
    locked: bool = False


class Answered(NamedTuple):
    claims: Answers
    path: Path
    signer: signing.Signer


def score(workspace: Workspace, request: Request) -> Answered:
    if not request.given.exists():
        raise Unavailable(f"there is no {request.given}", "Check the path after --answers.")
    signed.require_folder(request.out)
    signer, subjects = signing.signer(request.key, workspace.reporter), signed.Subjects(workspace)
    retrieval = reading.Result(request.retrieval).claims if request.retrieval else None
    items, groups = _select(workspace, request.benches)
    planner = Planner(workspace, items, Pinning(locked=request.locked))
    cdm = workspace.store.take(request.cdm.name, request.cdm) if request.cdm else None
    tasks, owners = [], dict[str, str]()
    for item in items:
        spec, by_role = _fetch(workspace, planner, item)
        questions = references.read(spec, by_role, workspace.store.path_of)
        pins = _predictions(workspace, request.given, spec, len(items) == 1)
        if len(items) > 1 and request.given.is_file():
            _require_unmixed(workspace, pins, spec.name, questions, owners)
        paper = marking.Paper(spec.name, questions, _scorers(request, spec, questions), pins, cdm)
        marks = marking.mark(workspace, paper)
        _require_made_from(retrieval, spec, by_role, marks.retrievals)
        marked = [
            over_questions(name, of_scorer, subjects.add("marks", marking.encode(of_scorer)))
            for name, of_scorer in marks.by_scorer.items()
        ]
        tasks.append(
            AnsweredTask(
                spec.name,
                marked[0].counts,
                spec.official,
                marks.findings,
                marked,
                spec,
                by_role,
                pins,
                cdm,
            )
        )
    if not any(task.counts.scored for task in tasks):
        examples = [f"{spec.name} has the id {questions[0].id}"]
        raise BadInput(
            f"{request.given} answers no question", "Check its ids or file names.", examples
        )

    by_name = {task.name: task for task in tasks}
    whole = [g for g in groups if len(g.tasks) > 1 and by_name.keys() >= set(g.tasks)]
    claims = Answers(
        declared=request.declared,
        retrieval=retrieval.result_id if retrieval else None,
        summary={g.name: Mean(g.tasks, over_tasks([by_name[n] for n in g.tasks])) for g in whole},
        tasks=tasks,
        run=results.circumstances(workspace),
    )
    claims = replace(claims, result_id=claims.identity)
    name = f"{tasks[0].name.partition('/')[0]}-answers"
    folder = request.out or signed.default_folder(name, claims.result_id, signer)
    subjects.seal(folder, answers.PREDICATE_TYPE, claims, signer)
    return Answered(claims, folder, signer)


def _select(workspace: Workspace, benches: Sequence[str]) -> tuple[list[Item], list[Group]]:
    """No page is needed here, so a file of questions is a benchmark too."""
    path = Path(benches[0])
    if (
        len(benches) > 1
        or not path.is_file()
        or path.suffix == ".toml"
        or says_format(path, "vdrfreeze-lockfile")
    ):
        return selection.select(benches, (), workspace.reporter)
    layout: Layout = "parsing" if "omnidoc" in path.name.lower() else "documents"
    spec = TaskSpec(path.stem, layout, Source(folder=str(path.resolve().parent)))
    own = {references.ROLES[layout][0]: [workspace.store.take(path.name, path)]}
    benchmark = Benchmark(spec.name, spec.name, [spec], [])
    return [Item(spec, benchmark, pinned=LockedTask(spec, own, Counts(0, 0, 0)))], []


def _fetch(
    workspace: Workspace, planner: Planner, item: Item
) -> tuple[TaskSpec, dict[str, list[Pin]]]:
    """Fetch only questions and answers. A lockfile is obeyed, and none is written."""
    _, spec, wanted, _ = planner.plan(item, references.ROLES[item.spec.layout])
    if spec.answers:
        fuller = Item(TaskSpec(spec.name, "beir", spec.answers), item.benchmark, is_folder=True)
        plan = planner.plan(fuller, ["queries"])
        spec, wanted["answers"] = replace(spec, answers=plan.spec.source), plan.wanted["queries"]
    pins = workspace.fetcher.fetch([file for of_role in wanted.values() for file in of_role])
    return spec, {role: [pins[file] for file in of_role] for role, of_role in wanted.items()}


def _predictions(
    workspace: Workspace, given: Path, spec: TaskSpec, is_only_task: bool
) -> list[Pin]:
    """In a folder, a task's table is named for it, and so is its folder of Markdown."""
    is_parsing = spec.layout == "parsing"
    if given.is_file():
        if is_parsing:
            raise BadInput(f"{given} is a file", "Give a folder with a .md file for each page.")
        return [workspace.store.take(given.name, given)]
    paths, leaf = (
        list(folders.listing(Source(folder=str(given)), given).entries),
        spec.name.rpartition("/")[2],
    )
    if is_parsing:
        scene = leaf.replace("-", "?")
        found = locate.matching(f"**{scene}/**.md", paths) or (
            locate.matching("*.md", paths) if is_only_task else []
        )
    else:
        found = locate.matching(f"{spec.name}.{locate.TABLE}", paths) or locate.matching(
            f"{leaf}.{locate.TABLE}", paths
        )
    if not found:
        expected = f"{leaf}/*.md" if is_parsing else f"{spec.name}.jsonl"
        raise BadInput(
            f"{given} has no predictions for {spec.name}", f"Add {expected}, or leave it out."
        )
    return [workspace.store.take(name, folders.file_in(given, name)) for name in found]


def _scorers(request: Request, spec: TaskSpec, questions: Sequence[Question]) -> list[str]:
    usual = "mmlongbench" if any(question.answer_format for question in questions) else "tokens"
    own = "judge" if request.declared.judge else spec.scorer or usual
    names = list(dict.fromkeys(request.scorers)) or BY_LAYOUT.get(spec.layout, [own])
    for name in names:
        scorers.require_fitting(name, spec.layout)
    if "judge" in names and not request.declared.judge:
        problem = f"{spec.name} is scored by a judge's grades, and no judge is named"
        raise BadInput(problem, "Give --judge NAME and a grade column, or use --scorer tokens.")
    if request.cdm and spec.layout != "parsing":
        raise BadInput(f"{spec.name} has no formulas", "Leave out --cdm.")
    return names


def _require_unmixed(
    workspace: Workspace,
    pins: list[Pin],
    task: str,
    questions: Sequence[Question],
    owners: dict[str, str],
) -> None:
    if shared := [q.id for q in questions if owners.setdefault(q.id, task) != task]:
        rows = reader.read(
            pins, workspace.store.path_of, reader.Columns({}, {"task": ["task"]})
        ).rows
        if not all(row.cells.get("task") for row in rows):
            problem = f"{task} and {owners[shared[0]]} both have the id {shared[0]}"
            raise BadInput(problem, f"Add a task column to {pins[0].path}, or score one task.")


def _require_made_from(
    retrieval: Manifest | None, spec: TaskSpec, by_role: dict[str, list[Pin]], named: set[str]
) -> None:
    if retrieval is None:
        return
    if others := sorted(named - {retrieval.result_id}):
        raise BadInput("the answers were made from another retrieval", "Give that one.", others)
    role = references.ROLES[spec.layout][0]
    if not any(
        (t.files.get(role), t.spec.where) == (by_role[role], spec.where) for t in retrieval.tasks
    ):
        raise BadInput(f"the retrieval is not of {spec.name}'s questions", "Give a result of it.")

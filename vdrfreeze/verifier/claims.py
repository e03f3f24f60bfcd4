"""Says in a few lines what a result claims: its benchmark, its system and its headline scores."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from vdrfreeze.catalog import identity
from vdrfreeze.formats.answers import AnsweredTask, Answers
from vdrfreeze.formats.leakage import Audit
from vdrfreeze.formats.manifest import Manifest, MeanScore, Score, TaskResult
from vdrfreeze.formats.protocol import STANDARD
from vdrfreeze.formats.verdict import Claim
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.verifier import kinds, structure, text_modes
from vdrfreeze.verifier.signed_result import SignedResult

AnyTask = TypeVar("AnyTask", TaskResult, AnsweredTask)
MAX_HEADLINES = 4
ANSWER_FIGURES = ("accuracy", "f1", "mae", "overall", "text_edit")


def describe(result: SignedResult) -> list[Claim]:
    """Return the claims, of which none has been checked yet."""
    match kinds.of(result).manifest(result):
        case Manifest() as manifest:
            return list(_retrieval(manifest))
        case Answers() as answers:
            return list(_answers(answers))
        case audit:
            return list(_leakage(audit))


def _retrieval(manifest: Manifest) -> Iterator[Claim]:
    originals = [task for task in manifest.tasks if not task.variant]
    headlines: list[str] = []
    for family, tasks in _by_family(originals).items():
        queries = sum(task.counts.local.queries for task in tasks if task.counts.local)
        pages = sum(task.counts.local.pages for task in tasks if task.counts.local)
        size = f"{counted(queries, 'query')}, {counted(pages, 'page')}"
        yield Claim("benchmark", f"{_benchmark(family, tasks)}, {size}")
        headlines += _headlines(manifest, family, tasks)
    system = manifest.system
    identified = f", {system.id}" if system.id else ""
    yield Claim("system", f"{system.name}, {system.description}{identified}")
    if modes := sorted({mode for _, mode in text_modes.by_system(manifest)}):
        yield Claim("text", f"--text {' and '.join(modes)}")
    yield from (Claim("score", line) for line in headlines[:MAX_HEADLINES])
    if len(headlines) > MAX_HEADLINES:
        yield Claim("score", f"and {len(headlines) - MAX_HEADLINES:,} more")


def _headlines(manifest: Manifest, family: str, tasks: Sequence[TaskResult]) -> Iterator[str]:
    """Yield the family's average if the result has one, and else each task's score."""
    entry = identity.entry_for(tasks[0])
    metric = entry.metric if entry else "ndcg@10"
    protocol = (entry and entry.protocol) or STANDARD.name
    subjects: dict[str, Sequence[Score | MeanScore]] = {
        f"the mean of {identity.shown_name(label, *tasks)}": mean.results
        for label, mean in manifest.summary.items()
        if structure.group_name(label, tasks[0]) == family
        if {task.name for task in tasks}.issuperset(mean.members)
    }
    subjects = subjects or {identity.shown_name(task.name, task): task.results for task in tasks}
    for name, scores in subjects.items():
        usual = sorted(
            scores, key=lambda score: (score.protocol != protocol, score.index != "full")
        )
        if usual and metric in usual[0].metrics:
            value = f"{metric_title(metric)} {usual[0].metrics[metric]:.4f}"
            index, rules = usual[0].index, usual[0].protocol
            how = [f"index {index}"] * (index != "full") + [f"{rules} protocol"] * (
                rules != STANDARD.name
            )
            yield f"{value} on {name}" + (f" ({', '.join(how)})" if how else "")


def _answers(answers: Answers) -> Iterator[Claim]:
    for family, tasks in _by_family(answers.tasks).items():
        questions = counted(sum(task.counts.expected for task in tasks), "question")
        yield Claim("benchmark", f"{_benchmark(family, tasks)}, {questions}")
    yield Claim("system", f"{answers.declared.generator or 'predictions of an unnamed generator'}")
    for task in answers.tasks[:MAX_HEADLINES]:
        for scored in task.results[:1]:
            figures = [
                f"{n} {scored.metrics[n]:.4f}" for n in ANSWER_FIGURES if n in scored.metrics
            ]
            name = identity.shown_name(task.name, task)
            yield Claim("score", f"{', '.join(figures)} on {name} ({scored.scorer})")


def _leakage(audit: Audit) -> Iterator[Claim]:
    names = [task.name for task in audit.tasks]
    more = f" and {len(names) - MAX_HEADLINES:,} more" if len(names) > MAX_HEADLINES else ""
    yield Claim("benchmark", f"{', '.join(names[:MAX_HEADLINES])}{more}")
    yield Claim("training", f"{audit.source or 'not named'}, {counted(audit.training.rows, 'row')}")
    if leaks := audit.counts.get("leak"):
        yield Claim("leaks", f"{counted(leaks.train_rows, 'training row')}")


def _benchmark(family: str, tasks: Sequence[TaskResult | AnsweredTask]) -> str:
    name = tasks[0].name if len(tasks) == 1 else family
    shown = identity.shown_name(name, *tasks)
    if all(map(identity.entry_for, tasks)):
        shown += " (from the catalog's source)"
    return shown if len(tasks) == 1 else f"{shown}, {counted(len(tasks), 'task')}"


def _by_family(tasks: Sequence[AnyTask]) -> dict[str, list[AnyTask]]:
    families: dict[str, list[AnyTask]] = {}
    for task in tasks:
        families.setdefault(task.name.partition("/")[0], []).append(task)
    return families

"""`verify`, for a result of scored predictions."""

from collections.abc import Iterator

from vdrfreeze.answers import scorers
from vdrfreeze.benchmarks import references
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.answers import Answers, QuestionScore
from vdrfreeze.metrics.answers import over_questions, over_tasks
from vdrfreeze.workflows import marking, replay
from vdrfreeze.workflows.audit import Means
from vdrfreeze.workflows.recomputing import compare
from vdrfreeze.workflows.signed import Signed


def pins_of(claims: Answers) -> list[replay.Located]:
    theirs = [pin for task in claims.tasks for pin in replay.pins_of(task.spec, task.files)]
    return theirs + [(None, p) for t in claims.tasks for p in (*t.predictions, t.cdm) if p]


def check_metrics(signed: Signed) -> str:
    claims = signed.claims(Answers)
    if not claims.tasks or not all(task.results for task in claims.tasks):
        raise CheckFailed("the result, or one of its tasks, has no scores")
    try:
        problems = list(_of_figures(signed, claims))
    except (KeyError, ValueError, ArithmeticError) as error:
        problems = [f"it names a scorer, a task or a mark that cannot be used: {error}"]
    if problems:
        raise CheckFailed("the manifest does not follow from its own files", evidence=problems)
    return "every figure follows from the marks"


def check_inputs(signed: Signed, means: Means) -> str:
    claims, scratch, problems = (
        signed.claims(Answers),
        means.open_workspace().scratch(),
        list[str](),
    )
    replay.obtain(scratch, pins_of(claims), means.copies)
    for task in claims.tasks:
        names = [result.scorer for result in task.results]
        for name in names:
            scorers.require_fitting(name, task.spec.layout)
        questions = references.read(task.spec, task.files, scratch.store.path_of)
        found = marking.mark(
            scratch, marking.Paper(task.name, questions, names, task.predictions, task.cdm)
        )
        for result in task.results:
            marks = signed.lines(result.marks, QuestionScore), found.by_scorer[result.scorer]
            problems += compare(
                f"{task.name}, {result.scorer}:", *({m.id: m for m in side} for side in marks)
            )
    if problems:
        raise CheckFailed("the marks do not follow from the files", evidence=problems)
    return "every mark follows from the pinned answers and predictions"


def _of_figures(signed: Signed, claims: Answers) -> Iterator[str]:
    tasks = {task.name: task for task in claims.tasks}
    for task in claims.tasks:
        yield from compare(f"{task.name}: counts", task.counts, task.results[0].counts)
        for result in task.results:
            marks = signed.lines(result.marks, QuestionScore)
            yield from compare(f"{task.name}: questions", len(marks), len({m.id for m in marks}))
            yield from compare(
                f"{task.name}:", result, over_questions(result.scorer, marks, result.marks)
            )
    for name, mean in claims.summary.items():
        yield from compare(name, mean.metrics, over_tasks([tasks[member] for member in mean.tasks]))
    yield from compare("result id", claims.result_id, claims.identity)

"""The `metrics` depth for scored predictions: every figure follows from the questions' scores."""

from collections.abc import Iterator

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.answers import Answers, QuestionScore
from vdrfreeze.metrics.answers import over_questions, over_tasks
from vdrfreeze.verifier import structure
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verifier.signed_result import SignedResult


def check(result: SignedResult) -> str:
    """Recompute the figures, the averages and the id. Returns what that showed."""
    manifest = result.manifest(Answers)
    if not manifest.tasks or not all(task.results for task in manifest.tasks):
        raise CheckFailed("the result, or one of its tasks, has no scores")
    try:
        problems = list(_mismatches(result, manifest))
    except (KeyError, ValueError, ArithmeticError) as error:
        problems = [f"it names a scorer, a task or a score that cannot be used: {error}"]
    require_none("the manifest does not follow from its own files", problems)
    return "every figure follows from the scores of the questions"


def _mismatches(result: SignedResult, manifest: Answers) -> Iterator[str]:
    for task in manifest.tasks:
        yield from compare(f"{task.name}: counts", task.counts, task.results[0].counts)
        yield from compare("a task's name", task.name, task.spec.name)
        yield from structure.official_mismatches(task, task.official)
        for signed in task.results:
            scores = result.lines(signed.marks, QuestionScore)
            yield from compare(f"{task.name}: questions", len(scores), len({s.id for s in scores}))
            recomputed = over_questions(signed.scorer, scores, signed.marks)
            yield from compare(f"{task.name}:", signed, recomputed)
    tasks = {task.name: task for task in manifest.tasks}
    if len(tasks) < len(manifest.tasks):
        yield "two tasks have one name"
    for name, mean in manifest.summary.items():
        group = structure.known_group(name, manifest.tasks)
        members = group.tasks if group else set(mean.tasks)
        yield from compare(f"{name}: tasks", sorted(mean.tasks), sorted(members))
        yield from compare(name, mean.metrics, over_tasks([tasks[member] for member in mean.tasks]))
    yield from compare("result id", manifest.result_id, manifest.identity)

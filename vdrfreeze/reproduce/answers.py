"""The `inputs` depth for scored predictions: each score follows from the pinned files."""

from vdrfreeze.answers import grade, references, scorers
from vdrfreeze.benchmarks import reload
from vdrfreeze.formats.answers import Answers, QuestionScore
from vdrfreeze.reproduce import findings
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.results import result_files
from vdrfreeze.verifier.mismatch import compare, require_none


def check(context: ReproduceContext) -> str:
    """Grade every prediction again."""
    result = context.result
    scratch = context.ws.store
    data = result_files.of(result).data
    reload.obtain(scratch, data, context.options.copies)
    problems: list[str] = []
    for task in result.manifest(Answers).tasks:
        names = [signed.scorer for signed in task.results]
        for name in names:
            scorers.require_fitting(name, task.spec.layout)
        with context.lacking.rereading():
            questions = references.read(task.spec, task.files, scratch.path_of)
            job = grade.GradingJob(task.name, questions, names, task.predictions, task.cdm)
            graded = grade.grade(context.ws, job)
        known = context.lacking.known(task.name, task.findings, graded.findings)
        problems += [f"{task.name}: {line}" for line in findings.mismatches(task.findings, known)]
        for signed in task.results:
            theirs = {score.id: score for score in result.lines(signed.marks, QuestionScore)}
            ours = {score.id: score for score in graded.by_scorer[signed.scorer]}
            problems += compare(f"{task.name}, {signed.scorer}:", theirs, ours)
    require_none("the scores do not follow from the files", problems, context.lacking.advice)
    return "every score follows from the pinned answers and predictions"

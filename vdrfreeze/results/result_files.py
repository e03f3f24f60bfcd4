"""Lists the files from which a signed result was made, for `pack`, `store gc` and `verify`."""

from collections.abc import Callable
from typing import NamedTuple

from vdrfreeze.content.text import ocr
from vdrfreeze.formats.answers import Answers
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.manifest import Score
from vdrfreeze.models import finding
from vdrfreeze.results import result_vectors
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.signed_result import SignedResult


class ResultFiles(NamedTuple):
    """What the store took in, or made, for one result and its parents."""

    data: list[SourcedPin]  # the benchmark's files, and any predictions
    encoder: list[SourcedPin]
    with_vectors: list[Score]  # one score for each distinct set of vectors
    text: list[str]  # the digests of the files of pages' text
    ocr: list[Pin]  # Tesseract's files, with which that text was read


def of(result: SignedResult) -> ResultFiles:
    """Return the files that a result of any kind depends on."""
    return _BY_KIND[kinds.of(result)](result)


def _retrieval_files(result: SignedResult) -> ResultFiles:
    needed = ResultFiles([], [], [], [], [])
    for manifest in result.retrieval().lineage:
        needed.data.extend(pin for task in manifest.tasks for pin in task.spec.sourced(task.files))
        needed.encoder.extend(finding.sourced_files(manifest.system))
        texts = [score.text for task in manifest.tasks for score in task.results if score.text]
        needed.data.extend((None, pin) for text in texts for pin in text.files or ())
        needed.text.extend(text.sha256 for text in texts)
        needed.ocr.extend(pin for text in texts for pin in ocr.language_files(text))
        scores = result_vectors.distinct_scores(manifest)
        needed.with_vectors.extend(score for score in scores if score.has_vectors)
    return needed


def _answer_files(result: SignedResult) -> ResultFiles:
    tasks = result.manifest(Answers).tasks
    data = [pin for task in tasks for pin in task.spec.sourced(task.files)]
    data += [(None, pin) for task in tasks for pin in (*task.predictions, task.cdm) if pin]
    return ResultFiles(data, [], [], [], [])


_BY_KIND: dict[kinds.ResultKind, Callable[[SignedResult], ResultFiles]] = {
    kinds.RETRIEVAL: _retrieval_files,
    kinds.ANSWERS: _answer_files,
    kinds.LEAKAGE: lambda _: ResultFiles([], [], [], [], []),  # it reads the data in place
}

"""Sorts queries into the units that are independent of each other, which statistics resample.

A question's translations share its luck, and so do the questions about one document.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from math import fsum
from typing import NamedTuple

from vdrfreeze.formats.manifest import Score, TaskResult
from vdrfreeze.formats.ranking import Judgment

MIN_DOCUMENTS = 10  # with fewer, their spread cannot be estimated
MIN_EFFECTIVE = 4  # documents of equal size that they are worth, by Kish's formula
PAGE_MARK = "#page="  # follows the document's name in a page's id

Judged = tuple[TaskResult, Score, Sequence[Judgment]]


class Units(NamedTuple):
    """For each query of each task, the number of its question and that of its unit."""

    questions: list[list[int]]
    labels: list[list[int]]
    documents: int = 0  # that hold the answers, as far as the pages' ids tell
    by_document: bool = False

    @classmethod
    def independent(cls, sizes: Iterable[int]) -> "Units":
        """Return a unit for each query, in tasks of these sizes."""
        numbers = _numbered([[(task, n) for n in range(size)] for task, size in enumerate(sizes)])
        return cls(numbers, numbers)

    @property
    def question_count(self) -> int:
        """The number of queries, counting a question and its translations once."""
        return _distinct(self.questions)

    @property
    def shortage(self) -> str:
        """Name what there are too few of, with their number."""
        if self.by_document:
            return f"documents ({self.documents:,})"
        is_translated = self.question_count < sum(map(len, self.questions))
        return f"{'questions' if is_translated else 'queries'} ({self.question_count:,})"

    @property
    def method(self) -> str:
        """Say in a sentence what was resampled."""
        if self.by_document:
            return f"The {self.documents:,} documents are resampled, each with all its questions."
        if self.question_count < sum(map(len, self.questions)):
            return (
                f"The {self.question_count:,} questions are resampled, each with its translations."
            )
        return "The queries are resampled, to see what chance can do."

    @property
    def caveat(self) -> str:
        """Say, if it is so, that nothing follows for other documents."""
        if self.by_document or not 0 < self.documents < self.question_count:
            return ""
        these = "this document" if self.documents == 1 else f"these {self.documents} documents"
        needed = f"questions spread over {MIN_DOCUMENTS} or more"
        where = f"This is about {these} only, where the best answers lie"
        return f"{where}. It takes {needed} to speak for others."

    def sums(self, values: Sequence[Sequence[float]]) -> list[float]:
        """Add up, for each unit, the values of its queries."""
        by_unit: list[list[float]] = [[] for _ in range(_distinct(self.labels))]
        for labels, own in zip(self.labels, values, strict=True):
            for label, value in zip(labels, own, strict=True):
                by_unit[label].append(value)
        return list(map(fsum, by_unit))


def of(tasks: Sequence[Judged]) -> Units:
    """Return the units of some tasks' queries: documents if there are enough, or else questions.

    A translation has the judgments of its original, in another language or in a sibling task of
    one that is `translated`. Where several queries have the same judgments, they pair in order.
    """
    translated = {_parent(task) for task, _, _ in tasks if task.spec.translated}
    questions: list[list[Hashable]] = []
    documents: list[list[Hashable]] = []
    seen: Counter[Hashable] = Counter()
    for place, (task, score, judgments) in enumerate(tasks):
        is_sibling = _parent(task) in translated
        pool = _parent(task) if is_sibling else score.digests.pool
        shared = task.shared_facets.get("language", ()) if task.shared_facets else ()
        questions.append([])
        documents.append([])
        for judgment in judgments:
            languages = (*shared, *(value for name, value in judgment.facets if name == "language"))
            scope = pool if is_sibling or languages else place
            grades = tuple(judgment.grades)
            version = place if is_sibling or not languages else None, languages
            seen[scope, version, grades] += 1
            questions[-1].append((scope, grades, seen[scope, version, grades]))
            document = _document(judgment)
            documents[-1].append(document and (pool, document))
    numbers = _numbered(questions)
    known = {document for own in documents for document in own if document}
    by_document = _numbered(
        [document or question for document, question in zip(*pair, strict=True)]
        for pair in zip(documents, numbers, strict=True)
    )
    sizes = Counter(number for own in by_document for number in own)
    is_spread = sizes.total() ** 2 >= MIN_EFFECTIVE * sum(size**2 for size in sizes.values())
    is_used = (
        is_spread and len(known) >= MIN_DOCUMENTS and _distinct(by_document) < _distinct(numbers)
    )
    is_trivial = _distinct(by_document) == _distinct(numbers) and len(known) >= MIN_DOCUMENTS
    return Units(
        numbers, by_document if is_used else numbers, len(known) * (not is_trivial), is_used
    )


def _parent(task: TaskResult) -> str:
    return task.spec.name.rpartition("/")[0] or task.spec.name


def _document(judgment: Judgment) -> str | None:
    """Return the document of a query's most relevant page, if that page's id names one."""
    page, _ = max(judgment.grades, key=lambda pair: pair[1], default=("", 0))
    return page.rpartition(PAGE_MARK)[0] or None


def _numbered(keys: Iterable[Iterable[Hashable]]) -> list[list[int]]:
    numbers: dict[Hashable, int] = {}
    return [[numbers.setdefault(key, len(numbers)) for key in own] for own in keys]


def _distinct(numbers: Iterable[Iterable[int]]) -> int:
    return 1 + max((max(own, default=-1) for own in numbers), default=-1)

"""Reads a task's predictions: a table of answers, or a folder of Markdown."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from vdrfreeze import limits
from vdrfreeze.benchmarks.foreign_ids import ForeignIds
from vdrfreeze.benchmarks.tables import cells, names, reader, text_file
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.task import Prediction, Question

ID_COLUMN = {"id": ("id", *cells.QUERY_ID, "page", "image")}
COLUMNS = {
    # A file that has both `pred` and `answer` holds the reference in the second.
    "answer": ("prediction", "pred", "predicted answer", "answer", "response", "reply", "output"),
    "grade": ("grade", "verdict", "judge score", "score"),
    "label": ("label_file", "label"),
    "task": ("task",),
    "retrieval": ("retrieval",),
}
FINDINGS = {
    "missing-predictions": "questions with no prediction, which count as wrong",
    "unknown-predictions": "predictions for no question of this task, ignored",
    "no-gold": "questions that the benchmark has no answer for, left out",
    "pass-or-fail": "verdicts of pass or fail, which count as the grades 5 and 1",
    "only-lowest-grades": "grades of 1, the lowest of 5, with no other; for a pass, write yes",
    **reader.FINDINGS,
}
PASS_OR_FAIL = {
    **dict.fromkeys(("1", "1.0", "true", "yes", "correct", "pass"), 5),
    **dict.fromkeys(("0", "0.0", "false", "no", "incorrect", "fail"), 1),
}


class Predictions(NamedTuple):
    """A task's predictions by question id, and the findings from reading them."""

    given: dict[str, Prediction]
    findings: list[Finding]
    retrievals: set[str]  # the results that the rows say they were made from


class Reader:
    """Reads the predictions for one task, and matches them to the task's questions."""

    def __init__(self, task: str, questions: Sequence[Question], path_of: PathOf) -> None:
        self._task = task
        self._questions = questions
        self._path_of = path_of
        self._names = names.Names(
            (question.id for question in questions), (*names.IDS, *names.FILE_NAMES)
        )
        self._findings = Findings(FINDINGS)

    def table(self, pins: Sequence[Pin], needs_grades: bool) -> Predictions:
        """Read tables with a row for each answer or, with `needs_grades`, for each judge's grade.

        Raises BadInput if a cell cannot be used, or if two rows disagree about one question.
        """
        needed = "grade" if needs_grades else "answer"
        columns = Columns({**ID_COLUMN, needed: COLUMNS[needed]}, COLUMNS)
        given: dict[str, Prediction] = {}
        retrievals = set()
        rows = reader.read(pins, self._path_of, columns).report(self._findings)
        replies = {_reply(row) for row in rows} - {""} if needs_grades else set()
        only_ones = replies <= {"1", "1.0"}  # which could be on either scale
        is_pass_or_fail = replies <= PASS_OR_FAIL.keys() and not only_ones
        for question_id, row in self._own(rows):
            grade = None
            if needs_grades and _reply(row):
                grade = PASS_OR_FAIL[_reply(row)] if is_pass_or_fail else _grade(row)
                if is_pass_or_fail or only_ones:
                    kind = "pass-or-fail" if is_pass_or_fail else "only-lowest-grades"
                    self._findings.add(kind, question_id)
            prediction = Prediction(_answer(row), grade)
            if given.setdefault(question_id, prediction) != prediction:
                raise BadInput(
                    f"{row.origin}: an earlier row has a different prediction for {question_id}",
                    "Keep one of the two rows.",
                )
            if retrieval := cells.text(row, "retrieval"):
                retrievals.add(retrieval)
        return self._summarise(given, retrievals)

    def pages(self, pins: Sequence[Pin], cdm: Pin | None) -> Predictions:
        """Read parsed pages: one Markdown file for each, named after the page.

        `cdm` is a table of the pages' CDM scores for formulas, computed elsewhere. A page that it
        lacks, or that has no Markdown, has a CDM of 0. Raises BadInput if a page has two files.
        """
        texts = self._page_texts(pins)
        cdm_scores = {}
        if cdm:
            columns = Columns({**ID_COLUMN, "cdm": ("cdm",)}, {"task": ("task",)})
            rows = reader.read([cdm], self._path_of, columns).report(self._findings)
            for page_id, row in self._own(rows):
                if page_id in texts:
                    cdm_scores[page_id] = _cdm_score(row)
        given = {}
        for question in self._questions:
            cdm_score = cdm_scores.get(question.id, 0.0) if cdm else None
            given[question.id] = Prediction(texts.get(question.id), cdm_score)
        return self._summarise(given, set())

    def _page_texts(self, pins: Sequence[Pin]) -> dict[str, str]:
        """Return the content of each file that is named after a page of the task, by page id."""
        texts: dict[str, str] = {}
        for pin in pins:
            page_id = self._names.find(PurePosixPath(pin.path).stem, pin.path)
            if page_id is None:
                self._findings.add("unknown-predictions", pin.path)
                continue
            if page_id in texts:
                problem = f"{pin.path} is a second prediction for {page_id}"
                raise BadInput(problem, "Keep one file for each page.")
            content, _, guessed = text_file.read(self._path_of(pin), pin.path)
            limits.require_at_most(
                pin.path, len(content), limits.PREDICTION_CHARACTERS, "characters"
            )
            if guessed:
                self._findings.add("guessed-encoding", pin.path)
            texts[page_id] = content
        return texts

    def _own(self, rows: Sequence[TableRow]) -> Iterator[tuple[str, TableRow]]:
        """Yield this task's rows, each with its question's id. An unknown id becomes a finding."""
        foreign = ForeignIds(question.id for question in self._questions)
        for row in rows:
            if cells.text(row, "task") not in (None, self._task):
                continue
            typed = cells.identifier(row, "id")
            label_file = cells.text(row, "label") or ""
            if label_file.endswith("_label.json"):  # the counting layout's ids include the file
                typed = f"{label_file}#{typed}"
            question_id = self._names.find(typed, row.origin)
            if question_id is None:
                self._findings.add("unknown-predictions", f"{row.origin}: {foreign.name(typed)}")
            else:
                yield question_id, row

    def _summarise(self, given: dict[str, Prediction], retrievals: set[str]) -> Predictions:
        """Add findings for questions that lack a reference or a prediction, and return it all."""
        for question in self._questions:
            prediction = given.get(question.id, Prediction())
            if question.reference is None:
                self._findings.add("no-gold", question.id)
            elif prediction.answer is None and not isinstance(prediction.grade, int):
                self._findings.add("missing-predictions", question.id)
        return Predictions(given, self._findings.summarise(), retrievals)


def _answer(row: TableRow) -> Any:
    """Return a row's predicted answer, or None if it is empty."""
    answer = row.cells.get("answer")
    if isinstance(answer, reader.Embedded):
        raise BadInput(f"{row.origin}: the answer is bytes, not text", "Store answers as strings.")
    if len(str(answer)) > limits.PREDICTION_CHARACTERS:
        raise BadInput(
            f"{row.origin}: the answer is too long",
            f"Shorten it to at most {limits.PREDICTION_CHARACTERS:,} characters.",
        )
    return None if answer == "" else answer


def _reply(row: TableRow) -> str:
    """Return a judge's reply in lower case, which is empty if the row has none."""
    return (cells.text(row, "grade") or "").strip().lower()


def _grade(row: TableRow) -> int:
    """Return the first digit of a judge's reply as its grade from 1 to 5."""
    reply = _reply(row)
    digit = re.search(r"\d", reply)
    if digit is None or digit[0] not in "12345" or re.fullmatch(r"\d{2,}(\.\d*)?", reply):
        problem = f"{row.origin}: {reply[:40]!r} is not a grade"
        raise BadInput(problem, "Use 1 to 5, or only 0 and 1 throughout, or leave it empty.")
    return int(digit[0])


def _cdm_score(row: TableRow) -> float:
    """Return a row's CDM score, from 0 to 1. It may have a decimal comma; an empty cell is 0."""
    typed = (cells.text(row, "cdm") or "0").replace(",", ".")
    if not re.fullmatch(r"0(\.\d+)?|1(\.0+)?|\.\d+", typed):
        raise BadInput(
            f"{row.origin}: the CDM {typed} is not a number from 0 to 1",
            "Give the mean over the page's formulas.",
        )
    return float(typed)

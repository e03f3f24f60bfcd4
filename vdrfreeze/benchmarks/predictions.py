"""Reads a task's predictions: a table of answers, or a folder of Markdown."""

import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.answers import Prediction, Question
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.tables import cells, names, reader, text_file
from vdrfreeze.tables.reader import Columns, PathOf, Row

ID = {"id": ("id", *cells.QUERY_ID, "page", "image")}
OPTIONAL = {
    # A file that has both `pred` and `answer` holds the gold in the second.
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
    "guessed-encoding": "files that are not Unicode, read as Windows-1252",
}


class Read(NamedTuple):
    given: dict[str, Prediction]
    findings: list[Finding]
    retrievals: set[str]  # the results that the rows say they were made from


class Reader:
    def __init__(self, task: str, questions: Sequence[Question], path_of: PathOf) -> None:
        self._task, self._questions, self._path_of = task, questions, path_of
        self._names = names.Names((q.id for q in questions), (*names.IDS, *names.FILE_NAMES))
        self._findings = Findings(FINDINGS)

    def table(self, pins: Sequence[Pin], needs_grades: bool) -> Read:
        needed = "grade" if needs_grades else "answer"
        given: dict[str, Prediction] = {}
        retrievals = set()
        for name, row in self._rows(pins, Columns({**ID, needed: OPTIONAL[needed]}, OPTIONAL)):
            answer = row.cells.get("answer")
            if (
                isinstance(answer, reader.Embedded)
                or len(str(answer)) > limits.PREDICTION_CHARACTERS
            ):
                raise BadInput(
                    f"{row.place}: the answer is not text, or is too long", "Shorten it."
                )
            one = Prediction(
                None if answer == "" else answer, _grade(row) if needs_grades else None
            )
            if given.setdefault(name, one) != one:
                raise BadInput(f"{row.place}: an earlier row answers {name} otherwise", "Keep one.")
            retrievals.add(cells.text(row, "retrieval"))
        return self._finished(given, {*filter(None, retrievals)})

    def pages(self, pins: Sequence[Pin], cdm: Pin | None) -> Read:
        """A page that the CDM file lacks has a CDM of 0."""
        texts: dict[str, str] = {}
        for pin in pins:
            name = self._names.find(PurePosixPath(pin.path).stem, pin.path)
            if name is None:
                self._findings.add("unknown-predictions", pin.path)
            elif name in texts:
                raise BadInput(f"{pin.path} is a second prediction for {name}", "Keep one.")
            else:
                texts[name], guessed = text_file.read(self._path_of(pin), pin.path)
                limits.require_at_most(
                    pin.path, len(texts[name]), limits.PREDICTION_CHARACTERS, "characters"
                )
                self._findings.add("guessed-encoding", *[pin.path] * guessed)
        columns = Columns({**ID, "cdm": ("cdm",)}, {"task": ("task",)})
        imported = {
            n: _cdm(row) for n, row in self._rows([cdm] if cdm else [], columns) if n in texts
        }
        given = {
            q.id: Prediction(texts.get(q.id), imported.get(q.id, 0.0) if cdm else None)
            for q in self._questions
        }
        return self._finished(given, set())

    def _rows(self, pins: Sequence[Pin], columns: Columns) -> Iterator[tuple[str, Row]]:
        table = reader.read(pins, self._path_of, columns)
        self._findings.add("guessed-encoding", *table.guessed_encoding)
        for row in table.rows:
            if cells.text(row, "task") in (None, self._task):
                typed, label = cells.identifier(row, "id"), cells.text(row, "label") or ""
                typed = f"{label}#{typed}" if label.endswith("_label.json") else typed
                if (name := self._names.find(typed, row.place)) is None:
                    self._findings.add("unknown-predictions", f"{row.place}: {typed}")
                else:
                    yield name, row

    def _finished(self, given: dict[str, Prediction], retrievals: set[str]) -> Read:
        for question in self._questions:
            one = given.get(question.id, Prediction())
            if question.gold is None:
                self._findings.add("no-gold", question.id)
            elif one.answer is None and not isinstance(one.grade, int):
                self._findings.add("missing-predictions", question.id)
        return Read(given, self._findings.summarise(), retrievals)


def _grade(row: Row) -> int | None:
    """The first digit of a judge's reply is its grade."""
    if not (reply := cells.text(row, "grade")):
        return None
    if not (found := re.search(r"\d", reply)) or found[0] not in "12345":
        raise BadInput(f"{row.place}: {reply[:40]!r} is no grade", "Use 1 to 5, or leave it empty.")
    return int(found[0])


def _cdm(row: Row) -> float:
    typed = (cells.text(row, "cdm") or "0").replace(",", ".")
    if not re.fullmatch(r"0(\.\d+)?|1(\.0+)?|\.\d+", typed):
        raise BadInput(
            f"{row.place}: the CDM {typed} is no fraction", "Give a page's mean, from 0 to 1."
        )
    return float(typed)

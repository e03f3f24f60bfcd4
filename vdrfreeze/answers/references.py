"""Reads a task's questions with their reference answers, which needs none of its pages."""

import string
from collections import defaultdict
from typing import Any

from vdrfreeze.benchmarks.layouts import beir, column_names, labels, nested, question_table
from vdrfreeze.benchmarks.tables import cells, reader
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Question

# The roles of the files that are needed, by layout. The first holds the questions.
ROLES = {
    "documents": ("questions",),
    "paired": ("rows",),
    "beir": ("queries", "qrels"),
    "counting": ("labels",),
    "parsing": ("truth",),
}
ANSWER = {"answer": ("answer", "reference_answer", "answers", "gold", "reference")}
Files = dict[str, list[Pin]]  # by role


def read(spec: TaskSpec, files: Files, path_of: PathOf) -> list[Question]:
    """Return a task's questions in file order, each with its reference answer or None.

    The answer in a question's own row comes first, then the makers' fuller copy of the queries,
    then the qrels. Of rows with one id, the first counts. Raises BadInput if none has an answer.
    """
    files = defaultdict(list, files)
    if spec.layout in labels.READERS:
        return labels.questions(spec, files, path_of)
    required = {"query": cells.QUERY_TEXT, **cells.filter_columns(spec)}
    optional = {**question_table.OPTIONAL, **ANSWER, **cells.side_columns(spec, review=False)}
    optional["options"] = ["options"]
    question_files = files[ROLES[spec.layout][0]]
    column_names.require_known(spec)
    columns = column_names.apply(spec, ROLES[spec.layout][0], Columns(required, optional))
    rows = [
        question
        for row in reader.read(question_files, path_of, columns, spec.encoding).rows
        for question in nested.flatten(row, "query", column_names.spellings(columns))
    ]
    elsewhere = _answers_elsewhere(files, path_of)
    questions: dict[str, Question] = {}
    for number, row in enumerate(rows):
        if not cells.passes_filter(row, spec):
            continue
        text = (cells.text(row, "query") or "").strip()
        if not text:
            continue
        question_id = str(number)
        if spec.layout != "paired":  # a paired row's id column names its page
            question_id = cells.text(row, "id") or question_id
        reference = row.cells.get("answer")
        if reference in (None, "", []):
            reference = elsewhere.get(text) or elsewhere.get(question_id)
        answer_format = cells.text(row, "answer_format")
        facets = cells.facets(row) | _evidence_facet(row, reference)
        questions.setdefault(
            question_id, Question(question_id, reference, facets, answer_format, _asked(text, row))
        )
    if all(question.reference is None for question in questions.values()):
        paths = ", ".join(pin.path for pin in question_files[:3])
        raise BadInput(f"{spec.name}: {paths} has no answers", "Add a column named answer.")
    return list(questions.values())


def _asked(text: str, row: TableRow) -> str:
    """Return a question with its options, if it has any, each after its letter."""
    options = row.cells.get("options")
    lettered = zip(
        string.ascii_uppercase, options if isinstance(options, list) else (), strict=False
    )
    lines = (
        one if str(one).startswith(letter) and not str(one)[1:2].isalpha() else f"{letter}. {one}"
        for letter, one in lettered
    )
    return "\n".join([text, *map(str, lines)])


def _answers_elsewhere(files: Files, path_of: PathOf) -> dict[str, list[Any]]:
    """Collect the reference answers that lie outside the table of questions.

    Those from Parquet qrels are keyed by the query's id, and those from the makers' fuller copy of
    the queries by its text.
    """
    found: dict[str, list[Any]] = defaultdict(list)
    by_id = Columns({}, {"key": beir.QRELS["query-id"], **ANSWER})
    sources = (
        ([pin for pin in files["qrels"] if reader.is_parquet(pin)], by_id),
        (files["answers"], Columns({"key": cells.QUERY_TEXT, **ANSWER}, {})),
    )
    for pins, columns in sources:
        for row in reader.read(pins, path_of, columns).rows:
            if answer := row.cells.get("answer"):
                key = (cells.text(row, "key") or "").strip()
                found[key] += answer if isinstance(answer, list) else [answer]
    return found


def _evidence_facet(row: TableRow, reference: Any) -> dict[str, list[str]]:
    """Label a question single-page, cross-page or unanswerable, as MMLongBench-Doc does.

    Its labels overlap: an unanswerable question that cites one page is also single-page. An
    answerable one that cites no page is cross-page. A table with no pages column has no such facet.
    """
    if "pages" not in row.cells:
        return {}
    is_unanswerable = reference == "Not answerable"
    evidence = []
    if len(cells.page_numbers(row)) == 1:
        evidence.append("single-page")
    elif not is_unanswerable:
        evidence.append("cross-page")
    if is_unanswerable:
        evidence.append("unanswerable")
    return {"evidence": evidence}

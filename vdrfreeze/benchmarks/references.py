"""The questions whose predictions are scored, with their right answers. No page is needed."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from vdrfreeze.benchmarks.layouts import beir, documents, labels
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.answers import Question
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.tables import cells, reader
from vdrfreeze.tables.reader import Columns, PathOf, Row

ROLES = {
    "documents": ("questions",),
    "paired": ("rows",),
    "beir": ("queries", "qrels"),
    "counting": ("labels",),
    "parsing": ("truth",),
}
ANSWER = {"answer": ("answer", "reference_answer", "answers", "gold")}
Files = dict[str, list[Pin]]


def read(spec: TaskSpec, files: Files, path_of: PathOf) -> list[Question]:
    """A question that the benchmark gives no answer for has the gold None."""
    files = defaultdict(list, files)
    if spec.layout in labels.READERS:
        return labels.questions(spec, files, path_of)
    required = {"query": cells.QUERY_TEXT, **cells.filter_columns(spec)}
    optional = {**documents.OPTIONAL, **ANSWER, **cells.side_columns(spec, review=False)}
    rows = reader.read(files[ROLES[spec.layout][0]], path_of, Columns(required, optional)).rows
    elsewhere = _answers_elsewhere(files, path_of)
    found: dict[str, Question] = {}
    for number, row in enumerate(rows):
        if cells.passes_filter(row, spec) and (text := (cells.text(row, "query") or "").strip()):
            name = (spec.layout != "paired" and cells.text(row, "id")) or str(number)
            own = row.cells.get("answer")
            gold = own if own not in (None, "", []) else elsewhere.get(text) or elsewhere.get(name)
            form = cells.text(row, "answer_format")
            found.setdefault(
                name, Question(name, gold, cells.facets(row) | dict(_slices(row, gold)), form)
            )
    if all(question.gold is None for question in found.values()):
        read_from = ", ".join(pin.path for pin in files[ROLES[spec.layout][0]][:3])
        raise BadInput(f"{spec.name}: {read_from} has no answers", "Add a column named answer.")
    return list(found.values())


def _answers_elsewhere(files: Files, path_of: PathOf) -> dict[str, list[Any]]:
    """By the query's id from the qrels, or by its text from the makers' fuller copy."""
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


def _slices(row: Row, gold: Any) -> Iterator[tuple[str, list[str]]]:
    """MMLongBench-Doc's, which overlap. Its cross-page takes in questions with no page."""
    if "pages" in row.cells:
        is_single, abstains = len(cells.page_numbers(row)) == 1, gold == "Not answerable"
        slices = {
            "single-page": is_single,
            "cross-page": not is_single and not abstains,
            "unanswerable": abstains,
        }
        yield "evidence", [name for name, holds in slices.items() if holds]

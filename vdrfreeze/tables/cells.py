"""What a cell means: an id, a text, a grade, a list of pages, or facet labels."""

import ast
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from vdrfreeze import limits
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Query
from vdrfreeze.tables.reader import Embedded, Row

QUERY_TEXT = ("query", "question", "query text", "question text", "queries", "questions", "text")
QUERY_ID = ("query-id", "qid", "question-id", "uid", "_id", "id")
FACETS = (
    *("language", "pagetype", "doc_type", "source_type", "query_type"),
    *("evidence_sources", "answer_format", "content_type", "category"),
)
REVIEW = (
    *("answer", "reference_answer", "options", "gpt-4o-reasoning", "is-answerable"),
    *("text_description", "title"),
)
PREVIEW_CHARACTERS = 300
NOTHING = {"", "none", "null", "nan", "na", "n/a", "#n/a", "-", "\u2013", "\u2014"}


def side_columns(spec: TaskSpec, review: bool) -> dict[str, list[str]]:
    """The optional columns of a query's row: its facets, and on request its answers."""
    facets = {name: name for name in FACETS} | spec.facets
    columns = {f"facet:{facet}": [column] for facet, column in facets.items()}
    return columns | review_columns(review)


def review_columns(review: bool) -> dict[str, list[str]]:
    return {f"review:{name}": [name] for name in REVIEW if review}


def filter_columns(spec: TaskSpec) -> dict[str, list[str]]:
    return {f"where:{column}": [column] for column in spec.where}


def passes_filter(row: Row, spec: TaskSpec) -> bool:
    return all(
        str(row.cells[f"where:{column}"]).casefold() == value.casefold()
        for column, value in spec.where.items()
    )


def text(row: Row, key: str) -> str | None:
    """Return a cell as text. A whole number loses the ".0" that a data frame gave it."""
    value = row.cells.get(key)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, int | float):
        return str(int(value) if value == int(value) else value)
    raise BadInput(f"{row.place}: the {key} is neither text nor a number", "Give one value.")


def identifier(row: Row, key: str) -> str:
    if value := text(row, key):
        return value
    raise BadInput(f"{row.place}: the {key} is empty", "Fill it in, or delete the row.")


def grade(row: Row) -> int:
    value = row.cells.get("grade", 1)
    spelt = {"true": "1", "yes": "1", "false": "0", "no": "0"}.get(str(value).lower(), str(value))
    whole = r"([+-]?\d{1,9})([.,]0{1,2}|([.,]0+)?[eE][+-]?0+)?"  # 2, 2.0 or 2.00E+00, not 2.000
    match = re.fullmatch(whole, spelt.strip().replace("\u2212", "-"))
    if match is None or abs(int(match[1])) > limits.GRADE:
        raise BadInput(
            f"{row.place}: the grade {value!r} is not a whole number up to {limits.GRADE}",
            "Use 0 for a page that is not relevant, and 1, 2 and so on for better ones.",
        )
    return int(match[1])


def page_numbers(row: Row) -> list[int]:
    """Read 3, "3-5", "[3, 4]", "3;4", "pp. 3 and 4", or a list of those. Nothing is evaluated."""
    value = row.cells.get("pages")
    items = value if isinstance(value, list) else [value]
    written = ";".join(str(item).strip() for item in items).lower()
    written = re.sub(r"[\[\](){}'\"]|\b(pages?|pp?|slides?)\b\.?|\bp(?=\d)", " ", written)
    written = re.sub(r"(?<=\d)\s*(?:[-\u2010-\u2015~]|\.\.|to)\s*(?=\d)", "-", written).strip()
    numbers: list[int] = []
    for part in re.split(r"(?:[\s,;|&+\uff0c\u3001]|\band\b)+", written):
        if part in NOTHING:
            continue
        match = re.fullmatch(r"(-?\d{1,9})(?:\.0{1,2})?(?:-(\d{1,9}))?", part)
        first, last = (int(match[1]), int(match[2] or match[1])) if match else (1, 0)
        if not 0 <= last - first < limits.DOCUMENT_PAGES or re.search(r"\d,0\d\d", written):
            raise BadInput(
                f"{row.place}: cannot tell which pages {value!r} means",
                "Write pages as 3, 3-5 or 3;4, counting from 1. A spreadsheet turns 3-5 into a "
                "date, and 3,4 into a fraction, unless the column is formatted as text.",
            )
        numbers.extend(range(first, last + 1))
    return numbers


def facets(row: Row) -> dict[str, list[str]]:
    found = {name: _labels(value) for name, value in _prefixed(row, "facet:").items()}
    return {name: labels for name, labels in found.items() if labels}


def review(row: Row) -> dict[str, Any]:
    fields = _prefixed(row, "review:")
    for name in ("text_description", "text"):
        if isinstance(fields.get(name), str):
            fields[name] = fields[name][:PREVIEW_CHARACTERS]
    return fields


def without_constant_facets(queries: Sequence[Query]) -> list[Query]:
    """A facet on which all queries agree would only repeat the task's own figures."""
    names = {name for query in queries for name in query.facets}
    varied = {n for n in names if len({tuple(q.facets.get(n, ())) for q in queries}) > 1}
    return [
        msgspec.structs.replace(q, facets={n: v for n, v in q.facets.items() if n in varied})
        for q in queries
    ]


def _prefixed(row: Row, prefix: str) -> dict[str, Any]:
    cells: Mapping[str, Any] = row.cells
    return {
        key.removeprefix(prefix): value
        for key, value in cells.items()
        if key.startswith(prefix) and value is not None and not isinstance(value, Embedded)
    }


def _labels(value: Any) -> list[str]:
    if isinstance(value, str) and value.startswith("[") and len(value) < 2000:
        try:
            value = ast.literal_eval(value)  # MMLongBench-Doc keeps Python lists in strings
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [value]
    items = value if isinstance(value, list) else [value]
    return sorted({str(item).strip() for item in items} - {""})

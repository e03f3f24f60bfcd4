"""Interprets a row's cells as an id, a text, a grade, a list of pages, or facet labels.

Columns that serve a side purpose are keyed with a prefix: "facet:" for labels by which scores are
broken down, "review:" for what `sample` shows, and "where:" for a task's row filter.
"""

import ast
import math
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from vdrfreeze import limits
from vdrfreeze.benchmarks.tables.reader import Embedded, TableRow
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Query

# The names that files give to these columns, best first.
QUERY_TEXT = (
    "query",
    "question",
    "query text",
    "question text",
    "queries",
    "questions",
    "text",
    "user_input",
)
QUERY_ID = ("query-id", "qid", "question-id", "uid", "_id", "id")
FACETS = (
    *("language", "pagetype", "doc_type", "source_type", "query_type"),
    *("evidence_sources", "answer_format", "content_type", "category"),
    *("drafted_by", "copied_words"),
)
REVIEW = (
    *("answer", "reference_answer", "options", "gpt-4o-reasoning", "is-answerable"),
    *("text_description", "title"),
)
PREVIEW_CHARACTERS = 300
NO_PAGE = {"", "none", "null", "nan", "na", "n/a", "#n/a", "-", "\u2013", "\u2014"}
BOOLEAN_GRADES = {"true": "1", "yes": "1", "false": "0", "no": "0"}
# 2, 2.0 or 2.00E+00, but not 2.000, which is two thousand in some locales.
WHOLE_NUMBER = re.compile(r"([+-]?\d{1,9})([.,]0{1,2}|[.,]0{4,}|([.,]0+)?[eE][+-]?0+)?")


def side_columns(spec: TaskSpec, review: bool) -> dict[str, list[str]]:
    """Return the optional columns of a query's row: its facets and, with `review`, its answers."""
    facets = {name: name for name in FACETS} | spec.facets
    columns = {f"facet:{facet}": [column] for facet, column in facets.items()}
    return columns | review_columns(review)


def review_columns(review: bool) -> dict[str, list[str]]:
    """Return the columns that `sample` shows beside a query, or none without `review`."""
    if not review:
        return {}
    return {f"review:{name}": [name] for name in REVIEW}


def filter_columns(spec: TaskSpec) -> dict[str, list[str]]:
    """Return the columns that the task's `where` filter needs."""
    return {f"where:{column}": [column] for column in spec.where}


def passes_filter(row: TableRow, spec: TaskSpec) -> bool:
    """Return whether a row has every value in the task's `where` filter, in any letter case."""
    return all(
        str(row.cells[f"where:{column}"]).casefold() == value.casefold()
        for column, value in spec.where.items()
    )


def text(row: TableRow, key: str) -> str | None:
    """Return a cell as text, or None if it is absent, null, NaN or infinite.

    A whole number loses the ".0" that a data frame gave it. Raises BadInput for a cell that is
    neither text nor a number, such as a list.
    """
    value = row.cells.get(key)
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if isinstance(value, int | float):
        return str(int(value) if value == int(value) else value)
    raise BadInput(
        f"{row.origin}: the {key} is neither text nor a number", "Put a single value in the cell."
    )


def identifier(row: TableRow, key: str) -> str:
    """Return a cell as an id. Raises BadInput if it is empty."""
    if value := text(row, key):
        return value
    raise BadInput(f"{row.origin}: the {key} is empty", "Fill it in, or delete the row.")


def grade(row: TableRow) -> int:
    """Return a row's relevance grade, which is 1 if the table has no grade column.

    Yes and true are 1; no and false are 0. Raises BadInput for anything else that is not a whole
    number within the limit.
    """
    value = row.cells.get("grade", 1)
    written = BOOLEAN_GRADES.get(str(value).lower(), str(value))
    match = WHOLE_NUMBER.fullmatch(written.strip().replace("\u2212", "-"))
    if match is None or abs(int(match[1])) > limits.GRADE:
        raise BadInput(
            f"{row.origin}: the grade {'' if value is None else value!r} is not a whole number "
            f"up to {limits.GRADE}",
            "Use 0 for a page that is not relevant, and 1, 2 and so on for better ones.",
        )
    return int(match[1])


def page_numbers(row: TableRow) -> list[int]:
    """Return the page numbers that a row cites, in the order written, with ranges expanded.

    The cell may be 3, "3-5", "[3, 4]", "3;4", "pp. 3 and 4", or a list of those. It is never
    evaluated as code. Raises BadInput if its meaning is unclear.
    """
    value = row.cells.get("pages")
    written = _normalise_pages(value)
    has_thousands_separator = re.search(r"\d,0\d\d", written)  # 1,005 is not pages 1 and 5
    numbers: list[int] = []
    for part in re.split(r"(?:[\s,;|&+\uff0c\u3001]|\band\b)+", written):
        if part in NO_PAGE:
            continue
        pages = _page_range(part)
        if pages is None or has_thousands_separator:
            raise BadInput(
                f"{row.origin}: cannot tell which pages {value!r} means",
                "Write pages as 3, 3-5 or 3;4, counting from 1. A spreadsheet turns 3-5 into a "
                "date, and 3,4 into a fraction, unless the column is formatted as text.",
            )
        numbers.extend(pages)
    return numbers


def _normalise_pages(value: Any) -> str:
    """Write a cell of pages without brackets, quotes or words like "pp.", and ranges as 3-5."""
    items = value if isinstance(value, list) else [value]
    written = ";".join(str(item).strip() for item in items).lower()
    written = re.sub(r"[\[\](){}'\"]|\b(pages?|pp?|slides?)\b\.?|\bp(?=\d)", " ", written)
    return re.sub(r"(?<=\d)\s*(?:[-\u2010-\u2015~]|\.\.|to)\s*(?=\d)", "-", written).strip()


def _page_range(part: str) -> range | None:
    """Parse "3", "3.0" or "3-5". Anything else, or a backward or endless range, gives None."""
    match = re.fullmatch(r"(-?\d{1,9})(?:\.0{1,2})?(?:-(\d{1,9}))?", part)
    if match is None:
        return None
    first = int(match[1])
    last = int(match[2] or match[1])
    if not 0 <= last - first < limits.DOCUMENT_PAGES:
        return None
    return range(first, last + 1)


def facets(row: TableRow) -> dict[str, list[str]]:
    """Return a row's sorted labels by facet, leaving out facets for which it has none."""
    found = {name: _labels(value) for name, value in _cells_with_prefix(row, "facet:").items()}
    return {name: labels for name, labels in found.items() if labels}


def review(row: TableRow) -> dict[str, Any]:
    """Return the cells of a row that `sample` shows, with page texts cut to a preview."""
    fields = _cells_with_prefix(row, "review:")
    for name in ("text_description", "text"):
        if isinstance(fields.get(name), str):
            fields[name] = fields[name][:PREVIEW_CHARACTERS]
    return fields


def without_constant_facets(queries: Sequence[Query]) -> list[Query]:
    """Drop the facets on which all queries agree, which would only repeat the task's metrics."""
    names = {name for query in queries for name in query.facets}
    varied = set()
    for name in names:
        distinct_labels = {tuple(query.facets.get(name, ())) for query in queries}
        if len(distinct_labels) > 1:
            varied.add(name)
    trimmed = []
    for query in queries:
        kept = {name: labels for name, labels in query.facets.items() if name in varied}
        trimmed.append(msgspec.structs.replace(query, facets=kept))
    return trimmed


def _cells_with_prefix(row: TableRow, prefix: str) -> dict[str, Any]:
    """Return the cells whose keys have the prefix, without it. Nulls and bytes are left out."""
    return {
        key.removeprefix(prefix): value
        for key, value in row.cells.items()
        if key.startswith(prefix) and value is not None and not isinstance(value, Embedded)
    }


def _labels(value: Any) -> list[str]:
    """Return the distinct, sorted labels in a cell that holds one label or a list of them."""
    if isinstance(value, str) and value.startswith("[") and len(value) < 2000:
        try:
            value = ast.literal_eval(value)  # MMLongBench-Doc keeps Python lists in strings
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return [value]
    items = value if isinstance(value, list) else [value]
    return sorted({str(item).strip() for item in items} - {""})

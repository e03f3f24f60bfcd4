"""Reads another system's rankings: a TREC or MS MARCO run, JSON of scores, or a table."""

import json
import math
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from vdrfreeze.benchmarks.cited_pages import DOCUMENT_COLUMNS, PAGE_COLUMNS, CitedPages
from vdrfreeze.benchmarks.layouts.beir import QRELS
from vdrfreeze.benchmarks.tables import cells, delimited, names, reader, text_file, workbook
from vdrfreeze.benchmarks.tables.headers import Columns
from vdrfreeze.catalog.mteb import mteb_tasks
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.task import Task

# A page id may hold spaces, as file names do, so the other fields are taken from both ends.
SPACED_LINE = re.compile(r"\s*(\S+)\s+\S+\s+(.+?)\s+(\d+(?:\.0+)?)\s+(\S+)\s+\S+\s*")
MAX_LINE_CHARACTERS = 4095  # bounds the time that SPACED_LINE can spend backtracking
HEADER_LINE = re.compile(r".*\brank\s+score\b\D*", re.IGNORECASE)
JSON_OBJECT = re.compile(r'\s*\{\s*["}]')
NUMBERS = {"score": ("score", "similarity", "sim"), "rank": ("rank", "position")}
# With both of these, a table names a page as questions.csv does.
CITING = {"document": DOCUMENT_COLUMNS, "pages": PAGE_COLUMNS}
COLUMNS = Columns({**QRELS, "corpus-id": (*QRELS["corpus-id"], *PAGE_COLUMNS)}, NUMBERS | CITING)
ADVICE = (
    "Each line of a TREC run is: query Q0 page rank score tag. A table needs a header row of "
    "query, page and score. JSON holds {query: {page: score}}."
)


class RunLine(NamedTuple):
    """One page that a run gives for a query, with a score, a rank, or both."""

    query: str
    page: str
    score: float | None
    rank: float | None
    origin: str  # where it stands in the file, such as "line 3"


def escape_id(name: str) -> str:
    """Percent-encode an id's spaces and control characters, at which other tools split a line."""
    return "".join(c if c.isprintable() and c not in " %" else quote(c) for c in name)


def read(path: Path, pin: Pin, task: Task) -> tuple[Iterator[RunLine], list[workbook.Case]]:
    """Return a run's hits in the file's order, and its cases of `reader.FINDINGS`.

    Raises BadInput for a line or a value that does not fit the file's form.
    """
    name = str(path)
    if not reader.is_parquet(pin) and text_file.extension(name) not in workbook.EXTENSIONS:
        text = text_file.read(path, name)
        cases = [("guessed-encoding", pin.path)] if text.guessed else []
        hits = _text_hits(text.content, name, task, cases)
        if hits is not None:
            return _with_query_ids(hits, task), cases
    table = reader.read([pin], lambda _: path, COLUMNS)
    return _with_query_ids(_table_hits(table.rows, name, task), task), table.cases


def _text_hits(
    content: str, name: str, task: Task, cases: list[workbook.Case]
) -> Iterator[RunLine] | None:
    """Return the hits in lines or in JSON keyed by query, or None if the text is a table.

    Lines that start with # are comments, and are added to `cases`.
    """
    if JSON_OBJECT.match(content):
        by_query = _json_by_query(content, name, task)
        return None if by_query is None else _json_hits(by_query, name)
    lines = []
    for number, line in enumerate(content.split("\n"), 1):
        if line.lstrip().startswith("#"):
            cases.append(("not-table-rows", f"line {number}"))
        elif line.strip():
            lines.append((number, line))
    first = lines[0][1] if lines else ""
    if first.split()[1:2] != ["Q0"]:
        known = delimited.find_header(content, name, COLUMNS.known).known
        is_table = known == len(COLUMNS.required) or (known and not re.search(r"\d", first))
        if is_table or (text_file.extension(name) in ("json", "jsonl") and not _is_trec(first)):
            return None
    if len(_short_fields(first)) == 3:
        return _three_column_hits(lines, name)
    return _trec_hits(lines, name, {page.id for page in task.pages})


def _is_trec(line: str) -> bool:
    return len(line) <= MAX_LINE_CHARACTERS and SPACED_LINE.fullmatch(line) is not None


def _trec_hits(lines: list[tuple[int, str]], name: str, pages: set[str]) -> Iterator[RunLine]:
    """Read lines of "query Q0 page rank score tag". As in trec_eval, more fields may follow.

    The pool's `pages` settle whether a longer line has more fields, or a page id with spaces.
    """
    for number, line in lines:
        fields = line.split()
        readings = [(fields[0], *fields[2:5])] if len(fields) >= 6 else []
        is_long = len(fields) > 6 and len(line) <= MAX_LINE_CHARACTERS
        if is_long and (spaced := SPACED_LINE.fullmatch(line)):
            is_extra = fields[2] in pages and spaced[2] not in pages
            readings.insert(len(readings) if is_extra else 0, spaced.groups())
        for query, page, rank, score in readings:
            if (value := _number(score)) is not None:
                yield RunLine(query, page, value, _number(rank), f"line {number}")
                break
        else:
            if number != lines[0][0] or not HEADER_LINE.fullmatch(line[:200]):
                raise BadInput(f"{name}, line {number} is not a ranked page", ADVICE, [line[:200]])


def _three_column_hits(lines: list[tuple[int, str]], name: str) -> Iterator[RunLine]:
    """Read MS MARCO's lines of "query page rank". Numbers with fractions are scores instead."""
    hits = []
    by_query = defaultdict(list)
    for number, line in lines:
        fields = _short_fields(line)
        value = _number(fields[-1])
        if len(fields) != 3 or value is None:
            advice = "Each line of an MS MARCO run is: query, page and rank, with tabs between."
            raise BadInput(f"{name}, line {number} is not a ranked page", advice, [line[:200]])
        hits.append(RunLine(fields[0], fields[1], None, value, f"line {number}"))
        by_query[fields[0]].append(value)
    if not all(value.is_integer() for values in by_query.values() for value in values):
        return (hit._replace(score=hit.rank, rank=None) for hit in hits)
    if any(a >= b for values in by_query.values() for a, b in pairwise(values)):
        raise BadInput(
            f"{name}: the third column could be ranks or scores",
            "Add a first line that names the columns, with tabs between: query, page, and either "
            "rank or score.",
        )
    return iter(hits)


def _short_fields(line: str) -> list[str]:
    """Split a line at its tabs if that gives three fields, and otherwise at any white space."""
    by_tab = [field.strip() for field in line.split("\t")]
    return by_tab if len(by_tab) == 3 and _number(by_tab[2]) is not None else line.split()


class _Object(dict[str, Any]):
    """A JSON object that also keeps its `pairs`, so that a repeated key is not lost."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs


def _json_by_query(content: str, name: str, task: Task) -> _Object | None:
    """Return the object whose keys are queries, or None if the JSON holds records instead."""
    try:
        document, end = json.JSONDecoder(object_pairs_hook=_Object).raw_decode(content.lstrip())
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{name} is not valid JSON: {error}", "Correct it at that place.") from error
    if COLUMNS.known(list(document)) == len(COLUMNS.required):
        return None
    if content.lstrip()[end:].strip():
        raise BadInput(f"{name} holds several JSON objects, which are not ranked pages", ADVICE)
    return _mteb_part(document, name, task) if "mteb_model_meta" in document else document


def _mteb_part(document: _Object, name: str, task: Task) -> _Object:
    """Return a task's own part of MTEB's predictions, which go by subset and then by split."""
    parts = {
        (subset, split): by_query
        for subset, splits in document.items()
        if subset != "mteb_model_meta" and isinstance(splits, _Object)
        for split, by_query in splits.items()
        if isinstance(by_query, _Object)
    }
    if known := mteb_tasks().get(task.spec.name):
        wanted = [(known.subset, known.split)]
    elif len(parts) == 1:
        wanted = list(parts)
    else:
        subsets = (task.spec.name.rpartition("/")[2], *task.spec.where.values(), "default")
        wanted = [(subset, task.spec.split) for subset in subsets]
    for key in wanted:
        if key in parts:
            return parts[key]
    raise BadInput(
        f"{name} has no predictions for the subset {wanted[0][0]} and the split {wanted[0][1]}",
        "Name the task that they are for, or keep only its subset and split in the file.",
        [f"found {subset}, {split}" for subset, split in parts],
    )


def _json_hits(by_query: _Object, name: str) -> Iterator[RunLine]:
    """Read {query: {page: score}}, as BEIR, ranx and MTEB write it, or {query: [page, ...]}."""
    advice = 'Write the run as {"query": {"page": score}}, with a number for each score.'
    for number, (query, ranked) in enumerate(by_query.pairs, 1):
        origin = f"entry {number}"
        if isinstance(ranked, list) and all(type(page) in (str, int) for page in ranked):
            yield from (
                RunLine(query, str(page), None, n, origin) for n, page in enumerate(ranked, 1)
            )
            continue
        if not isinstance(ranked, _Object):
            raise BadInput(f"{name}: {query} has no scores by page", advice)
        for page, score in ranked.pairs:
            value = _number(str(score))
            if value is None:
                raise BadInput(
                    f"{name}, query {query}: the score of {page} is not a number", advice
                )
            yield RunLine(query, page, value, None, origin)


def _table_hits(rows: list[reader.TableRow], name: str, task: Task) -> Iterator[RunLine]:
    """Read the rows of a table. A comma in a score is a decimal one, unless all are like 1,234.

    Ids match as loosely as in qrels, since a spreadsheet turns 007 into 7.
    """
    known = {
        "query-id": names.Names((q.id for q in task.queries + task.unjudged_queries), names.IDS),
        "corpus-id": names.Names((page.id for page in task.pages), names.IDS),
    }
    cited = cache(partial(CitedPages, task))
    if rows and not {"score", "rank"} & rows[0].cells.keys():
        advice = "Name one of them score or rank. Negate distances, so that the best is highest."
        raise BadInput(f"{name} has no column for: score", advice)
    with_comma = [text for row in rows if "," in (text := cells.text(row, "score") or "")]
    if with_comma and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in with_comma):
        problem = f"{name}: the comma in the score {with_comma[0]} could mark thousands or decimals"
        raise BadInput(problem, "Write scores with a decimal point, and no other separator.")
    for row in rows:
        written = {key: cells.text(row, key) or "" for key in NUMBERS}
        score = _number(written["score"].replace(",", "."))
        rank = _number(written["rank"].replace(",", "."))
        needed = "score" if "score" in row.cells else "rank"
        if (score if needed == "score" else rank) is None:
            problem = f"{row.origin}: the {needed} {written[needed]!r} is not a number"
            raise BadInput(problem, "Write it plainly, as in -1234.5, or delete the row.")
        typed = {key: cells.identifier(row, key) for key in known}
        query, page = (known[key].find(typed[key], row.origin) for key in known)
        pages = [page or typed["corpus-id"]]
        if CITING.keys() <= row.cells.keys() and (task.spec.layout == "documents" or not page):
            pages = _cited(row, cited(), 1 if task.spec.first_page == 0 else 0) or pages
        for own in pages:
            yield RunLine(query or typed["query-id"], own, score, rank, f"{row.unit} {row.number}")


def _with_query_ids(hits: Iterator[RunLine], task: Task) -> Iterator[RunLine]:
    """Give a hit that names its query by the text, in any case or spacing, that query's id."""
    queries = task.queries + task.unjudged_queries
    ids = {query.id for query in queries}
    by_text: dict[object, list[str]] = defaultdict(list)  # exactly, and loosely
    for query in queries:
        by_text[query.text].append(query.id)
        by_text[None, names.folded(query.text)].append(query.id)
    for hit in hits:
        named = (
            ()
            if hit.query in ids
            else by_text.get(hit.query) or by_text.get((None, names.folded(hit.query)))
        )
        yield from [hit._replace(query=one) for one in named] if named else [hit]


def _cited(row: reader.TableRow, pages: CitedPages, shift: int) -> list[str]:
    """Return the pages that a row names by document and number. A cell may hold an id instead."""
    if "#page=" in (cells.text(row, "pages") or ""):
        return []
    numbers: list[int | None] = [number + shift for number in cells.page_numbers(row)]
    document = cells.identifier(row, "document")
    return [pages.find(document, number, row.origin) for number in numbers or [None]]


def _number(text: str) -> float | None:
    """Parse a number, or return None for NaN or a word. Infinity becomes the largest float."""
    try:
        value = float(text.replace("\u2212", "-"))
    except ValueError:
        return None
    return None if math.isnan(value) else max(-sys.float_info.max, min(value, sys.float_info.max))

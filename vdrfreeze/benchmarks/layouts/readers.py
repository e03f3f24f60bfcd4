"""Reads a task from its pinned files, whatever their layout."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

import msgspec

from vdrfreeze.benchmarks.layouts import (
    beir,
    column_names,
    documents,
    judgments_file,
    labels,
    paired,
    query_list,
)
from vdrfreeze.benchmarks.tables import cells, sheet, text_file
from vdrfreeze.benchmarks.tables.reader import PathOf
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import revisions
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import Layout, TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Task

Reader = Callable[[TaskSpec, dict[str, list[Pin]], PathOf, bool], Task]
FINDINGS = {"repeated-queries": "queries with the text of an earlier one"}


def read(
    spec: TaskSpec,
    files: dict[str, list[Pin]],
    path_of: PathOf,
    review: bool = False,
    revision: int = revisions.CURRENT,
) -> Task:
    """Read a task from its pinned files, which are given by role.

    With `review`, queries also carry their answers and previews of their pages' text. Raises
    BadInput, naming the task, if a file cannot be used or no query has a judged page.
    """
    try:
        task = without_judgments_file(spec, files, path_of, review, revision)
        task = judgments_file.added_to(task, files.get(judgments_file.ROLE, []), path_of)
    except BadInput as error:
        raise BadInput(f"{spec.name}: {error.problem}", error.advice, error.evidence) from error
    if not task.queries:
        raise _no_queries_error(spec, files, task)
    if "verbatim-queries" in revisions.lacked_by(revision):
        task = _with_trimmed_queries(task, files)
    findings = Findings(FINDINGS)
    first_id_by_text: dict[str, str] = {}
    for query in task.queries:
        first_id = first_id_by_text.setdefault(query.text, query.id)
        if first_id != query.id:
            findings.add("repeated-queries", f"query {query.id} repeats {first_id}")
    languages = {" ".join(query.facets.get("language", [])) for query in task.queries}
    queries = cells.without_constant_facets(task.queries)
    shared = {k: list(v) for k, v in task.queries[0].facets.items() if k not in queries[0].facets}
    return msgspec.structs.replace(
        task,
        files=files,
        revision=revision,
        language=languages.pop() if len(languages) == 1 else None,
        queries=queries,
        shared_facets=shared,
        findings=task.findings + findings.summarise(),
    )


def without_judgments_file(
    spec: TaskSpec,
    files: dict[str, list[Pin]],
    path_of: PathOf,
    review: bool = False,
    revision: int = revisions.CURRENT,
) -> Task:
    """Read a task as its layout has it, in which no query need be judged."""
    column_names.require_known(spec)
    may_lack_pages = spec.layout == "documents" and judgments_file.ROLE in files
    if may_lack_pages and query_list.is_unlabelled(spec, files["questions"], path_of):
        return query_list.read(spec, files, path_of)
    return _reader(spec.layout, revision)(spec, defaultdict(list, files), path_of, review)


def _reader(layout: Layout, revision: int) -> Reader:
    readers: dict[Layout, Reader] = {
        "documents": partial(documents.read, revision=revision),
        "paired": paired.read,
        "beir": partial(beir.read, revision=revision),
        "counting": labels.read,
        "parsing": labels.read,
    }
    return readers[layout]


def _with_trimmed_queries(task: Task, files: dict[str, list[Pin]]) -> Task:
    """Treat the queries of a text table as its other cells are."""
    tables = files.get("questions") or files.get("queries", [])
    if not any(text_file.extension(pin.path) in ("csv", "tsv", "txt") for pin in tables):
        return task
    queries = [
        msgspec.structs.replace(query, text=sheet.bare(re.sub(r"\r+\n?", "\n", query.text)))
        for query in task.queries
    ]
    return msgspec.structs.replace(task, queries=queries)


def _no_queries_error(spec: TaskSpec, files: dict[str, list[Pin]], task: Task) -> BadInput:
    """Explain why a task has no queries, by its row filter and the findings from reading it."""
    tables = [pin.path for role in ("questions", "rows", "qrels") for pin in files.get(role, [])]
    evidence = [f"only rows with {column} = {value} count" for column, value in spec.where.items()]
    for finding in task.findings:
        evidence.append(f"{finding.message}: {finding.count:,}, such as {finding.examples[0]}")
    return BadInput(
        f"{spec.name}: {', '.join(tables[:3])} gives no query with a judged page",
        "Give at least one query its text, and a relevant page that is in the pool.",
        evidence,
    )

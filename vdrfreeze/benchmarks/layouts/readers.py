"""Reading a task from its pinned files, whatever their layout."""

from collections import defaultdict

import msgspec

from vdrfreeze.benchmarks.layouts import beir, documents, labels, paired
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.findings import Findings
from vdrfreeze.formats.task import Task
from vdrfreeze.tables import cells
from vdrfreeze.tables.reader import PathOf

READERS = {
    "documents": documents.read,
    "paired": paired.read,
    "beir": beir.read,
    "counting": labels.read,
    "parsing": labels.read,
}
FINDINGS = {"repeated-queries": "queries with the text of an earlier one"}


def read(
    spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool = False
) -> Task:
    """With `review`, queries also carry their answers and previews of their pages' text."""
    try:
        task = READERS[spec.layout](spec, defaultdict(list, files), path_of, review)
    except BadInput as error:
        raise BadInput(f"{spec.name}: {error.problem}", error.advice, error.evidence) from error
    if not task.queries:
        tables = [
            pin.path for role in ("questions", "rows", "qrels") for pin in files.get(role, [])
        ]
        raise BadInput(
            f"{spec.name}: {', '.join(tables[:3])} gives no query with a judged page",
            "Check the file against docs/own-benchmarks.md.",
            [f"only rows with {column} = {value} count" for column, value in spec.where.items()]
            + [f"{f.message}: {f.count:,} ({f.examples[0]})" for f in task.findings],
        )
    findings = Findings(FINDINGS)
    first: dict[str, str] = {}
    for query in task.queries:
        if first.setdefault(query.text, query.id) != query.id:
            findings.add("repeated-queries", f"query {query.id} repeats {first[query.text]}")
    return msgspec.structs.replace(
        task,
        files=files,
        queries=cells.without_constant_facets(task.queries),
        findings=task.findings + findings.summarise(),
    )

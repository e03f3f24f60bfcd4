"""Reads the `documents` layout: PDFs or images, and questions that cite their pages."""

import re
from collections import defaultdict
from collections.abc import Sequence

from vdrfreeze.benchmarks.layouts import judgments, pool, question_table, quotations
from vdrfreeze.benchmarks.layouts.cited_paths import CitedPaths
from vdrfreeze.benchmarks.layouts.ledger import Ledger
from vdrfreeze.benchmarks.tables import cells, names
from vdrfreeze.benchmarks.tables.reader import PathOf, TableRow
from vdrfreeze.catalog import defects
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.task import Query, Task
from vdrfreeze.progress import counted

FINDINGS = {
    **judgments.FINDINGS,
    **pool.FINDINGS,
    **quotations.FINDINGS,
    "merged-paths": "documents that are cited in folders that differ, and are taken for one",
    "wrong-evidence": "queries whose document is known to be the wrong file, which still count",
    "twin-evidence": "queries whose document has an identical twin, whose pages tie with its own",
}
OTHER_FORMAT = re.compile(
    r".*\.(hei[cf]|jp2|jpx|jxl|svg|djvu|epub|xps|docx?|pptx?|xlsx?|od[tps]|rtf|html?|txt|md)",
    re.IGNORECASE,
)


def read(
    spec: TaskSpec, files: dict[str, list[Pin]], path_of: PathOf, review: bool, revision: int
) -> Task:
    """Read a task in the documents layout. The pool is ordered by document name, then by page.

    A question with no id takes its number, from 0. An evidence page has grade 1, or its row's.
    """
    ledger = Ledger(spec, files, path_of, FINDINGS, revision)
    documents = pool.read(ledger)
    citations = question_table.read(ledger, review)
    cited = _cited_documents([citation.row for citation in citations], documents, ledger)
    questions = judgments.Judgments(ledger)
    for citation, name in quotations.resolve(citations, cited, documents, ledger):
        questions.add(citation, documents[name].pages if name else None)
    judged, unjudged = questions.finish()
    _report_twins(judged, documents, ledger)
    return Task(
        spec,
        files,
        [page for document in documents.values() for page in document.pages],
        judged,
        ledger.summarise(),
        unjudged_queries=unjudged,
        concerned=list(ledger.concerned),
    )


def _report_twins(
    queries: Sequence[Query], documents: dict[str, pool.PoolDocument], ledger: Ledger
) -> None:
    """Name the queries whose evidence is in a document that has the bytes of another."""
    overwritten = defects.of(ledger.spec.source_of("documents")).overwritten
    twinned = {page.id: name for name, one in documents.items() if one.twins for page in one.pages}
    for query in queries:
        cited = [twinned[page] for page in query.grades if page in twinned]
        if cited:
            kind = "wrong-evidence" if cited[0] in overwritten else "twin-evidence"
            twins = " and ".join(documents[cited[0]].twins)
            ledger.add(kind, f"query {query.id}: {cited[0]} has the bytes of {twins}")


def _cited_documents(
    rows: Sequence[TableRow], documents: dict[str, pool.PoolDocument], ledger: Ledger
) -> list[str | None]:
    """Return the name of each row's document, or None for a row that cites none.

    Raises BadInput, naming every document that is cited and is not in the pool.
    """
    known = CitedPaths({name: document.path for name, document in documents.items()})
    cited = []
    missing: dict[str, str] = {}
    paths: dict[str, set[str]] = defaultdict(set)  # by which each document is cited
    for row in rows:
        typed = (cells.text(row, "document") or "").strip()
        name = known.find(typed, row) if typed else None
        if name:
            paths[name].add(names.folded(typed))
        elif typed:
            others = "".join(f"; {n} is in another folder" for n in known.namesakes(typed)[:1])
            missing.setdefault(typed, f"{typed} ({row.origin}){others}")
        cited.append(name)
    if missing:
        raise _missing_error(missing)
    for name, spellings in paths.items():
        folders = {path.rpartition("/")[0].rpartition("/")[2] for path in spellings} - {""}
        if len(folders) > 1:
            ledger.add(
                "merged-paths", f"{name}: in folders named {' and '.join(sorted(folders)[:3])}"
            )
    return cited


def _missing_error(missing: dict[str, str]) -> BadInput:
    evidence = list(missing.values())
    if all(map(OTHER_FORMAT.fullmatch, missing)):
        return BadInput(
            f"the questions cite {counted(len(missing), 'file')} in a format that is not read",
            "Convert each to PDF or PNG, and cite it by its new name, or with no extension.",
            evidence,
        )
    return BadInput(
        f"the questions cite {counted(len(missing), 'missing document')}",
        "Add the files, correct their names and folders, or remove the questions.",
        evidence,
    )

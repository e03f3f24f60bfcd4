"""Looks for the signs that rankings or vectors from elsewhere are not what their maker meant.

Each sign is a finding and never a refusal, since a sound system may show it too.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from vdrfreeze import digests
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import Unavailable
from vdrfreeze.formats.findings import Finding, Findings
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.formats.vectors import Embedding, Floats
from vdrfreeze.models.checking import SAME_COSINE
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.store.refs import RefTable, VectorRef
from vdrfreeze.workspace.store.vector_store import VectorStore

RANKING_FINDINGS = {
    "shifted-ids": "queries whose first page is relevant only if ids are shifted by one",
    "within-document-run": "queries ranked only within their own document, not the whole pool",
}
VECTOR_FINDINGS = {
    "collapsed-vectors": "pages or queries whose vectors have collapsed to the same values",
}
LAST_NUMBER = re.compile(r"(?<!\d)\d{1,18}(?=\D*+$)")
MIN_SHIFTED = 5  # queries; chance explains fewer
SAMPLE = 16  # pages or queries whose vectors are compared number by number
SAMPLE_TOKENS = 256  # of each


def ranking_findings(task: ProtocolTask, rankings: Sequence[Ranking]) -> list[Finding]:
    """Check a task's rankings for shifted ids and for a narrowed pool."""
    by_query = {ranking.query: ranking.pages for ranking in rankings}
    ranked = [by_query.get(query.id, []) for query in task.queries]
    findings = Findings(RANKING_FINDINGS)
    findings.add("shifted-ids", *_gained_by_a_shift(task, ranked))
    findings.add("within-document-run", *_within_documents(task, ranked))
    return findings.summarise()


def vector_findings(
    store: VectorStore, task: ProtocolTask, pages: Sequence[VectorRef], queries: Sequence[VectorRef]
) -> list[Finding]:
    """Check that a task's vectors depend on their pages and queries, as an encoder's must."""
    by_text = {q.text: (f"query {q.id}", ref) for q, ref in zip(task.queries, queries, strict=True)}
    by_query = dict(by_text.values())
    findings = Findings(VECTOR_FINDINGS)
    for names, refs in (_by_page(task, pages), (list(by_query), RefTable.of(by_query.values()))):
        filled = np.flatnonzero(refs.columns["tokens"])
        collapsed = filled[_collapsed(store, refs.take(filled))]
        findings.add("collapsed-vectors", *(names[place] for place in collapsed))
    return findings.summarise()


def renumbered(name: str, step: int) -> str:
    """Add `step` to an id's last number, so that a.pdf#page=1 becomes a.pdf#page=2."""

    def add(match: re.Match[str]) -> str:
        width = len(match[0]) if match[0].startswith("0") else 0
        return str(int(match[0]) + step).zfill(width)

    return LAST_NUMBER.sub(add, name, count=1)


def is_off_by_one(given: Collection[str], known: Collection[str]) -> bool:
    """Say whether some `given` ids are unknown, and none would be with all numbers moved by one."""
    return not all(name in known for name in given) and any(
        all(renumbered(name, step) in known for name in given) for step in (1, -1)
    )


def not_coordinates(items: Sequence[Embedding]) -> str | None:
    """Say what the numbers in some embeddings seem to be, if they can hardly be coordinates."""
    numbers = np.concatenate([[], *(item.vectors[:SAMPLE_TOKENS].ravel() for item in items)])
    sizes = np.abs(numbers[numbers != 0])
    if len(sizes) == 0 or sizes.max() <= 16 or (numbers != np.rint(numbers)).any():
        return None
    if numbers.min() >= 0:
        return "whole numbers, none negative, like token ids, packed bits or raw bfloat16"
    # Coordinates gather around zero. Bit patterns fill their range evenly, or keep to its far end.
    if len(sizes) >= 256 and sizes.mean() > 0.45 * sizes.max() and len(np.unique(sizes)) > 16:
        return "whole numbers that do not gather around zero, like packed bits or raw bfloat16"
    return None


def _gained_by_a_shift(task: ProtocolTask, ranked: list[list[str]]) -> list[str]:
    """Return the queries that a shift puts right, if it puts far more right than wrong."""
    relevant = [{page for page, grade in q.grades.items() if grade > 0} for q in task.queries]
    first = [pages[0] if pages else "" for pages in ranked]
    right = {row for row, page in enumerate(first) if page in relevant[row]}
    for shift, shifted in _shifts(task, first):
        right_if_shifted = {row for row, page in enumerate(shifted) if page in relevant[row]}
        gained = sorted(right_if_shifted - right)
        lost = right - right_if_shifted
        if len(gained) >= max(MIN_SHIFTED + 3 * len(lost), len(first) / 10):
            return [f"query {task.queries[row].id}: {shift}" for row in gained]
    return []


def _shifts(task: ProtocolTask, first: list[str]) -> Iterator[tuple[str, list[str]]]:
    """Yield each way to be off by one, with the first page that each query would then have."""
    pool = [page.id for page in task.pages]
    by_query = {query.id: page for query, page in zip(task.queries, first, strict=True)}
    ranked_first = set(first)
    for step in (1, -1):
        yield f"page numbers {step:+}", [renumbered(page, step) for page in first]
        yield f"query numbers {step:+}", [by_query.get(renumbered(q, -step), "") for q in by_query]
        pairs = zip(pool, pool[step:] + pool[:step], strict=True)
        neighbours = {page: neighbour for page, neighbour in pairs if page in ranked_first}
        yield f"the pool's rows {step:+}", [neighbours.get(page, "") for page in first]
        yield f"the queries' rows {step:+}", first[-step:] + first[:-step]


def _within_documents(task: ProtocolTask, ranked: list[list[str]]) -> list[str]:
    """Return the ranked queries if they concern several documents, and none leaves its own."""
    if task.base.within_document or any(query.candidates for query in task.queries):
        return []
    if all(page.document in (None, page.id) for page in task.pages):
        return []
    document_of = {page.id: page.document or page.id for page in task.pages}
    in_pool = len(set(document_of.values()))
    confined = []
    documents = set()
    for query, pages in zip(task.queries, ranked, strict=True):
        own = {document_of[page] for page in query.grades if page in document_of}
        if any(document_of[page] not in own for page in pages if page in document_of):
            return []
        if len(pages) > 1 and len(own) < in_pool:
            confined.append(f"query {query.id}")
            documents |= own
    return confined if len(documents) > 1 else []


def _by_page(task: ProtocolTask, pages: Sequence[VectorRef]) -> tuple[list[str], RefTable]:
    """Return the distinct page ids and their vectors. A repeated id has its last row's."""
    ids = [page.id for page in task.pages]
    if len(ids) == len(set(ids)):
        return ids, RefTable.of(pages)
    rows = {name: row for row, name in enumerate(ids)}
    return list(rows), RefTable.of(pages).take(list(rows.values()))


def _collapsed(store: VectorStore, refs: RefTable) -> NDArray[np.bool_]:
    """Say of each item whether it shares its vectors, if most do.

    If an even sample of them is the same but for rounding, or has one vector repeated throughout
    each item, all count.
    """
    if 2 * len(refs.first_places()) <= len(refs):
        copies = Counter(refs.digests())
        return np.array([copies[digest] > 1 for digest in refs.digests()], np.bool_)
    chosen = refs[:: max(1, len(refs) // SAMPLE)]
    sample = [fixed.unit(store.load(ref).vectors[:SAMPLE_TOKENS]) for ref in chosen]
    are_alike = len(sample) > 1 and all(_is_same(one, sample[0]) for one in sample)
    are_flat = all(len(one) > 1 and _is_same(one, one[:1]) for one in sample)
    return np.full(len(refs), are_alike or are_flat)


def _is_same(one: Floats, other: Floats) -> bool:
    """Say whether each unit vector of either item has its equal in the other."""
    cosines = one @ other.T
    return bool(min(cosines.max(axis=0).min(), cosines.max(axis=1).min()) > SAME_COSINE)


def imported_from(record: SystemRecord, copies: Sequence[Path]) -> Path:
    """Find the file or folder that was imported, by its hashes: in a copy, or here by its name."""
    name = Path(record.name).name
    for place in (*copies, *(copy / name for copy in copies), Path(name), Path()):
        paths = [place / pin.path for pin in record.files]
        found = [digests.of_file(path) if path.is_file() else None for path in paths]
        if found and found == [pin.sha256 for pin in record.files]:
            is_lone_run = record.kind == "imported-run" and paths[0].name == name
            return paths[0] if is_lone_run else place
    raise Unavailable(
        f"the files of {record.name}, as they were signed, are not here",
        "Name the folder that holds them with --from DIR.",
        [f"{pin.path} (sha256:{pin.sha256})" for pin in record.files],
    )

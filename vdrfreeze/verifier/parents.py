"""Holds a derived result to its parents: the same tasks and the very rankings."""

from collections.abc import Iterator, Sequence

import msgspec

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.formats.ranking import TOP, PoolPage, Ranking
from vdrfreeze.formats.system import SystemRecord
from vdrfreeze.metrics.fusion import Fusion
from vdrfreeze.metrics.reranking import Reranking
from vdrfreeze.verifier.mismatch import compare
from vdrfreeze.verifier.signed_result import SignedResult

INDEX = "full"  # the label of a derived result's one index


def described(parents: Sequence[Manifest]) -> list[dict[str, str | None]]:
    """Return what a derived system's id covers of each parent: its system, and its first index."""
    return [{"id": p.system.id, "index": p.tasks[0].results[0].index} for p in parents]


def source(parent: Manifest, task: str, protocol: str) -> tuple[TaskResult, Score]:
    """Return a parent's task with this name, and its score under the parent's first index."""
    wanted = (task, parent.tasks[0].results[0].index, protocol)
    for own in parent.tasks:
        for score in own.results:
            if (own.name, score.index, score.protocol) == wanted:
                return own, score
    raise CheckFailed(f"the parent {parent.system.name} has no {task} under {protocol}")


def total_size(scores: Sequence[Score]) -> int | None:
    """Add up these indexes' bytes, and the full vectors' that any rescores by, if all are known."""
    sizes = [s.bytes for s in scores] + [s.full_bytes for s in scores if "rescore=" in s.index]
    return None if None in sizes else sum(filter(None, sizes))


def mismatches(result: SignedResult, manifest: Manifest) -> Iterator[str]:
    """Yield the ways in which a result does not follow from its parents, if it should have any."""
    system = manifest.system
    if system.traits.is_derived != bool(manifest.parents):
        yield "a derived result has parents, and no other result has"
    elif manifest.parents and all(p.tasks and p.tasks[0].results for p in manifest.parents):
        is_imported = any(parent.system.is_imported for parent in manifest.parents)
        yield from compare("being imported", system.is_imported, is_imported)
        yield from compare("parents", system.settings.get("parents"), described(manifest.parents))
        for task, score in ((t, s) for t in manifest.tasks for s in t.results):
            try:
                lines = list(_score_mismatches(result, manifest, task, score))
            except (CheckFailed, ValueError, OverflowError) as error:
                lines = [f"it cannot be derived from its parents: {error}"]
            yield from (f"{task.name}, {score.protocol}: {line}" for line in lines)


def _score_mismatches(
    result: SignedResult, manifest: Manifest, task: TaskResult, score: Score
) -> Iterator[str]:
    sources = [source(parent, task.name, score.protocol) for parent in manifest.parents]
    data = (task.spec, task.files, task.change, score.digests.judgments)
    if any((own.spec, own.files, own.change, s.digests.judgments) != data for own, s in sources):
        yield "a parent was scored on other data"
    size = total_size([theirs for _, theirs in sources])
    yield from compare("index and bytes", [score.index, score.bytes], [INDEX, size])
    digests = score.digests
    if {score.vectors, score.full_bytes, digests.query_vectors, digests.index_vectors} != {None}:
        yield "a derived result has no vectors of its own"
    by_parent = [result.lines(theirs.digests.rankings, Ranking) for _, theirs in sources]
    yield from _ranking_mismatches(result, score, manifest.system, by_parent)


def _ranking_mismatches(
    result: SignedResult, score: Score, system: SystemRecord, by_parent: list[list[Ranking]]
) -> Iterator[str]:
    """Rank again. Ties go to the greater page id and, in MRR's own rankings, to the earlier row."""
    pool = dict.fromkeys(page.id for page in result.lines(score.digests.pool, PoolPage))
    rows = {page: row for row, page in enumerate(pool)}
    signed = result.lines(score.digests.rankings, Ranking)
    for_mrr = result.lines(score.digests.mrr_rankings or score.digests.rankings, Ranking)
    for ours, ours_for_mrr, *theirs in zip(signed, for_mrr, *by_parent, strict=True):
        if system.kind == "fusion":
            found = msgspec.convert(system.settings, Fusion).scores(theirs)
        else:
            (parent,) = theirs
            pairs = dict(zip(ours.pages, ours.scores, strict=True))
            found = msgspec.convert(system.settings, Reranking).scores(parent, pairs)
        by_id = sorted(found, key=lambda page: (found[page], page), reverse=True)
        by_row = sorted(found, key=lambda page: (-found[page], rows.get(page, len(rows))))
        orders = (by_id[:TOP], (by_row if score.digests.mrr_rankings else by_id)[:TOP])
        expected = [Ranking(order, ours.query, [found[p] for p in order]) for order in orders]
        if [ours, ours_for_mrr] != expected or any(one.query != ours.query for one in theirs):
            yield f"query {ours.query}'s ranking is not the {system.kind} of its parents'"

"""The `metrics` depth for retrieval: recomputes all that follows from a result's own files."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.benchmark import Counts
from vdrfreeze.formats.manifest import Manifest, Measures, Score, TaskResult, result_id
from vdrfreeze.formats.protocol import PROTOCOLS, STANDARD
from vdrfreeze.formats.ranking import Judgment, PoolPage, Ranking
from vdrfreeze.formats.system import system_id
from vdrfreeze.metrics import means, query
from vdrfreeze.verifier import leakage, parents, structure
from vdrfreeze.verifier.mismatch import compare, require_none
from vdrfreeze.verifier.signed_result import SignedResult


def check(result: SignedResult) -> str:
    """Recompute every metric, average and id. Returns what that showed."""
    manifest = result.retrieval()
    require_none("the manifest does not follow from its own files", _mismatches(result, manifest))
    if manifest.system.kind == "fusion":
        return "the rankings follow from the parents', and every metric from the rankings"
    return "every metric follows from the rankings and judgments"


def _mismatches(result: SignedResult, manifest: Manifest) -> Iterator[str]:
    if not manifest.tasks or not all(task.results for task in manifest.tasks):
        yield "the result, or one of its tasks, has no scores"
    system = manifest.system
    checker = _ScoreChecker(result, stays_in_pool=system.traits.has_vectors)
    for task in manifest.tasks:
        for score in task.results:
            where = f"{task.name}, {score.index}, {score.protocol}"
            try:
                yield from (f"{where}: {line}" for line in checker.mismatches(task, score))
            except CheckFailed as failure:
                yield f"{where}: {failure.problem}"
    for parent, signed in zip(result.parents(), manifest.parents, strict=True):
        yield from (f"parent {signed.system.name}: {line}" for line in _mismatches(parent, signed))
    yield from parents.mismatches(result, manifest)
    yield from structure.task_mismatches(manifest)
    yield from _average_mismatches(manifest)
    yield from leakage.unleaked_mismatches(manifest, leakage.carried_audits(result))
    try:
        expected = None if system.is_imported else system_id(system.settings, system.files)
        yield from compare("encoder id", system.id, expected)
        expected = result_id(system, manifest.tasks, manifest.parents)
        yield from compare("result id", manifest.result_id, expected)
    except ValueError as error:
        yield f"the result id cannot be worked out: {error}"


class _ScoreChecker:
    """Checks scores one by one. A task's indexes share their pool and judgments, read once."""

    def __init__(self, result: SignedResult, stays_in_pool: bool) -> None:
        self._result = result
        self._stays_in_pool = stays_in_pool
        cached = lru_cache(len(PROTOCOLS))
        self._pool = cached(lambda digest: [one.id for one in result.each_line(digest, PoolPage)])
        self._judgments = cached(lambda digest: result.lines(digest, Judgment))

    def mismatches(self, task: TaskResult, score: Score) -> Iterator[str]:
        protocol = PROTOCOLS.get(score.protocol)
        pool = self._pool(score.digests.pool)
        judgments = self._judgments(score.digests.judgments)
        rankings = self._result.lines(score.digests.rankings, Ranking)
        mrr_digest = score.digests.mrr_rankings
        for_mrr = self._result.lines(mrr_digest, Ranking) if mrr_digest else None
        if protocol is None or (for_mrr is None) != (protocol.mrr_ties == "page-id"):
            raise CheckFailed("the protocol is unknown, or these are not the files that it has")
        if not pool or not judgments:
            raise CheckFailed("the pool or the judgments are empty")

        if not task.model_judges and any(j.sources and j.sources.unchecked for j in judgments):
            yield "a model gave grades, and the task is not marked as model-labelled"
        pages = set(pool)
        qrels = sum(len(dict(judgment.grades)) for judgment in judgments)
        counts = Counts(len({judgment.query for judgment in judgments}), len(pages), qrels)
        yield from compare("counts", score.counts, counts)
        yield from compare("judged queries", counts.queries, len(judgments))
        if protocol is STANDARD:
            yield from compare("local counts", task.counts.local, counts)
        per_page = (
            None if score.bytes is None else score.bytes / len(pages if score.has_chunks else pool)
        )
        yield from compare("bytes_per_page", score.bytes_per_page, per_page)

        allowed = pages if self._stays_in_pool else None
        yield from _disorder(rankings, allowed, ties_by_id=True)
        yield from _disorder(for_mrr or [], allowed, ties_by_id=False)
        measures = means.over_queries(judgments, rankings, for_mrr, protocol)
        for field in Measures.__struct_fields__:
            yield from compare(field, getattr(score, field), getattr(measures, field))


def _disorder(
    rankings: Sequence[Ranking], pool: set[str] | None, ties_by_id: bool
) -> Iterator[str]:
    """Yield the ways in which rankings break the ranking rules. None allows any page."""
    if len({ranking.query for ranking in rankings}) < len(rankings):
        yield "a query is ranked twice"
    for ranking in rankings:
        scores = [-math.inf if score is None else score for score in ranking.scores]
        order = zip(scores, ranking.pages if ties_by_id else scores, strict=True)
        if len(set(ranking.pages)) < len(ranking.pages):
            yield f"query {ranking.query} ranks a page twice"
        if any(earlier < later for earlier, later in pairwise(order)):
            yield f"query {ranking.query}'s pages are not in the order of their scores"
        if pool is not None and not pool.issuperset(ranking.pages):
            yield f"query {ranking.query} ranks a page that is not in the pool"


def _average_mismatches(manifest: Manifest) -> Iterator[str]:
    tasks = {task.name: task for task in manifest.tasks}
    sound = {
        name
        for name, task in tasks.items()
        if all(
            s.protocol in PROTOCOLS and set(s.metrics) == set(query.SIGNED) for s in task.results
        )
    }
    for label, mean in manifest.summary.items():
        if not mean.parts or not all(mean.parts) or not sound.issuperset(mean.members):
            yield f"{label} averages tasks that the result has no scores for"
            continue
        if label in tasks:
            yield f"{label} is the name of both a task and an average"
        yield from structure.average_mismatches(label, mean, tasks)
        recomputed = means.over_tasks(mean.parts, tasks, mean.suite_protocol)
        yield from compare(label, mean.results, recomputed)

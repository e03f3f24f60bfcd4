"""The `metrics` depth: works out again all that follows from a result's own files.

The signer is trusted to be who they are, and for nothing else. Equal means equal to the bit.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

import msgspec

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats import manifest
from vdrfreeze.formats.benchmark import Counts
from vdrfreeze.formats.manifest import Manifest, Measures, Score, TaskResult
from vdrfreeze.formats.protocol import PROTOCOLS, STANDARD
from vdrfreeze.formats.ranking import Judgment, PoolPage, Ranking
from vdrfreeze.formats.system import system_id
from vdrfreeze.metrics import means, query
from vdrfreeze.workflows.signed import Signed


def check(signed: Signed, claims: Manifest) -> str:
    if problems := list(_differences(signed, claims)):
        raise CheckFailed("the manifest does not follow from its own files", evidence=problems)
    return "every metric follows from the rankings and judgments"


def _differences(signed: Signed, claims: Manifest) -> Iterator[str]:
    if not claims.tasks or not all(task.results for task in claims.tasks):
        yield "the result, or one of its tasks, has no scores"
    is_ours = claims.system.kind != "imported-run"
    for task in claims.tasks:
        for score in task.results:
            where = f"{task.name}, {score.index}, {score.protocol}"
            try:
                yield from (f"{where}: {line}" for line in _of_score(task, score, signed, is_ours))
            except CheckFailed as failure:
                yield f"{where}: {failure.problem}"
    yield from _of_summary(claims)
    try:
        used = claims.system
        expected = system_id(used.settings, used.files)
        yield from compare("encoder id", used.id, None if "imported" in used.kind else expected)
        yield from compare(
            "result id", claims.result_id, manifest.result_id(claims.system, claims.tasks)
        )
    except ValueError as error:
        yield f"the result id cannot be worked out: {error}"


def _of_score(task: TaskResult, score: Score, signed: Signed, is_ours: bool) -> Iterator[str]:
    load = signed.lines
    protocol = PROTOCOLS.get(score.protocol)
    pool = load(score.digests.pool, PoolPage)
    judgments = load(score.digests.judgments, Judgment)
    rankings = load(score.digests.rankings, Ranking)
    for_mrr = load(digest, Ranking) if (digest := score.digests.mrr_rankings) else None
    if protocol is None or (for_mrr is None) != (protocol.mrr_ties == "page-id"):
        raise CheckFailed("the protocol is unknown, or these are not the files that it has")
    if not pool or not judgments:
        raise CheckFailed("the pool or the judgments are empty")

    pages = {page.id for page in pool}
    qrels = sum(len(dict(judgment.grades)) for judgment in judgments)
    counts = Counts(len({judgment.query for judgment in judgments}), len(pages), qrels)
    yield from compare("counts", score.counts, counts)
    yield from compare("judged queries", counts.queries, len(judgments))
    if protocol is STANDARD:
        yield from compare("local counts", task.counts.local, counts)
    per_page = None if score.bytes is None else score.bytes / len(pool)
    yield from compare("bytes_per_page", score.bytes_per_page, per_page)
    yield from _disorder(rankings, pages if is_ours else None, by_id=True)
    yield from _disorder(for_mrr or [], pages if is_ours else None, by_id=False)
    measures = means.over_queries(judgments, rankings, for_mrr, protocol)
    for field in Measures.__struct_fields__:
        yield from compare(field, getattr(score, field), getattr(measures, field))


def _disorder(rankings: Sequence[Ranking], pool: set[str] | None, by_id: bool) -> Iterator[str]:
    if len({entry.query for entry in rankings}) < len(rankings):
        yield "a query is ranked twice"
    for entry in rankings:
        scores = [-math.inf if score is None else score for score in entry.scores]
        order = list(zip(scores, entry.pages if by_id else scores, strict=True))
        if len(set(entry.pages)) < len(entry.pages):
            yield f"query {entry.query} ranks a page twice"
        if any(earlier < later for earlier, later in pairwise(order)):
            yield f"query {entry.query}'s pages are not in the order of their scores"
        if pool is not None and not pool.issuperset(entry.pages):
            yield f"query {entry.query} ranks a page that is not in the pool"


def _of_summary(claims: Manifest) -> Iterator[str]:
    tasks = {task.name: task for task in claims.tasks}
    if len(tasks) < len(claims.tasks):
        yield "two tasks have one name"
    sound = {
        name
        for name, task in tasks.items()
        if all(
            s.protocol in PROTOCOLS and s.metrics.keys() == set(query.NAMES) for s in task.results
        )
    }
    for label, mean in claims.summary.items():
        names = [name for part in mean.parts for name in part]
        if not names or not all(mean.parts) or not sound.issuperset(names):
            yield f"{label} averages tasks that the result has no scores for"
            continue
        yield from compare(f"{label}: tasks", mean.tasks, len(set(names)))
        yield from compare(
            label, mean.results, means.over_tasks(mean.parts, tasks, mean.suite_protocol)
        )


def compare(name: str, signed: object, found: object) -> Iterator[str]:
    """Descend to the very values that differ."""
    if signed == found:
        return
    signed, found = msgspec.to_builtins(signed), msgspec.to_builtins(found)
    if isinstance(signed, list) and isinstance(found, list):
        signed, found = dict(enumerate(signed)), dict(enumerate(found))
    if isinstance(signed, dict) and isinstance(found, dict):
        for key in signed | found:
            yield from compare(f"{name} {key}", signed.get(key), found.get(key))
    else:
        yield f"{name} is signed as {signed}, and works out as {found}"

"""Works out any metric from a result's signed rankings and judgments."""

from collections.abc import Iterable

from msgspec.structs import replace

from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.manifest import Manifest, Metrics, Score
from vdrfreeze.formats.protocol import named
from vdrfreeze.formats.ranking import Judgment, Ranking
from vdrfreeze.metrics import means, query
from vdrfreeze.verifier.signed_result import SignedResult


def by_query(result: SignedResult, score: Score, metrics: Iterable[str]) -> list[Metrics]:
    """Measure each of a score's judged queries, in order."""
    digests = score.digests
    judgments = result.lines(digests.judgments, Judgment)
    if not judgments:
        raise CheckFailed("the judgments are empty")
    rankings = result.lines(digests.rankings, Ranking)
    for_mrr = result.lines(digests.mrr_rankings, Ranking) if digests.mrr_rankings else None
    return means.by_query(judgments, rankings, for_mrr, named(score.protocol), tuple(metrics))


def with_metrics(result: SignedResult, manifest: Manifest, metrics: Iterable[str]) -> Manifest:
    """Return the manifest with these metrics, and the signed ones, in its scores and averages."""
    unsigned = [name for name in metrics if query.is_metric(name) and name not in query.SIGNED]
    if not unsigned:
        return manifest

    def measured(score: Score) -> Score:
        return replace(score, metrics=score.metrics | means.mean(by_query(result, score, unsigned)))

    tasks = [replace(task, results=list(map(measured, task.results))) for task in manifest.tasks]
    by_name = {task.name: task for task in tasks}
    summary = {
        label: replace(mean, results=means.over_tasks(mean.parts, by_name, mean.suite_protocol))
        for label, mean in manifest.summary.items()
        if mean.parts and all(mean.parts) and by_name.keys() >= set(mean.members)
    }
    return replace(manifest, tasks=tasks, summary=summary)

"""Figures that are shown with a result but not signed, because they follow from signed ones."""

from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze.errors import BadInput
from vdrfreeze.formats import scenes
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.formats.ranking import TOP
from vdrfreeze.metrics import query

GIB_PER_MILLION = 1e6 / 2**30  # times the bytes of one page gives GiB for a million pages


class TradeOff(NamedTuple):
    """What an index saves, and what it keeps. None means that the result cannot tell."""

    gib_per_million_pages: float | None
    ratio_to_full: float | None  # its bytes over those of the uncompressed vectors
    ndcg_kept: float | None  # its nDCG@10 over that of the index `full`
    rescore_bytes_per_page: float | None  # on disk, besides the index, if it has two stages


class Loss(Record, frozen=True):
    """The nDCG@10 that one simulated scene costs one index."""

    task: str
    variant: str
    index: str
    protocol: str
    clean: float
    simulated: float
    loss: float


def trade_off(task: TaskResult, score: Score) -> TradeOff:
    """Compare one of a task's indexes with the uncompressed one, under the same protocol."""
    ndcg = {s.index: s.metrics["ndcg@10"] for s in task.results if s.protocol == score.protocol}
    size = score.bytes_per_page
    return TradeOff(
        gib_per_million_pages=None if size is None else size * GIB_PER_MILLION,
        ratio_to_full=(score.bytes or 0) / score.full_bytes if score.full_bytes else None,
        ndcg_kept=ndcg[score.index] / ndcg["full"] if ndcg.get("full") else None,
        rescore_bytes_per_page=rescore_bytes_per_page([score]),
    )


def rescore_bytes_per_page(scores: Sequence[Score]) -> float | None:
    """Return the size of a page's full vectors, if these scores' index reads them to rescore."""
    if not all(score.full_bytes and "rescore=" in score.index for score in scores):
        return None
    return sum(s.full_bytes or 0 for s in scores) / sum(s.counts.pages for s in scores)


def robustness(manifest: Manifest) -> list[Loss]:
    """Compare each score on simulated captures with the same score on the clean pages."""
    ndcg = {
        (task.name, score.index, score.protocol): score.metrics["ndcg@10"]
        for task in manifest.tasks
        for score in task.results
    }
    losses = []
    for task in manifest.tasks:
        if not task.variant or not task.variant.startswith(scenes.PREFIX):
            continue
        for score in task.results:
            clean = ndcg.get((task.spec.name, score.index, score.protocol))
            simulated = score.metrics["ndcg@10"]
            if clean is not None:
                names = (task.spec.name, task.variant, score.index, score.protocol)
                losses.append(Loss(*names, clean, simulated, clean - simulated))
    return losses


def metric_named(text: str) -> str:
    """Return the metric that a user typed, in any case. Raises BadInput if there is none."""
    metric = text.strip().lower()
    if not query.is_metric(metric):
        measures = ", ".join(query.MEASURES)
        advice = f"Use one such as ndcg@10: any of {measures}, at a cut-off from 1 to {TOP}."
        raise BadInput(f"there is no metric {metric}", advice)
    return metric


def metric_title(metric: str) -> str:
    """Return a metric's name as papers write it, such as nDCG@10."""
    return metric.replace("ndcg", "nDCG").replace("map", "MAP").replace("mrr", "MRR")

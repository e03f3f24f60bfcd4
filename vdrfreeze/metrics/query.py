"""One query's metrics, as trec_eval defines them.

Sums are exact (`fsum`) and logarithms correctly rounded, so a value has the same bits everywhere.
"""

from collections.abc import Mapping, Sequence
from decimal import Context
from functools import cache
from math import fsum

from vdrfreeze.formats.manifest import Metrics
from vdrfreeze.formats.protocol import Protocol

MEASURES = ("ndcg", "recall", "precision", "map", "mrr", "hit")
CUTOFFS = (1, 3, 5, 10, 20, 100)
NAMES = tuple(f"{measure}@{k}" for measure in MEASURES for k in CUTOFFS)


def measure(ranked: Sequence[str | None], grades: Mapping[str, int], protocol: Protocol) -> Metrics:
    """Measure distinct page ids, best first. A page is relevant if its grade is above 0.

    With R relevant pages, and `found` those of them within the top k:

        ndcg       sum over found of gain / log2(rank + 1), over the same for the best order
        recall     found / R
        precision  found / k, however few pages were returned
        map        sum over found of the precision at its rank, over R (or over min(R, k))
        mrr        1 / the first rank in found
        hit        1 if anything was found

    The gain is the grade, or 2^grade - 1. With nothing found, every metric is 0.
    """
    exponential = protocol.gain == "exponential"
    gains = {page: 2**g - 1 if exponential else g for page, g in grades.items() if g > 0}
    hits = [(rank, gains[page]) for rank, page in enumerate(ranked, 1) if page in gains]
    ideal = list(enumerate(sorted(gains.values(), reverse=True), 1))
    metrics = dict.fromkeys(NAMES, 0.0)
    for k in CUTOFFS:
        found = [(rank, gain) for rank, gain in hits if rank <= k]
        if not found:
            continue
        divisor = min(len(gains), k) if protocol.map_divisor == "relevant-or-k" else len(gains)
        metrics[f"ndcg@{k}"] = _dcg(found) / _dcg(ideal[:k])
        metrics[f"recall@{k}"] = len(found) / len(gains)
        metrics[f"precision@{k}"] = len(found) / k
        metrics[f"map@{k}"] = fsum(n / rank for n, (rank, _) in enumerate(found, 1)) / divisor
        metrics[f"mrr@{k}"] = 1 / found[0][0]
        metrics[f"hit@{k}"] = 1.0
    return metrics


def _dcg(gains_by_rank: Sequence[tuple[int, int]]) -> float:
    return fsum(gain / _log2(rank + 1) for rank, gain in gains_by_rank)


@cache
def _log2(number: int) -> float:
    exact = Context(prec=40)
    return float(exact.divide(exact.ln(number), exact.ln(2)))

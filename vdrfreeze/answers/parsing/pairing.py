"""Pairs a page's gold blocks with predicted ones, which may be cut or joined otherwise.

It follows OmniDocBench's quick match, but never gives up after some time.
"""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.optimize import linear_sum_assignment

SURE, UNRELATED = 0.25, 0.7  # normalised distances between blocks
PART, LOOSE_PART = 0.4, 0.6  # and between a block and some stretch of another
MAX_JOINED = 100

Run = tuple[int, ...]  # adjacent predicted blocks
distance = Levenshtein.normalized_distance


def pair(golds: Sequence[str], blocks: Sequence[str]) -> list[tuple[list[int], Run]]:
    """Every gold is in one pair, perhaps with others, and perhaps with no block."""
    runs = _runs(golds, blocks)
    texts = ["".join(blocks[n] for n in run) for run in runs]
    chosen = {g: r for g, r in assign(golds, texts) if distance(golds[g], texts[r]) <= UNRELATED}
    for g in (g for g in range(len(golds)) if g not in chosen):
        best, place = min(
            ((within(golds[g], t, PART), r) for r, t in enumerate(texts)), default=(1, 0)
        )
        if best < PART:
            chosen[g] = place
    lone = [g for g in range(len(golds)) if g not in chosen]
    free = sorted(set(range(len(runs))) - set(chosen.values()))
    chosen |= {
        lone[g]: free[r] for g, r in assign([golds[g] for g in lone], [texts[r] for r in free])
    }
    pairs = [
        (sorted(g for g in chosen if chosen[g] == r), runs[r]) for r in sorted({*chosen.values()})
    ]
    return pairs + [([g], ()) for g in lone if g not in chosen]


def assign(golds: Sequence[str], texts: Sequence[str]) -> list[tuple[int, int]]:
    """One to one, with the least distance in all."""
    costs = np.array([distance(g, t) for g in golds for t in texts]).reshape(len(golds), len(texts))
    return list(zip(*(side.tolist() for side in linear_sum_assignment(costs)), strict=True))


def within(part: str, whole: str, below: float) -> float:
    """The least distance from `part` to a stretch of its length. It is exact if under `below`."""
    least, start = below * len(part), 0
    while part and start + len(part) <= len(whole):
        edits = Levenshtein.distance(part, whole[start : start + len(part)])
        least = min(least, edits)
        start += max(1, int(edits - least) // 2)  # a step changes it by at most two
    return least / len(part) if least < below * len(part) else 1.0


def _runs(golds: Sequence[str], blocks: Sequence[str]) -> list[Run]:
    """Join the adjacent blocks that together fit a gold that no single block fits."""
    sure = [
        (g, b)
        for g, gold in enumerate(golds)
        for b, t in enumerate(blocks)
        if distance(gold, t) < SURE
    ]
    taken, settled = {b for _, b in sure}, {g for g, _ in sure}
    offers = [
        min(
            (_grown(gold, blocks, b, taken) for b in range(len(blocks)) if b not in taken),
            default=(1.0, ()),
        )
        for g, gold in enumerate(golds)
        if g not in settled
    ]
    runs: list[Run] = []
    for _, run in sorted(offers):
        if run and taken.isdisjoint(run):
            runs.append(run)
            taken.update(run)
    joined = {b for run in runs for b in run}
    return sorted(runs + [(b,) for b in range(len(blocks)) if b not in joined])


def _grown(gold: str, blocks: Sequence[str], start: int, taken: set[int]) -> tuple[float, Run]:
    text, end = blocks[start], start + 1
    while (
        end < min(len(blocks), start + MAX_JOINED) and end not in taken and len(text) <= len(gold)
    ):
        helps = distance(gold, text + blocks[end]) <= distance(gold, text)
        if not helps or within(blocks[end - 1], gold, LOOSE_PART) >= LOOSE_PART:
            break
        text, end = text + blocks[end], end + 1
    return distance(gold, text), tuple(range(start, end))

"""Pairs a page's reference blocks with predicted ones, which may be split or joined differently.

It follows OmniDocBench's quick match, but has no time limit. Blocks are given as plain texts. In
this module `r` is the index of a reference, `b` of a predicted block, and `s` of a span.
"""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Levenshtein
from scipy.optimize import linear_sum_assignment

# Normalised edit distances between two blocks:
SURE_MATCH = 0.25
UNRELATED = 0.7
# And between a block and the stretch of another that is most like it:
CONTAINED = 0.4
LOOSELY_CONTAINED = 0.6
MAX_BLOCKS_PER_SPAN = 100

Span = tuple[int, ...]  # the indexes of adjacent predicted blocks
distance = Levenshtein.normalized_distance


def pair(references: Sequence[str], blocks: Sequence[str]) -> list[tuple[list[int], Span]]:
    """Pair the indexes of references with spans of predicted blocks, in the blocks' order.

    Every reference is in just one pair. Several may share a span, and those that found none come
    last, each with an empty span. Blocks that no reference needs are left out.
    """
    spans = _join_blocks(references, blocks)
    texts = ["".join(blocks[b] for b in span) for span in spans]

    # First pair one to one, where the two are related.
    chosen = {
        r: s for r, s in assign(references, texts) if distance(references[r], texts[s]) <= UNRELATED
    }

    # Then let a reference share the span that contains it.
    for r, reference in enumerate(references):
        if r in chosen or not texts:
            continue
        best, s = min(
            (substring_distance(reference, text, CONTAINED), s) for s, text in enumerate(texts)
        )
        if best < CONTAINED:
            chosen[r] = s

    # Last, pair what remains one to one, however unlike.
    unpaired = [r for r in range(len(references)) if r not in chosen]
    free = sorted(set(range(len(spans))) - set(chosen.values()))
    for row, column in assign([references[r] for r in unpaired], [texts[s] for s in free]):
        chosen[unpaired[row]] = free[column]

    pairs = [
        (sorted(r for r in chosen if chosen[r] == s), spans[s])
        for s in sorted(set(chosen.values()))
    ]
    return pairs + [([r], ()) for r in unpaired if r not in chosen]


def assign(references: Sequence[str], texts: Sequence[str]) -> list[tuple[int, int]]:
    """Pair the indexes of references and texts one to one, with the smallest total distance."""
    costs = np.array([distance(reference, text) for reference in references for text in texts])
    rows, columns = linear_sum_assignment(costs.reshape(len(references), len(texts)))
    return list(zip(rows.tolist(), columns.tolist(), strict=True))


def substring_distance(part: str, whole: str, cutoff: float) -> float:
    """Return the smallest normalised distance from `part` to an equally long stretch of `whole`.

    The result is exact if it is under `cutoff`, and is otherwise 1.
    """
    max_edits = cutoff * len(part)
    min_edits = max_edits
    start = 0
    while part and start + len(part) <= len(whole):
        edits = Levenshtein.distance(part, whole[start : start + len(part)])
        min_edits = min(min_edits, edits)
        # Moving by one character changes the distance by at most two, so no better start is missed.
        start += max(1, int(edits - min_edits) // 2)
    return min_edits / len(part) if min_edits < max_edits else 1.0


def _join_blocks(references: Sequence[str], blocks: Sequence[str]) -> list[Span]:
    """Divide the blocks into spans, joining those that fit a reference that no one block fits.

    Where two references want the same block, the closer fit gets it.
    """
    sure_matches = [
        (r, b)
        for r, reference in enumerate(references)
        for b, block in enumerate(blocks)
        if distance(reference, block) < SURE_MATCH
    ]
    matched = {r for r, _ in sure_matches}
    taken = {b for _, b in sure_matches}
    starts = [b for b in range(len(blocks)) if b not in taken]
    best_fits = [
        min(_grow_span(reference, blocks, start, taken) for start in starts)
        for r, reference in enumerate(references)
        if starts and r not in matched
    ]
    spans: list[Span] = []
    for _, span in sorted(best_fits):
        if taken.isdisjoint(span):
            spans.append(span)
            taken.update(span)
    joined = {b for span in spans for b in span}
    return sorted(spans + [(b,) for b in range(len(blocks)) if b not in joined])


def _grow_span(
    reference: str, blocks: Sequence[str], start: int, taken: set[int]
) -> tuple[float, Span]:
    """Join blocks from `start` on while that helps, and return the distance and the span."""
    text = blocks[start]
    end = start + 1
    max_end = min(len(blocks), start + MAX_BLOCKS_PER_SPAN)
    while end < max_end and end not in taken and len(text) <= len(reference):
        if distance(reference, text + blocks[end]) > distance(reference, text):
            break
        if substring_distance(blocks[end - 1], reference, LOOSELY_CONTAINED) >= LOOSELY_CONTAINED:
            break
        text += blocks[end]
        end += 1
    return distance(reference, text), tuple(range(start, end))

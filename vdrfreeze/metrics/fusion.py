"""Fuses rankings. Every step is correctly rounded, so all machines get the same scores."""

from collections import defaultdict
from collections.abc import Sequence
from math import fsum
from typing import Annotated, Literal

import msgspec

from vdrfreeze.formats.base import Record
from vdrfreeze.formats.ranking import Ranking

METHODS = ("rrf", "minmax")
RRF_K = 60
UNIT = 2**40  # a fused score of 1, as an integer


class Fusion(Record, frozen=True, omit_defaults=True):
    """A method, and a weight for each parent."""

    method: Literal["rrf", "minmax"]
    weights: list[Annotated[float, msgspec.Meta(gt=0, le=1)]]
    equal_scores: Literal[0, 1] = 0  # the share under minmax where all scores are equal

    def scores(self, rankings: Sequence[Ranking]) -> dict[str, int]:
        """Return each page's weighted sum of shares in one query's rankings, one for each parent.

        Under rrf a share is 1 / (60 + rank). Under minmax it is the page's score, scaled so that
        the ranking's lowest is 0 and its highest 1. A page that is absent or unscored has none.
        """
        terms = defaultdict(list)
        for weight, ranking in zip(self.weights, rankings, strict=True):
            pairs = zip(ranking.pages, ranking.scores, strict=True)
            halves = {page: score / 2 for page, score in pairs if score is not None}  # no overflow
            lowest = min(halves.values(), default=0)
            span = max(halves.values(), default=0) - lowest
            for rank, (page, half) in enumerate(halves.items(), 1):
                scaled = (half - lowest) / span if span else self.equal_scores
                share = 1 / (RRF_K + rank) if self.method == "rrf" else scaled
                terms[page].append(weight * share)
        return {page: round(fsum(values) * UNIT) for page, values in terms.items()}

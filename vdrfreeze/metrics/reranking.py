"""Reranks the top of a ranking by integer pair scores. The pages below keep their order."""

from collections.abc import Mapping
from typing import Annotated

import msgspec

from vdrfreeze.formats.base import Record
from vdrfreeze.formats.ranking import TOP, Ranking


class Reranking(Record, frozen=True):
    """How many of each query's best pages are reranked."""

    top: Annotated[int, msgspec.Meta(ge=1, le=TOP)]

    def scores(self, parent: Ranking, pairs: Mapping[str, float | None]) -> dict[str, int]:
        """Give each top page its pair's score, and each later page one less than the last had."""
        top = {page: msgspec.convert(pairs.get(page), int) for page in parent.pages[: self.top]}
        lowest = min(top.values(), default=0)
        return top | {page: lowest - n for n, page in enumerate(parent.pages[self.top :], 1)}

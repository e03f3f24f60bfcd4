"""Tests whether the differences between signed and fresh vectors favour the judgments.

A query's margin is the score of its relevant pages less that of their rivals. Noise knows nothing
of relevance: it widens a margin no more often than it narrows one, and in `width` dimensions a
difference of length r moves a cosine by only about r / sqrt(width). An aimed one moves it by r.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import exp, fsum, lgamma, log, sqrt
from statistics import fmean
from typing import NamedTuple

import numpy as np

from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.reproduce.encoder import closeness
from vdrfreeze.reproduce.encoder.closeness import Tolerance
from vdrfreeze.reproduce.encoder.sample import Contest
from vdrfreeze.retrieval import fixed, maxsim

FALSE_ALARM = 1e-4  # the chance that one of these tests fails an honest result
NOISE_SIGMAS = 6
# The assumed share of queries whose score rises only because a stray token matches them.
STRAY_GAIN_RATE = 3e-4
MAX_MISREADING_GAIN = 0.02  # of nDCG@10, from words or tokens that another device reads otherwise


class SignedAndFresh(NamedTuple):
    """One page's or query's vectors: as signed, and as encoded again."""

    signed: Embedding
    fresh: Embedding

    @property
    def is_exact(self) -> bool:
        """Whether both have the same bits."""
        return np.array_equal(self.signed.vectors, self.fresh.vectors)

    @property
    def distance(self) -> float:
        """The longest difference between a token's two unit vectors."""
        lengths = closeness.max_distance(*self), closeness.max_distance(self.fresh, self.signed)
        return max(lengths) / fixed.SCALE


class Shifts(NamedTuple):
    """How much higher the signed vectors score each page than the fresh, for each query token."""

    by_query: dict[str, float]  # the part that the query's difference causes, by page id
    by_page: dict[str, float]  # the part that the page's own difference causes

    def total(self, page: str) -> float:
        """Return both parts together."""
        return self.by_query[page] + self.by_page[page]


def shifts(query: SignedAndFresh, pages: Mapping[str, SignedAndFresh]) -> Shifts:
    """Score one query against these pages, going from signed to fresh vectors in two steps."""
    signed_pages = vectors.join([page.signed.vectors for page in pages.values()])
    fresh_pages = vectors.join([page.fresh.vectors for page in pages.values()])
    (signed,) = maxsim.scores(vectors.join([query.signed.vectors]), signed_pages)
    mixed, fresh = maxsim.scores(
        vectors.join([query.signed.vectors, query.fresh.vectors]), fresh_pages
    )
    unit = fixed.SCALE**2 * max(1, len(query.fresh.vectors))
    return Shifts(
        by_query=dict(zip(pages, ((mixed - fresh) / unit).tolist(), strict=True)),
        by_page=dict(zip(pages, ((signed - mixed) / unit).tolist(), strict=True)),
    )


class Effects:
    """Collects one task's queries, and then says what noise cannot explain."""

    def __init__(self, width: int, tolerance: Tolerance, false_alarm: float) -> None:
        self._width = width
        self._tolerance = tolerance
        self._false_alarm = false_alarm
        # By role and then by id: how much each item widened the margins that it is part of.
        self._widenings: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._distances: dict[tuple[str, str], float] = {}
        self._unexplained: list[str] = []
        self._queries = 0

    def add(
        self,
        name: str,
        query: SignedAndFresh,
        contest: Contest,
        pages: Mapping[str, SignedAndFresh],
        gained: bool,
    ) -> None:
        """Add a query. `pages` are its contest's, and any others that now rank near its top.

        `gained` says that it scores higher with the signed vectors, under some index.
        """
        self._queries += 1
        others = [page for page in pages if page not in contest.relevant]
        if not contest.relevant or not others:
            return
        moved = shifts(query, pages)
        rivals = contest.rivals or others
        by_query = moved.by_query.__getitem__
        widening = fmean(map(by_query, contest.relevant)) - fmean(map(by_query, rivals))
        self._record("queries", name, query, widening)
        for page in contest.relevant:
            self._record("relevant pages", page, pages[page], moved.by_page[page])
        for page in rivals:
            self._record("rivals", page, pages[page], -moved.by_page[page])

        widest = max(map(moved.total, contest.relevant)) - min(map(moved.total, others))
        limit = NOISE_SIGMAS * self._tolerance.noise / sqrt(self._width)
        if gained and widest > limit:
            self._unexplained.append(
                f"query {name} scores higher as signed, by a margin that is {widest:.4f} a token "
                f"wider; noise gives at most {limit:.4f}"
            )

    def add_exact(self) -> None:
        """Add a query that has the signed bits, as all its pages have."""
        self._queries += 1

    def problems(self) -> Iterator[str]:
        """Yield each group of items that is aimed at the judgments, and each gain beyond noise."""
        for role, by_item in self._widenings.items():
            aimed = sum(
                fmean(widenings) > self._distances[role, item] / sqrt(self._width)
                for item, widenings in by_item.items()
            )
            if binomial_tail(aimed, len(by_item), 0.5) < self._false_alarm:
                yield f"{aimed} of the {len(by_item)} {role} that differ favour the judgments"
        count = len(self._unexplained)
        by_strays = binomial_tail(count, self._queries, STRAY_GAIN_RATE)
        if self._tolerance.is_aligned or by_strays < self._false_alarm:
            yield from self._unexplained

    def _record(self, role: str, item: str, pair: SignedAndFresh, widening: float) -> None:
        if pair.is_exact:
            return
        if (role, item) not in self._distances:
            self._distances[role, item] = pair.distance
        self._widenings[role][item].append(widening)


def one_sided_gains(differences: Sequence[float], false_alarm: float) -> str | None:
    """Say so if signed scores exceed fresh ones for more of the queries than chance allows."""
    gains = sum(difference > 0 for difference in differences)
    losses = sum(difference < 0 for difference in differences)
    if binomial_tail(gains, gains + losses, 0.5) >= false_alarm:
        return None
    return f"{gains} queries score higher as signed, and {losses} lower"


def large_gain(differences: Sequence[float]) -> str | None:
    """Say so if the signed score exceeds the fresh one by more than a misreading may excuse."""
    if (gain := fmean(differences)) <= MAX_MISREADING_GAIN:
        return None
    return f"nDCG@10 is {gain:.4f} higher as signed, and {MAX_MISREADING_GAIN} is allowed"


def binomial_tail(hits: int, trials: int, chance: float) -> float:
    """Return the probability of at least this many hits."""
    return fsum(
        exp(log_choose(trials, k) + k * log(chance) + (trials - k) * log(1 - chance))
        for k in range(hits, trials + 1)
    )


def log_choose(n: int, k: int) -> float:
    """Return the logarithm of the number of ways to choose k of n."""
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)

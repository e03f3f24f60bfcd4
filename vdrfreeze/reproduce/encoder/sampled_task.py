"""Compares one task's sample, as it was signed, with the same sample encoded again."""

from collections.abc import Iterable, Iterator, Sequence
from math import sqrt

from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.text.stored import TextRef
from vdrfreeze.formats import index
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.verdict import TaskSample
from vdrfreeze.metrics.query import cutoff_of
from vdrfreeze.models.encoding import EncoderSource, PageParts, page_parts
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound, closeness, effect, sample
from vdrfreeze.reproduce.encoder.closeness import Tolerances
from vdrfreeze.reproduce.encoder.effect import SignedAndFresh
from vdrfreeze.reproduce.encoder.text import TextCheck
from vdrfreeze.retrieval import fixed, indexing
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.retrieval.search import Search
from vdrfreeze.verifier.policy.found import Sizes
from vdrfreeze.verify_options import as_number
from vdrfreeze.workspace.store.refs import VectorRef


class SampledTask:
    """One task under one protocol, with its sample's signed and fresh vectors.

    `requests` has each page's, or none if the encoder reads no pixels.
    """

    def __init__(
        self, context: ReproduceContext, one: TaskCheck, requests: Sequence[RenderRequest]
    ) -> None:
        self._context = context
        self._one = one
        self._task = task = one.task
        self._requests = requests
        self._signed = context.vectors(one)
        self._specs = [index.parse(score.index)[0] for score in one.scores]
        by_index = [context.signed_rankings(score).main for score in one.scores]
        size = as_number(context.options.sample_size)
        # One false page among a first stage's candidates can crowd out a relevant one.
        if task.unchunked:  # the bound is worked out for pages that have one row
            context.note_every_page(one, "a text in chunks")
            size = len(task.pages)
        if any(0 < spec.rescore < len(task.pages) for spec in self._specs):
            context.note_every_page(one, "an index with two stages")
            size = len(task.pages)
        cutoff = max(map(cutoff_of, (bound.METRIC, *context.options.metrics)))
        self._sample = sample.choose(task, by_index, size, context.seed, cutoff)
        self._contests = sample.contests(task, by_index)
        self._page_rows = [r for r, page in enumerate(task.pages) if page.id in self._sample.pages]
        self._row_of = {page.id: row for row, page in reversed(list(enumerate(task.pages)))}
        # Both are as signed outside the sample. They differ only where OCR read another text here:
        self._expected_pages = list(self._signed.pages)  # from the text that was signed
        self._fresh_pages = list(self._signed.pages)  # from the text that was read here
        self._fresh_queries: list[VectorRef] = []
        self._gains: dict[str, list[float]] = {}  # each query's, as signed less fresh, by index
        self._near_top: list[set[str]] = [set() for _ in task.queries]

    def encode_pages(self, source: EncoderSource) -> None:
        """Encode the sampled pages again. If the encoder reads text, that is checked first."""
        signed, anew = self._texts()
        expected = source.encode_pages(self._parts(self._page_rows, signed))
        misread = dict(zip(anew, source.encode_pages(self._parts(list(anew), anew)), strict=True))
        for row, vectors in zip(self._page_rows, expected, strict=True):
            self._expected_pages[row] = vectors
            self._fresh_pages[row] = misread.get(row, vectors)

    def query_names(self) -> dict[str, str]:
        """Return the texts to encode, each with its name for messages."""
        return {query.text: f"query {query.id}" for query in self._task.queries}

    def set_fresh_queries(self, queries: dict[str, VectorRef]) -> None:
        """Take this task's share of the queries that were encoded."""
        self._fresh_queries = [queries[query.text] for query in self._task.queries]

    def references(self) -> Iterator[tuple[VectorRef, VectorRef]]:
        """Yield the signed and the fresh vectors of each sampled page, and then of each query."""
        yield from ((self._signed.pages[row], self._fresh_pages[row]) for row in self._page_rows)
        yield from zip(self._signed.queries, self._fresh_queries, strict=True)

    def has_other_pixels(self) -> bool:
        """Say whether a sampled page renders differently here, which can only be drift."""
        if not self._requests:
            return False
        signed = self._context.signed_pixels(self._one)
        rendered = self._context.renderer.rendered
        return any(signed[row] != rendered[self._requests[row]].pixels for row in self._page_rows)

    def faults(self, tolerances: Tolerances) -> Iterator[str]:
        """Yield each sampled page or query that differs by more than its tolerance."""
        pages, queries = self._task.pages, self._task.queries
        items = [
            (f"page {pages[r].id}", self._signed.pages[r], self._expected_pages[r], tolerances.page)
            for r in self._page_rows
        ]
        items += [
            (f"query {query.id}", self._signed.queries[r], self._fresh_queries[r], tolerances.query)
            for r, query in enumerate(queries)
        ]
        for name, signed, expected, tolerance in items:
            if signed.digest == expected.digest:
                continue
            if fault := closeness.fault(*self._load(signed, expected), tolerance):
                yield f"{self._one.signed.spec.name}: {name} differs: {fault}"

    def rescore(self) -> Iterator[TaskSample]:
        """Rank every query again under each index, and say what that proves of the score."""
        context = self._context
        pages = [*self._signed.pages, *self._fresh_pages]
        built = indexing.build(context.ws, pages, self._specs)
        for score, spec in zip(self._one.scores, self._specs, strict=True):
            yield self._rescore_index(score, built[spec])

    def aimed_effects(self, tolerances: Tolerances, false_alarm: float) -> Iterator[str]:
        """Yield the signs that the differences aim at the judgments. Call `rescore` first."""
        effects = effect.Effects(self._signed.pages[0].width, tolerances.page, false_alarm)
        for row, contest in enumerate(self._contests):
            ids = dict.fromkeys([*contest.relevant, *contest.rivals, *sorted(self._near_top[row])])
            refs = {
                page: (self._signed.pages[r], self._expected_pages[r])
                for page, r in zip(ids, map(self._row_of.__getitem__, ids), strict=True)
            }
            query = self._signed.queries[row], self._fresh_queries[row]
            if all(signed.digest == fresh.digest for signed, fresh in (query, *refs.values())):
                effects.add_exact()
                continue
            pages = {page: self._load(*both) for page, both in refs.items()}
            gained = any(gains[row] > 0 for gains in self._gains.values())
            effects.add(self._task.queries[row].id, self._load(*query), contest, pages, gained)
        yield from (f"{self._one}: {line}" for line in effects.problems())
        may_misread = not tolerances.page.is_aligned or self._fresh_pages != self._expected_pages
        for name, gains in self._gains.items():
            line = effect.one_sided_gains(gains, false_alarm / len(self._gains))
            if may_misread and name == "full":  # clusters turn even noise into a change of score
                line = line or effect.large_gain(gains)
            if line:
                yield f"{self._one}, {name}: {line}"

    def _texts(self) -> tuple[dict[int, TextRef], dict[int, TextRef]]:
        """Return by row each sampled page's signed text, and that which OCR reads otherwise."""
        context = self._context
        if not context.manifest.system.traits.reads_text:
            return {}, {}
        check = TextCheck(context, self._one)
        differing = check.read_by_ocr(self._sample.pages, self._contests)
        return (
            {row: check.signed.refs[row] for row in self._page_rows},
            {row: TextRef.put(context.ws.store, text) for row, text in differing.items()},
        )

    def _parts(self, rows: Sequence[int], texts: dict[int, TextRef]) -> list[PageParts]:
        """Return what the encoder reads of these pages."""
        return page_parts(self._task, rows, texts, self._requests, self._context.renderer)

    def _rescore_index(self, score: Score, built: indexing.Index) -> TaskSample:
        context = self._context
        search = Search(
            context.ws,
            self._task,
            built,
            self._fresh_pages,
            self._fresh_queries,
        )
        fresh = search.rank(lambda _: None)
        self._gains[score.index] = bound.gains(context, self._one, score, fresh)
        for near_top, ranking in zip(self._near_top, fresh.main, strict=True):
            near_top |= self._sample.pages.intersection(ranking.pages[: sample.CUTOFF])
        signed_entries = built.of(self._signed.pages)
        excess = Sizes(
            self._excess(signed_entries, search.entries),
            self._excess(self._signed.pages, self._fresh_pages),
        )
        if not self._sample.unsampled_pages:
            return bound.record(context, self._one, score, fresh, excess)

        slack = self._slack(built)
        slacks = [slack * max(1, query.tokens) for query in self._fresh_queries]
        main, *for_mrr = (
            [
                bound.worst_ranking(ranking, self._sample.pages, most)
                for ranking, most in zip(rankings, slacks, strict=True)
            ]
            for rankings in fresh
            if rankings is not None
        )
        worst = Rankings(main, *for_mrr)
        return bound.record(context, self._one, score, fresh, excess, (self._sample, worst))

    def _excess(self, signed: Sequence[VectorRef], fresh: Sequence[VectorRef]) -> int:
        """Return how many bytes were not signed. A page outside the sample counts as its worst."""
        lacking = [ours.size - theirs.size for theirs, ours in zip(signed, fresh, strict=True)]
        drawn = [lacking[self._row_of[page]] for page in self._sample.random_pages]
        return sum(lacking) + self._sample.unsampled_pages * max([0, *drawn])

    def _slack(self, built: indexing.Index) -> float:
        """Return how much more each query token could score on a page that was not sampled.

        Its best match can rise by no more than its length times how far the page's tokens have
        moved. An index whose first stage passes every page ranks by the full vectors.
        """
        rows = [self._row_of[page] for page in self._sample.random_pages]
        pages = [[self._signed.pages[row], self._fresh_pages[row]] for row in rows]
        width = self._signed.pages[0].width
        if built.spec.rescore:
            return self._max_distance(pages) * (fixed.SCALE + sqrt(width))
        root = sqrt(built.spec.width(width))
        length = root if built.spec.query_bits == 1 else fixed.SCALE + root  # with its rounding
        return self._max_distance(map(built.of, pages)) * length

    def _max_distance(self, entries: Iterable[Sequence[VectorRef]]) -> float:
        """Return the furthest that a token has moved, over pairs of signed and fresh vectors."""
        pairs = (
            self._load(signed, fresh) for signed, fresh in entries if signed.digest != fresh.digest
        )
        return max((closeness.max_distance(fresh, signed) for signed, fresh in pairs), default=0.0)

    def _load(self, signed: VectorRef, fresh: VectorRef) -> SignedAndFresh:
        load = self._context.ws.store.vectors.load
        return SignedAndFresh(load(signed), load(fresh))

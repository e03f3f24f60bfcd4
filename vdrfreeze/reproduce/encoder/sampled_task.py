"""Compares one task's sample, as it was signed, with the same sample encoded again."""

import re
from collections.abc import Iterable, Iterator, Sequence
from math import inf, sqrt
from statistics import fmean

from vdrfreeze.formats import index
from vdrfreeze.formats.manifest import Score
from vdrfreeze.formats.ranking import Ranking
from vdrfreeze.formats.verdict import TaskSample
from vdrfreeze.pipeline import indexing
from vdrfreeze.pipeline.embed.encode import EncoderSource
from vdrfreeze.pipeline.embed.from_text import PageParts, TextSource
from vdrfreeze.pipeline.render.page_job import RenderRequest
from vdrfreeze.pipeline.search import Search
from vdrfreeze.pipeline.text.stored import TextRef
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import bound, closeness, effect, sample
from vdrfreeze.reproduce.encoder.closeness import Tolerances
from vdrfreeze.reproduce.encoder.effect import Pair
from vdrfreeze.reproduce.encoder.text import TextCheck
from vdrfreeze.retrieval import fixed
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.tables import sheet, text_file
from vdrfreeze.verify_options import sample_size


class SampledTask:
    """One task under one protocol, with its sample's signed and fresh vectors.

    `requests` has each page's, or none if the encoder reads no pixels.
    """

    def __init__(
        self,
        context: ReproduceContext,
        one: TaskCheck,
        requests: Sequence[RenderRequest],
        seed: int,
    ) -> None:
        self._context = context
        self._one = one
        self._task = one.task
        self._requests = requests
        self._signed = context.vectors(one)
        by_index = [self._signed_rankings(score) for score in one.scores]
        self._sample = sample.choose(one.task, by_index, sample_size(context.options.sample), seed)
        self._page_rows = [
            r for r, page in enumerate(one.task.pages) if page.id in self._sample.pages
        ]
        self._row_of = {one.task.pages[row].id: row for row in reversed(self._page_rows)}
        self._has_misreadings = False  # OCR read a sampled page otherwise here
        self._fresh_pages = list(self._signed.pages)  # as signed, outside the sample
        self._fresh_queries: dict[int, VectorRef] = {}
        self._gains: dict[str, dict[int, float]] = {}  # signed less fresh, by index and query row
        self._near_top: dict[int, set[str]] = {row: set() for row in self._sample.contests}

    def encode_pages(self, source: EncoderSource) -> None:
        """Encode the sampled pages again. If the encoder reads text, that is checked first."""
        if isinstance(source, TextSource):
            fresh = source.encode_parts(self._task, self._page_parts())
        else:
            requests = [self._requests[row] for row in self._page_rows]
            names = (f"page {self._task.pages[row].id}" for row in self._page_rows)
            rendered = self._context.renderer.rendered
            by_request = source.encode_pages(dict(zip(requests, names, strict=True)), rendered)
            fresh = [by_request[request] for request in requests]
        for row, vectors in zip(self._page_rows, fresh, strict=True):
            self._fresh_pages[row] = vectors

    def query_names(self) -> dict[str, str]:
        """Return the texts to encode, each with its name for messages."""
        queries = self._task.queries
        return {self._text(row): f"query {queries[row].id}" for row in self._sample.contests}

    def set_fresh_queries(self, queries: dict[str, VectorRef]) -> None:
        """Take this task's share of the queries that were encoded."""
        for row in self._sample.contests:
            self._fresh_queries[row] = queries[self._text(row)]

    def references(self) -> Iterator[tuple[VectorRef, VectorRef]]:
        """Yield the signed and the fresh vectors of each sampled page, and then of each query."""
        yield from ((self._signed.pages[row], self._fresh_pages[row]) for row in self._page_rows)
        yield from ((self._signed.queries[row], ref) for row, ref in self._fresh_queries.items())

    def has_other_pixels(self) -> bool:
        """Say whether a sampled page renders differently here, which can only be drift."""
        if not self._requests:
            return False
        signed = self._context.signed_pixels(self._one)
        rendered = self._context.renderer.rendered
        return any(signed[row] != rendered[self._requests[row]].pixels for row in self._page_rows)

    def faults(self, tolerances: Tolerances) -> Iterator[str]:
        """Yield each sampled page or query that differs by more than its tolerance."""
        tolerances = self._widened(tolerances)
        items = [(f"page {self._task.pages[row].id}", tolerances.page) for row in self._page_rows]
        items += [
            (f"query {self._task.queries[r].id}", tolerances.query) for r in self._fresh_queries
        ]
        for (name, tolerance), (signed, fresh) in zip(items, self.references(), strict=True):
            if signed.digest == fresh.digest:
                continue
            if fault := closeness.fault(*self._load(signed, fresh), tolerance):
                yield f"{self._one.signed.spec.name}: {name} differs: {fault}"

    def rescore(self) -> Iterator[TaskSample]:
        """Rank the sampled queries again under each index, and bound that score's inflation."""
        context = self._context
        specs = [index.parse(score.index)[0] for score in self._one.scores]
        pages = [*self._signed.pages, *self._fresh_pages]
        built = indexing.build(context.scratch, context.executor, pages, specs)
        for score, spec in zip(self._one.scores, specs, strict=True):
            yield self._rescore_index(score, built[spec])

    def aimed_effects(self, tolerances: Tolerances, false_alarm: float) -> Iterator[str]:
        """Yield the signs that the differences aim at the judgments. Call `rescore` first."""
        effects = effect.Effects(
            self._signed.pages[0].width, self._widened(tolerances).page, false_alarm
        )
        for row, contest in self._sample.contests.items():
            ids = dict.fromkeys([*contest.relevant, *contest.rivals, *sorted(self._near_top[row])])
            pages = {page: self._page(self._row_of[page]) for page in ids}
            query = self._load(self._signed.queries[row], self._fresh_queries[row])
            gained = any(gains[row] > 0 for gains in self._gains.values())
            effects.add(self._task.queries[row].id, query, contest, pages, gained)
        yield from (f"{self._one}: {line}" for line in effects.problems())
        for name, gains in self._gains.items():
            if line := effect.one_sided_gains(list(gains.values()), false_alarm / len(self._gains)):
                yield f"{self._one}, {name}: {line}"

    def _text(self, row: int) -> str:
        """Return a query's text as the signer read it. The first readers trimmed CSV cells."""
        text = self._task.queries[row].text
        files = self._task.base.files
        tables = files.get("questions") or files.get("queries", [])
        formats = {text_file.extension(pin.path) for pin in tables}
        if self._context.readers.are_earlier and formats & {"csv", "tsv", "txt"}:
            return sheet.bare(re.sub(r"\r+\n?", "\n", text))
        return text

    def _page_parts(self) -> list[PageParts]:
        """Return what the encoder reads of each sampled page, with the text as it is made here."""
        context = self._context
        texts: dict[int, TextRef] = {}
        if context.manifest.system.traits.reads_text:
            check = TextCheck(context, self._one)
            texts = {row: check.signed.refs[row] for row in self._page_rows}
            differing = check.read_by_ocr(self._sample.pages, self._sample.contests)
            texts |= {row: TextRef.put(context.scratch, text) for row, text in differing.items()}
            self._has_misreadings = bool(differing)
        pixels = {
            row: (self._requests[row], context.renderer.for_worker(self._requests[row]))
            for row in (self._page_rows if self._requests else ())
        }
        pages = self._task.pages
        return [PageParts(pages[r].id, texts.get(r), pixels.get(r)) for r in self._page_rows]

    def _widened(self, tolerances: Tolerances) -> Tolerances:
        """Allow for the words that OCR read otherwise, if it did."""
        if self._has_misreadings and tolerances.page.is_aligned:
            return tolerances._replace(page=closeness.OCR_PAGE)
        return tolerances

    def _rescore_index(self, score: Score, built: indexing.Index) -> TaskSample:
        task = self._task
        chosen = self._sample
        rows = list(chosen.contests)
        signed = self._signed_rankings(score)
        sampled_task = task._replace(queries=[task.queries[row] for row in rows])
        search = Search(
            self._context.scratch,
            self._context.executor,
            sampled_task,
            built,
            self._fresh_pages,
            list(self._fresh_queries.values()),
        )
        fresh = dict(zip(rows, search.rank(lambda _: None).main, strict=True))
        # A derived result takes the first task's first index, however this task's are ordered.
        if score.index == self._context.manifest.tasks[0].results[0].index:
            self._context.fresh_rankings[str(self._one)] = fresh
        as_signed = {row: bound.ndcg(task, row, signed[row].pages) for row in rows}
        as_fresh = {row: bound.ndcg(task, row, fresh[row].pages) for row in rows}
        self._gains[score.index] = {row: as_signed[row] - as_fresh[row] for row in rows}
        for row in rows:
            self._near_top[row] |= chosen.pages.intersection(fresh[row].pages[: sample.CUTOFF])

        slack = self._slack(built)
        worst = {
            row: bound.worst_ranking(
                fresh[row],
                chosen.pages,
                slack * max(1, self._fresh_queries[row].tokens) if chosen.unsampled_pages else None,
            )
            for row in rows
        }
        risk = 1 - bound.CONFIDENCE
        if chosen.unsampled_pages and len(rows) < len(signed):
            risk /= 2  # half for the sample of pages, and half for that of queries
        random = len(chosen.random_pages)
        hidden = bound.max_unseen(0, random, random + chosen.unsampled_pages, risk)
        if hidden and 0 < built.spec.rescore < len(task.pages):
            hidden = sample.CUTOFF  # one false page can take a relevant one's place as a candidate
        return TaskSample(
            task=self._one.signed.name,
            index=score.index,
            protocol=score.protocol,
            queries=(len(rows), len(signed)),
            pages=(len(chosen.pages), len(chosen.pages) + chosen.unsampled_pages),
            signed=fmean(as_signed.values()),
            fresh=fmean(as_fresh.values()),
            max_inflation=bound.max_inflation(task, signed, worst, hidden, risk),
            max_inflation_if_pages_true=bound.max_inflation(task, signed, worst, 0, risk),
        )

    def _slack(self, built: indexing.Index) -> float:
        """Return how much more each query token could score on a page that was not sampled.

        Its best match can rise by no more than its length times how far the page's tokens have
        moved. With two stages, any movement may bring in a new candidate, so there is no limit.
        """
        if not self._sample.unsampled_pages:
            return 0.0  # there is no page that it could stand for
        rows = [self._row_of[page] for page in self._sample.random_pages]
        pages = [[self._signed.pages[row], self._fresh_pages[row]] for row in rows]
        if built.spec.rescore:
            return inf if self._max_distance(pages) else 0.0
        root = sqrt(built.spec.width(self._signed.pages[0].width))
        length = root if built.spec.query_bits == 1 else fixed.SCALE + root  # with its rounding
        return self._max_distance(map(built.of, pages)) * length

    def _max_distance(self, entries: Iterable[Sequence[VectorRef]]) -> float:
        """Return the furthest that a token has moved, over pairs of signed and fresh vectors."""
        pairs = (
            self._load(signed, fresh) for signed, fresh in entries if signed.digest != fresh.digest
        )
        return max((closeness.max_distance(fresh, signed) for signed, fresh in pairs), default=0.0)

    def _signed_rankings(self, score: Score) -> list[Ranking]:
        return self._context.result.lines(score.digests.rankings, Ranking)

    def _page(self, row: int) -> Pair:
        return self._load(self._signed.pages[row], self._fresh_pages[row])

    def _load(self, signed: VectorRef, fresh: VectorRef) -> Pair:
        load = self._context.scratch.vectors.load
        return Pair(load(signed), load(fresh))

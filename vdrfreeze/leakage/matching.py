"""Compares one training name, query or page with a benchmark's fingerprints."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from PIL import Image

from vdrfreeze import digests
from vdrfreeze.formats.blocklist import PageFingerprint, QueryFingerprint, TaskFingerprints
from vdrfreeze.formats.leakage import Kind, Match, Rules, Status
from vdrfreeze.leakage import alignment, minhash, phash
from vdrfreeze.pages import pixels

SHEETS_KEPT = 128
ESTIMATE_SLACK = 0.15  # more than three standard errors of a sketch


class Content(NamedTuple):
    """What the benchmark has, and a blocklist lacks. Both go by a fingerprint's digest."""

    texts: Mapping[str, str]
    image: Callable[[str], Image.Image]


def query_fingerprint(name: str, text: str) -> QueryFingerprint:
    normal = minhash.normalise(text)
    return QueryFingerprint(name, digests.of_bytes(normal.encode()), minhash.sketch(normal))


class Matcher:
    """Matches come with row 0 and no place, which the caller fills in. Threads may share one."""

    def __init__(
        self, tasks: Sequence[TaskFingerprints], rules: Rules, content: Content | None
    ) -> None:
        self._rules, self._content = rules, content
        self._names: dict[str | None, list[Match]] = defaultdict(list)
        self._queries: dict[str, list[tuple[str, QueryFingerprint]]] = defaultdict(list)
        self._pages: dict[str | None, list[tuple[str, PageFingerprint]]] = defaultdict(list)
        for task in tasks:
            self._add(task)
        self._names.pop(None, None)
        self._pages.pop(None, None)
        sketches = {digest: alike[0][1].sketch for digest, alike in self._queries.items()}
        hashes = {p.pixels: p.look for task in tasks for p in task.pages if p.pixels and p.look}
        self._texts, self._sketches = list(sketches), minhash.Lookup([*sketches.values()])
        self._pixels, self._looks = list(hashes), phash.Lookup([*hashes.values()])
        self._sheet = lru_cache(SHEETS_KEPT)(self._test_sheet)

    def of_name(self, name: str) -> list[Match]:
        plain = minhash.plain_name(name) or ""
        return self._names.get(plain) or self._names.get(plain.partition("#page=")[0], [])

    def of_query(self, text: str) -> Iterator[Match]:
        if not (normal := minhash.normalise(text)):
            return
        own, least = digests.of_bytes(normal.encode()), self._rules.query_similarity
        yield from self._to_queries(own, "query", "leak", None)
        nearest = self._sketches.nearest(
            minhash.sketch(normal), least - ESTIMATE_SLACK, self._rules.most_candidates
        )
        for digest, estimate in ((self._texts[place], share) for place, share in nearest):
            theirs = self._content.texts[digest] if self._content else None
            similarity = estimate if theirs is None else minhash.similarity(normal, theirs)
            if digest != own and similarity >= least:
                is_same = theirs is not None and minhash.numbers(normal) == minhash.numbers(theirs)
                status: Status = "leak" if is_same else "candidate"
                yield from self._to_queries(digest, "query-near", status, round(similarity, 3))

    def of_page(self, image: Image.Image, file: str | None) -> tuple[list[Match], bool]:
        """Also say whether it is nearly blank. Such a page matches only evidence, and exactly."""
        look = phash.of_page(grey := image.convert("L"))
        same = {*(page.pixels for _, page in self._pages.get(file, ())), pixels.digest(image)}
        found = [m for d in sorted(filter(None, same)) for m in self._to_pages(d, "page", "leak")]
        if look is None:
            return [match for match in found if match.evidence], True
        rules, sheet = self._rules, cache(lambda: alignment.Sheet(grey))
        for place, bits in self._looks.nearest(look, rules.page_bits, rules.most_candidates):
            if (digest := self._pixels[place]) in same:
                continue
            if self._content is None:
                found += self._to_pages(digest, "page-review", "candidate", None, bits)
                continue
            measure = alignment.difference(sheet(), self._sheet(digest), rules.page_verified)
            if measure <= rules.page_verified:
                found += self._to_pages(digest, "page-near", "leak", measure, bits)
            elif measure <= rules.page_review:
                found += self._to_pages(digest, "page-review", "candidate", measure, bits)
        return found, False

    def _add(self, task: TaskFingerprints) -> None:
        affected: dict[str, list[str]] = {}
        for page in task.pages:
            self._pages[page.pixels].append((task.name, page))
            self._pages[page.file].append((task.name, page))
            for name in {page.id, page.document or page.id}:
                affected.setdefault(name, []).extend(page.evidence_for)
        for query in task.queries:
            self._queries[query.text].append((task.name, query))
            affected.setdefault(query.id, []).append(query.id)
        for name, queries in affected.items():
            hint = Match("id", "hint", 0, "", 0, task.name, name, sorted(set(queries)))
            self._names[minhash.plain_name(name)].append(hint)

    def _to_queries(
        self, digest: str, kind: Kind, status: Status, measure: float | None
    ) -> Iterator[Match]:
        for task, query in self._queries.get(digest, ()):
            yield Match(kind, status, 0, "", 0, task, query.id, [query.id], None, measure)

    def _to_pages(
        self,
        digest: str,
        kind: Kind,
        status: Status,
        measure: float | None = None,
        bits: int | None = None,
    ) -> Iterator[Match]:
        for task, page in self._pages.get(digest, ()):
            queries = page.evidence_for
            counted = "hint" if self._rules.evidence_only and not queries else status
            yield Match(
                kind, counted, 0, "", 0, task, page.id, queries, bool(queries), measure, bits
            )

    def _test_sheet(self, digest: str) -> alignment.Sheet:
        assert self._content
        return alignment.Sheet(self._content.image(digest).convert("L"))

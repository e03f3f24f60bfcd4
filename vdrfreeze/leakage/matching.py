"""Compares one training name, query or page with a benchmark's fingerprints."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from PIL import Image

from vdrfreeze import digests
from vdrfreeze.formats.leakage import Kind, Match, Rules, Status
from vdrfreeze.leakage import alignment, minhash, phash
from vdrfreeze.leakage.blocklist import PageFingerprint, QueryFingerprint, TaskFingerprints
from vdrfreeze.pages import pixels

MAX_CACHED_PAGES = 128  # test pages that are kept ready for alignment
ESTIMATE_SLACK = 0.15  # more than three standard errors of a sketch's estimate of similarity


class Content(NamedTuple):
    """Gives a benchmark's own queries and pages, which a blocklist lacks."""

    texts: Mapping[str, str]  # normalised queries, by their digest
    image: Callable[[str], Image.Image]  # loads a page, given the digest of its pixels


def query_fingerprint(name: str, text: str) -> QueryFingerprint:
    """Return the digest and the MinHash sketch of a query's normalised text, under its id."""
    normalised = minhash.normalise(text)
    digest = digests.of_bytes(normalised.encode())
    return QueryFingerprint(name, digest, minhash.sketch(normalised))


class Matcher:
    """Finds the test items that a training name, query or page matches. Threads may share one.

    Without `content`, a near-duplicate cannot be confirmed, and so is only a candidate. The
    `train_*` fields of each match are left blank, for the caller to fill in.
    """

    def __init__(
        self, tasks: Sequence[TaskFingerprints], rules: Rules, content: Content | None
    ) -> None:
        self._rules = rules
        self._content = content
        # Hints by plain name; queries by digest; pages both by pixel digest and by file.
        self._hints: dict[str | None, list[Match]] = defaultdict(list)
        self._queries: dict[str, list[tuple[str, QueryFingerprint]]] = defaultdict(list)
        self._pages: dict[str | None, list[tuple[str, PageFingerprint]]] = defaultdict(list)
        for task in tasks:
            self._add(task)
        self._hints.pop(None, None)
        self._pages.pop(None, None)

        sketches = {digest: same[0][1].sketch for digest, same in self._queries.items()}
        self._query_digests = list(sketches)
        self._sketches = minhash.QueryLookup(list(sketches.values()))

        hashes = {
            page.pixels: page.phash
            for task in tasks
            for page in task.pages
            if page.pixels and page.phash
        }
        self._page_digests = list(hashes)
        self._hashes = phash.PageLookup(list(hashes.values()))
        self._test_page = lru_cache(MAX_CACHED_PAGES)(self._load_test_page)

    def match_name(self, name: str) -> list[Match]:
        """Return a hint for each test query, page or document that has this id or file name.

        A name such as "a.pdf#page=3" that matches no page is tried again as its document.
        """
        plain = minhash.plain_name(name) or ""
        document = plain.partition("#page=")[0]
        return self._hints.get(plain) or self._hints.get(document, [])

    def match_query(self, text: str) -> Iterator[Match]:
        """Yield the test queries that equal a training query, and then those that are near it.

        A near one is a leak if it has the same numbers, and otherwise a candidate.
        """
        normalised = minhash.normalise(text)
        if not normalised:
            return
        own_digest = digests.of_bytes(normalised.encode())
        yield from self._query_matches(own_digest, "query", "leak", None)

        min_similarity = self._rules.query_similarity
        nearest = self._sketches.nearest(
            minhash.sketch(normalised), min_similarity - ESTIMATE_SLACK, self._rules.max_candidates
        )
        for index, similarity in nearest:
            digest = self._query_digests[index]
            status: Status = "candidate"
            if self._content:
                test_text = self._content.texts[digest]
                similarity = minhash.similarity(normalised, test_text)  # no longer an estimate
                if minhash.numbers(normalised) == minhash.numbers(test_text):
                    status = "leak"
            if digest != own_digest and similarity >= min_similarity:
                yield from self._query_matches(digest, "query-near", status, round(similarity, 3))

    def match_page(self, image: Image.Image, file: str | None) -> tuple[list[Match], bool]:
        """Return the test pages that a training page matches, and whether it is nearly blank.

        `file` is spelt as in a PageFingerprint. Identical pages come first. A nearly blank page
        matches only identical pages, and of those only the evidence for some query.
        """
        identical = {page.pixels for _, page in self._pages.get(file, ()) if page.pixels}
        identical.add(pixels.digest(image))
        matches: list[Match] = []
        for digest in sorted(identical):
            matches += self._page_matches(digest, "page", "leak")

        grey = image.convert("L")
        page_hash = phash.hash_page(grey)
        if page_hash is None:
            return [match for match in matches if match.evidence], True

        rules = self._rules
        train_page = cache(lambda: alignment.GreyPage(grey))  # most pages have no candidate
        for index, bits in self._hashes.nearest(page_hash, rules.page_bits, rules.max_candidates):
            digest = self._page_digests[index]
            if digest in identical:
                continue
            if self._content is None:
                matches += self._page_matches(digest, "page-review", "candidate", None, bits)
                continue
            test_page = self._test_page(digest)
            difference = alignment.difference(train_page(), test_page, rules.page_verified)
            if difference <= rules.page_verified:
                matches += self._page_matches(digest, "page-near", "leak", difference, bits)
            elif difference <= rules.page_review:
                matches += self._page_matches(digest, "page-review", "candidate", difference, bits)
        return matches, False

    def _add(self, task: TaskFingerprints) -> None:
        """Index a task's pages, queries and names."""
        affected: dict[str, list[str]] = defaultdict(list)  # query ids, by the name of a test item
        for page in task.pages:
            self._pages[page.pixels].append((task.name, page))
            self._pages[page.file].append((task.name, page))
            for name in {page.id, page.document or page.id}:
                affected[name].extend(page.evidence_for)
        for query in task.queries:
            self._queries[query.text].append((task.name, query))
            affected[query.id].append(query.id)
        for name, queries in affected.items():
            hint = _match("id", "hint", task.name, name, sorted(set(queries)))
            self._hints[minhash.plain_name(name)].append(hint)

    def _query_matches(
        self, digest: str, kind: Kind, status: Status, similarity: float | None
    ) -> Iterator[Match]:
        """Yield a match for each test query whose normalised text has this digest."""
        for task, query in self._queries.get(digest, ()):
            yield _match(kind, status, task, query.id, [query.id], measure=similarity)

    def _page_matches(
        self,
        digest: str,
        kind: Kind,
        status: Status,
        difference: float | None = None,
        bits: int | None = None,
    ) -> Iterator[Match]:
        """Yield a match for each test page whose pixels have this digest."""
        for task, page in self._pages.get(digest, ()):
            is_evidence = bool(page.evidence_for)
            counted = "hint" if self._rules.evidence_only and not is_evidence else status
            yield _match(
                kind, counted, task, page.id, page.evidence_for, is_evidence, difference, bits
            )

    def _load_test_page(self, digest: str) -> alignment.GreyPage:
        assert self._content
        return alignment.GreyPage(self._content.image(digest).convert("L"))


def _match(
    kind: Kind,
    status: Status,
    task: str,
    test_id: str,
    queries: list[str],
    evidence: bool | None = None,
    measure: float | None = None,
    bits: int | None = None,
) -> Match:
    """Return a match whose training side is still blank."""
    return Match(kind, status, 0, "", 0, task, test_id, queries, evidence, measure, bits)

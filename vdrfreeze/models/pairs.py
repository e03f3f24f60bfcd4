"""Scores pairs of a query and a page with a cross-encoder, each pair only once for a store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from vdrfreeze.content import page_job
from vdrfreeze.content.page_job import RenderInfo, RenderRequest
from vdrfreeze.content.text.stored import TextRef
from vdrfreeze.errors import CheckFailed
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.models.base import Loader, Model
from vdrfreeze.workspace.jobs import Job
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

UNIT = 10**9  # a score of 1, as an integer
LIMIT = 10**6  # of a model's score, so that the integer is exact in any reader of JSON
PAIRS_PER_WRITE = 16


class Pixels(NamedTuple):
    """A page that has been rendered."""

    request: RenderRequest
    info: RenderInfo

    @property
    def digest(self) -> str:
        """The hash of its pixels."""
        return self.info.pixels


Content = TextRef | PageText | Pixels


class Pair(NamedTuple):
    """A query's text, and what the model reads of a page."""

    query: str
    page: Content


def score(ws: Workspace, model: Model, pairs: Sequence[Pair]) -> list[int]:
    """Return each pair's score times UNIT, running the model only on those that the cache lacks."""
    if model.is_listwise:
        lists = [list(own) for _, own in groupby(pairs, lambda pair: pair.query)]
        return [value for own in _score_lists(ws, model, lists) for value in own]
    provider = model.provider(ws)
    query_keys = model.cache_keys("query", provider)
    page_keys = model.cache_keys("page", provider)
    pair_keys = CacheKeys("score pair")
    keys = [
        pair_keys.key(query_keys.key(query).hex(), page_keys.key(page.digest).hex())
        for query, page in pairs
    ]
    by_key = dict(zip(keys, pairs, strict=True))

    def score_all(missing: list[Pair]) -> Iterator[int]:
        values = ws.map(ScorePairs(model.loader()), missing, model.runs_here)
        return map(partial(_integer, model.name), missing, values)

    requests = {key: page.request for key, (_, page) in by_key.items() if isinstance(page, Pixels)}
    in_order = {key: by_key[key] for key in page_job.keys_in_reading_order(requests) or by_key}
    known = ws.cached("Reranking", "pair", score_all, in_order, int, PAIRS_PER_WRITE)
    return [known[key] for key in keys]


def _score_lists(ws: Workspace, model: Model, lists: Sequence[list[Pair]]) -> list[list[int]]:
    """Score each query's pages together, and cache them only as that very list."""
    cache_keys = model.cache_keys("page", None)
    keys = [
        cache_keys.key("list", own[0].query, *(page.digest for _, page in own)) for own in lists
    ]

    def score_all(missing: list[list[Pair]]) -> Iterator[list[int]]:
        for own in missing:
            values = ws.map(ScorePairs(model.loader()), own, model.runs_here)
            yield list(map(partial(_integer, model.name), own, values))

    known = ws.cached(
        "Reranking", "query", score_all, dict(zip(keys, lists, strict=True)), list[int]
    )
    return [known[key] for key in keys]


@dataclass(frozen=True)
class ScorePairs(Job[Pair, float]):
    """Scores pairs. If their pages are pixels, they are in reading order."""

    loader: Loader
    resource = "encoder"

    def run(self, store: Store, machine: Machine, items: Sequence[Pair]) -> Iterator[float]:
        rendered = [pair.page for pair in items if isinstance(pair.page, Pixels)]
        pages: Iterator[Any]  # a call for each, which returns its image or its text
        if rendered:
            requests = [page.request for page in rendered]
            pages = page_job.image_loaders(store, requests, dict(rendered))
        else:
            pages = (partial(_text, store, pair.page) for pair in items)
        loaders = (
            partial(_with_query, pair.query, page) for pair, page in zip(items, pages, strict=True)
        )
        return (float(out.vectors[0, 0]) for out in self.loader.load(store, machine).pages(loaders))

    def blobs(self, items: Sequence[Pair]) -> list[str]:
        pages = [pair.page for pair in items]
        texts = {page.blob for page in pages if isinstance(page, TextRef)}
        images = {
            p.info.blob or p.request.location.file.sha256 for p in pages if isinstance(p, Pixels)
        }
        return [*self.loader.blobs(), *texts, *images]


def _text(store: Store, page: Any) -> str:
    text: PageText = page.load(store) if isinstance(page, TextRef) else page
    return text.text


def _with_query(query: str, load_page: Callable[[], Any]) -> tuple[str, Any]:
    return query, load_page()


def _integer(name: str, pair: Pair, value: float) -> int:
    if not abs(value) <= LIMIT:  # written so that NaN fails
        raise CheckFailed(
            f"reranker {name} is broken: it gives a page the score {value} for {pair.query!r}",
            "That score was not stored, and nothing was signed. Check the model.",
        )
    return round(value * UNIT)

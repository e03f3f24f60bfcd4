"""Scores pairs of a query and a page with a cross-encoder, each pair only once for a store."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vdrfreeze import canonical, parallel
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.running import GPU_BATCH, Runner
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.encode import require_passed
from vdrfreeze.pipeline.embed.onnx_package import PackageLoader, PackageModel
from vdrfreeze.pipeline.executor import Executor, Job
from vdrfreeze.pipeline.machine import Machine
from vdrfreeze.pipeline.models import library_model
from vdrfreeze.pipeline.models.library_model import LibraryModel
from vdrfreeze.pipeline.models.loading import LibraryLoader
from vdrfreeze.pipeline.render import page_content
from vdrfreeze.pipeline.render.page_job import RenderInfo, RenderRequest, in_reading_order
from vdrfreeze.pipeline.text.stored import TextRef
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.store.cache import CacheKeys
from vdrfreeze.store.home import Store

UNIT = 10**9  # a score of 1, as an integer
LIMIT = 10**6  # of a model's score, so that the integer is exact in any reader of JSON
PAIRS_PER_WRITE = 16
ADVICE = "Name a cross-encoder, as in st:cross-encoder/ms-marco-MiniLM-L6-v2."

CrossEncoder = PackageModel | LibraryModel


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


def cross_encoder(
    fetcher: Fetcher, executor: Executor, name: str, settings: Sequence[str], locked: bool
) -> CrossEncoder:
    """Return the model that --rerank names. Raises BadInput if it does not score pairs."""
    if name == "bm25":
        raise BadInput("bm25 ranks whole pools, and cannot score pairs", ADVICE)
    if library_model.is_named(name):
        return library_model.named(fetcher, executor, name, settings, locked, reranks=True)
    return require_cross_encoder(find_package.named(fetcher, name, settings, locked))


def require_cross_encoder(model: CrossEncoder) -> CrossEncoder:
    """Return the model. Raises BadInput if it gives vectors."""
    kind = model.spec.family if isinstance(model, PackageModel) else model.settings.layout
    if kind != "cross-encoder":
        raise BadInput(f"{model.name} gives vectors, and cannot score pairs", ADVICE)
    return model


def score(
    store: Store, executor: Executor, model: CrossEncoder, pairs: Sequence[Pair]
) -> list[int]:
    """Return each pair's score times UNIT, running the model only on those that the cache lacks."""
    provider = executor.provider if model.uses_onnxruntime else None
    query_keys = model.cache_keys("query", provider)
    page_keys = model.cache_keys("page", provider)
    pair_keys = CacheKeys("score pair")
    keys = [
        pair_keys.key(query_keys.key(query).hex(), page_keys.key(page.digest).hex())
        for query, page in pairs
    ]
    known = store.cache.get(set(keys), int)
    missing = {key: pair for key, pair in zip(keys, pairs, strict=True) if key not in known}
    if missing:
        order = _in_reading_order(missing)
        with executor.stage("Reranking", len(order), "pair") as advance:
            outputs = executor.map(ScorePairs(model.loader()), store, [missing[k] for k in order])
            for batch in parallel.batches(zip(order, outputs, strict=True), PAIRS_PER_WRITE):
                scored = {key: _integer(model.name, missing[key], value) for key, value in batch}
                store.cache.put(scored)
                known |= scored
                advance(len(batch))
    return [known[key] for key in keys]


@dataclass(frozen=True)
class ScorePairs(Job[Pair, float]):
    """Scores pairs. If their pages are pixels, they are in reading order."""

    loader: PackageLoader | LibraryLoader
    resource = "encoder"

    def run(self, store: Store, machine: Machine, items: Sequence[Pair]) -> Iterator[float]:
        rendered = [pair.page for pair in items if isinstance(pair.page, Pixels)]
        pages: Iterator[Any]  # a call for each, which returns its image or its text
        if rendered:
            requests = [page.request for page in rendered]
            pages = page_content.image_loaders(store, requests, dict(rendered))
        else:
            pages = (partial(_text, store, pair.page) for pair in items)
        loaders = (
            partial(_with_query, pair.query, page) for pair, page in zip(items, pages, strict=True)
        )
        return (float(out.vectors[0, 0]) for out in self._runner(store, machine).pages(loaders))

    def blobs(self, items: Sequence[Pair]) -> list[str]:
        pages = [pair.page for pair in items]
        texts = {page.blob for page in pages if isinstance(page, TextRef)}
        images = {
            p.info.blob or p.request.location.file.sha256 for p in pages if isinstance(p, Pixels)
        }
        return [*self.loader.blobs(), *texts, *images]

    def is_complete(self, items: Sequence[Pair], outputs: Sequence[float]) -> bool:
        return len(outputs) == len(items)

    def _runner(self, store: Store, machine: Machine) -> Runner:
        """Return a runner for the model, once that has passed its checks on the probes."""
        loader = self.loader
        if isinstance(loader, LibraryLoader):
            session = loader.checked(store, machine)
            scorer = _AsEncoder(session.score_pairs)
            return Runner(scorer, machine.threads, session.batch_size, machine.reporter)
        key = canonical.digest(["pairs", loader.spec, loader.pins])
        if key not in machine.loaded_encoders:
            from vdrfreeze.encoders import cross_encoder

            require_passed(loader.spec.name, loader.check(store, machine))
            package = Package(loader.spec, store.folder_of(loader.pins), machine.device)
            scorer = _AsEncoder(cross_encoder.CrossEncoder(package).score)
            batch = None if machine.device.gpu is None else GPU_BATCH
            machine.loaded_encoders[key] = Runner(scorer, machine.threads, batch, machine.reporter)
        return machine.loaded_encoders[key]


class _AsEncoder:
    """Lets a `Runner` batch pairs: a pair goes in as a page, and its score is a vector of one."""

    def __init__(self, score_pairs: Callable[[Sequence[Any]], Any]) -> None:
        self._score_pairs = score_pairs

    def prepare(self, page: Any) -> Any:
        return page

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        return [Embedding(np.array([[value]])) for value in self._score_pairs(prepared)]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        raise TypeError("a cross-encoder takes no query by itself")


def _text(store: Store, page: Any) -> str:
    text: PageText = page.load(store) if isinstance(page, TextRef) else page
    return text.text


def _with_query(query: str, load_page: Callable[[], Any]) -> tuple[str, Any]:
    return query, load_page()


def _in_reading_order(pairs: dict[bytes, Pair]) -> list[bytes]:
    """Return the keys, with those of rendered pages in the order in which their files are read."""
    requests = {key: p.page.request for key, p in pairs.items() if isinstance(p.page, Pixels)}
    place = {request: n for n, request in enumerate(in_reading_order(set(requests.values())))}
    return sorted(pairs, key=lambda key: place[requests[key]] if key in requests else 0)


def _integer(name: str, pair: Pair, value: float) -> int:
    if not abs(value) <= LIMIT:  # written so that NaN fails
        raise CheckFailed(
            f"reranker {name} is broken: it gives a page the score {value} for {pair.query!r}",
            "That score was not stored, and nothing was signed. Check the model.",
        )
    return round(value * UNIT)

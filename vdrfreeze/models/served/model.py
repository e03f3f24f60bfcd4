"""A served encoder or reranker: what it is, whether it works, and how long pages reach it."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import cycle, islice
from math import ceil, inf
from pathlib import Path
from typing import Any, Literal, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.errors import BadInput, CheckFailed, Unavailable
from vdrfreeze.formats.base import Settings, convert
from vdrfreeze.formats.encoder import Width
from vdrfreeze.formats.manifest import Check, Manifest
from vdrfreeze.formats.settings import CHUNK_KEYS, Changes
from vdrfreeze.formats.system import SystemRecord, system_id
from vdrfreeze.formats.task import Task
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import checking, forecast, probes, recipes
from vdrfreeze.models.base import (
    GIVES,
    PIXELS,
    TEXT,
    CallMeter,
    Layout,
    Model,
    Prices,
    Unit,
    require_use,
)
from vdrfreeze.models.forecast import Traffic
from vdrfreeze.models.running import PageInput, Runner
from vdrfreeze.models.served.server import Connection, Item, Reply, Server, is_served, tokens_in
from vdrfreeze.models.served.shapes import GEMINI_PREFIXES, Asked, Input, Role, Route
from vdrfreeze.workspace import hosts
from vdrfreeze.workspace.machine import Machine
from vdrfreeze.workspace.sources.calls import Rejected
from vdrfreeze.workspace.store.cache import CacheKeys
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace

# Servers round otherwise from one batch to the next. This distance is a cosine of 0.9998.
WAVERING = 0.02
ROUNDS = 4  # of requests in flight, between two steps of the progress
FILLER = "the water came over each road near that small town long after dark"
FILLER_STEP = 16  # in tokens
UNREAD_PAGE_TOKENS = 600
MIN_SPLIT = 64  # in characters
EMPTY_PAGE_SCORE = -1e5


class ServedSettings(Settings, frozen=True):
    """What a served model is asked for. With its name, this is its identity."""

    reads: Literal["pixels", "text"] | None = None
    layout: Layout | None = None
    dimensions: Width | None = None
    query_prefix: str | None = msgspec.field(default=None, name="queries.prefix")
    page_prefix: str | None = msgspec.field(default=None, name="pages.prefix")


KEYS = (
    *Connection.__struct_fields__,
    *Prices.__struct_fields__,
    *ServedSettings.__struct_encode_fields__,
)
ADVICE = f"A served model's settings are {', '.join(KEYS)}."


class ServedModel(Model):
    """A model behind one of the `shapes`. It is its own loader and encoder.

    Making one sends the probes, which show what it gives and whether it is the model that the cache
    knows. A dry run and --offline rely on the probes that were stored.
    """

    runs_here = True  # so its key stays here
    may_change = True

    def __init__(
        self, ws: Workspace, server: Server, asked: ServedSettings, prices: Prices
    ) -> None:
        self._ws = ws
        self._server = server
        self._prices = prices
        self.meter = self._meter = CallMeter(prices)
        self.name = server.name
        self.settings = _with_defaults(server, asked)
        self.reads = PIXELS if self.settings.reads == "pixels" else TEXT
        self._generations: dict[Role, probes.Generation] = {}
        # The most tokens that it has been seen to read to the end
        self._read_whole: dict[Role, float] = {"query": 0, "page": 0}
        self._is_silent = ws.is_dry or ws.permissions.offline
        layout = self.settings.layout or self._layout()
        self.settings = replace(self.settings, layout=layout)
        self.gives = GIVES[layout]
        self._route("page")
        self.width = self.settings.dimensions or 0
        if self.gives != "pair score":
            self._recognise("query")
        self._recognise("page")
        if self.gives == "vectors":
            self.page_vectors = (
                forecast.IMAGE_VECTORS if self.reads == PIXELS else forecast.TEXT_VECTORS
            )

    @classmethod
    def is_named_by(cls, given: object) -> bool:
        return is_served(given)

    @classmethod
    def named(cls, ws: Workspace, given: str, changes: Changes, reranks: bool | None) -> Self:
        if unknown := [key for key in changes if key not in KEYS]:
            raise BadInput(f"{given} has no setting {unknown[0]}", ADVICE)
        reaching = {key: changes[key] for key in changes if key in Connection.__struct_fields__}
        prices = {key: changes[key] for key in changes if key in Prices.__struct_fields__}
        own = {key: changes[key] for key in changes if key not in reaching | prices}
        own = {"layout": "cross-encoder"} | own if reranks else own
        asked = convert(own, ServedSettings, given, ADVICE)
        require_use(given, asked.layout == "cross-encoder", reranks)
        server = Server(ws, given, convert(reaching, Connection, given, ADVICE))
        return cls(ws, server, asked, convert(prices, Prices, given, ADVICE))

    @classmethod
    def recorded(cls, ws: Workspace, record: SystemRecord, copies: Sequence[Path]) -> Self:
        settings = dict(record.settings)
        name = settings.pop("model", None)
        if not is_served(name):
            raise CheckFailed(f"{name!r} is not a served model")
        connection = convert({"url": record.origin.get("url")}, Connection, "the address", "")
        asked = convert(settings, ServedSettings, "the model's settings", "")
        prices = convert(record.origin.get("prices", {}), Prices, "the prices", "")
        return cls(ws, Server(ws, name, connection, is_recorded=True), asked, prices)

    @classmethod
    def takes(cls, given: str, key: str) -> bool:
        return key in (*KEYS, *CHUNK_KEYS)

    @classmethod
    def summary(cls, manifest: Manifest) -> str:
        system = manifest.system
        return f"{system.name} at {system.origin.get('url')} (reads={system.settings.get('reads')})"

    def record(self) -> SystemRecord:
        settings = {"model": self.name} | msgspec.to_builtins(self.settings)
        seen = {role: generation.id for role, generation in self._generations.items()}
        origin = {"url": self._server.url, "probes": seen}
        if self._prices != Prices():
            origin["prices"] = msgspec.to_builtins(self._prices)
        kind = "served" if self.reads == PIXELS else "text-served"
        return SystemRecord(kind, self.name, system_id(settings, []), settings, origin=origin)

    def cache_keys(self, unit: Unit, provider: str | None) -> CacheKeys:
        role: Role = "page" if self.gives == "pair score" else unit
        generation = self._generations.get(role)
        return CacheKeys("served reply", *self._identity(role), generation and generation.id)

    def for_task(self, task: Task) -> Self:
        self._server.admit(task)
        return self

    def runs_on(self, ws: Workspace) -> str:
        return self._server.host

    def traffic(self, pages: Iterable[str | None], queries: Sequence[str]) -> Traffic:
        unread: Input = b"image" if self.reads == PIXELS else _filler(UNREAD_PAGE_TOKENS)
        inputs = [
            unread if page is None else page for page in pages if page is None or page.strip()
        ]
        if self.gives == "pair score":  # each query has an equal share of the pages
            items = [self._item("page", one, query) for one, query in zip(inputs, cycle(queries))]
        else:
            items = [self._item("page", one) for one in inputs]
            items += [self._item("query", query) for query in queries]
        tokens = sum(tokens_in(given, asked.query) for _, asked, given in items)
        requests = len(self._server.batches(items))
        sent = Traffic(self._server.host, requests, tokens, len(inputs), len(set(queries)))
        return self._prices.of(sent)

    def loader(self) -> Self:
        return self

    def blobs(self) -> list[str]:
        return []

    def check(self, store: Store, machine: Machine) -> list[Check]:
        hosts.require_online(self._ws.permissions, self._server.url)
        details = {
            "finite": "no NaN or infinity, and the stated width",
            "collapse": "different inputs differ",
        }
        # Making the model has raised an error for either fault.
        return [Check.of(name, [], detail) for name, detail in details.items()]

    def load(self, store: Store, machine: Machine) -> Runner:
        connection = self._server.connection
        batch = ROUNDS * connection.in_flight * (connection.batch or self._route("page").inputs)
        return Runner(
            self, machine.threads, batch, machine.reporter, prepares_ahead=self.reads == PIXELS
        )

    def prepare(self, page: Any) -> tuple[str | None, Input]:
        """Return a page's text or PNG, after its query if this is a reranker."""
        query, content = page if self.gives == "pair score" else (None, page)
        content = content.text.text if isinstance(content, PageInput) else content
        return query, content if isinstance(content, str) else as_png(content)

    def encode_pages(self, prepared: Sequence[tuple[str | None, Input]]) -> list[Embedding]:
        """Return each page's vectors, or its score. A page with no text is not sent."""
        return self._encode("page", prepared)

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Return each query's vectors."""
        return self._encode("query", [(None, query) for query in queries])

    def _encode(self, role: Role, inputs: Sequence[tuple[str | None, Input]]) -> list[Embedding]:
        """Send each input. A text that the server finds too long is sent again in halves."""
        self._meter.inputs[role] += len(inputs)
        limit = self._route(role).input_tokens
        parts: list[list[NDArray[np.float32]]] = [[] for _ in inputs]
        pending = [
            (place, query, window)
            for place, (query, given) in enumerate(inputs)
            if isinstance(given, bytes) or given.strip()
            for window in _within(given, limit and limit - tokens_in(query))
        ]
        self._require_whole_reading(
            role,
            max(
                (tokens_in(g, q) for _, q, g in pending if isinstance(g, str)),
                default=0,
            ),
        )
        while pending:
            items = [self._item(role, given, query) for _, query, given in pending]
            timed = self._meter.calls if self.gives == "pair score" else None
            replies = self._server.replies(items, self.cache_keys(role, None), self._checked, timed)
            self._meter.tokens[role] += sum(reply.tokens for reply in replies)
            refused: list[tuple[int, str | None, Input]] = []
            for (place, query, given), reply in zip(pending, replies, strict=True):
                if reply.shape is not None:
                    parts[place].append(self._checked(reply))
                elif role == "page" and isinstance(given, str) and len(given) > MIN_SPLIT:
                    refused += [(place, query, half) for half in _halves(given)]
                else:
                    advice = "Give the server a larger context, or smaller images a lower --dpi."
                    raise Unavailable(reply.words, advice)
            pending = refused
        if self.gives == "pair score":
            return [
                Embedding(np.max(own, axis=0) if own else np.array([[EMPTY_PAGE_SCORE]]))
                for own in parts
            ]
        return [
            Embedding(np.concatenate(own) if own else np.empty((0, self.width))) for own in parts
        ]

    def _checked(self, reply: Reply) -> NDArray[np.float32]:
        rows, width = reply.matrix.shape
        is_score = self.gives == "pair score"
        expected = 1 if is_score else self.width or width
        if width != expected and self.settings.dimensions:
            problem = f"{self.name} ignores dimensions={expected}: its vectors have {width} numbers"
            raise CheckFailed(problem, f"Leave that out, and use --index full:d={expected}.")
        if width != expected or (rows > 1 and self.gives != "vectors"):
            problem = (
                f"{self.name} gave {rows} by {width} numbers, where it had to give 1 by {expected}"
            )
            raise CheckFailed(
                problem, "If it gives a vector for each token, add --set layout=multi-vector."
            )
        return reply.matrix

    def _layout(self) -> Layout:
        """Find out whether a vLLM server gives one vector or many. Others give one by default."""
        if self._server.shape_name != "vllm":
            return "single-vector"
        key = CacheKeys("probes", self.name, "layout").key()
        layout: Layout = "multi-vector"
        if self._is_silent:
            return (
                "multi-vector"
                if self._ws.store.cache.get_one(key, str) == layout
                else "single-vector"
            )
        asked = Asked(self._server.model, "query", self.settings.dimensions)
        try:
            (reply,) = self._server.replies(
                [(self._server.shape.routes["single-vector"], asked, checking.QUERIES[1])], None
            )
            layout = "single-vector" if len(reply.shape or ()) == 1 else layout
        except Rejected as error:
            if error.status not in (400, 404, 405, 501):
                raise
        self._ws.store.cache.put({key: layout})
        return layout

    def _recognise(self, role: Role) -> None:
        """Send a role's probes, refuse a model that ignores them, and find its generation."""
        key = CacheKeys("probes", *self._identity(role)).key()
        last_seen = CacheKeys("probes", *self._identity(role), self._server.url).key()
        store = self._ws.store
        last = store.cache.get_one(last_seen, probes.Generation)
        if self._is_silent and (last or self._ws.is_dry):
            own = last
        else:
            outputs = self._probe(role)
            own, _ = probes.recognise(store, key, outputs, partial(self._probe, role), WAVERING)
            if (
                probes.distance(outputs[:1], outputs[1:])
                <= probes.NOISE_FACTOR * own.noise + 1e-6
                < inf
            ):
                what = "images" if role == "page" and self.reads == PIXELS else "text"
                problem = (
                    f"{self.name} gives different inputs the same output: it ignores their {what}"
                )
                raise CheckFailed(
                    problem, "Nothing was encoded. Check the model, and what --set reads says."
                )
            if last and last.id != own.id and role == "page":
                self._ws.reporter.warn(
                    f"the model behind {self.name} has changed, so its earlier replies are not used"
                )
            store.cache.put({last_seen: own})
        if own:
            self._generations[role] = own
            self.width = 0 if self.gives == "pair score" else own.sketches[0].shape[1]

    def _probe(self, role: Role) -> list[NDArray[np.float32]]:
        inputs: Sequence[Input] = checking.QUERIES if role == "query" else checking.TEXTS
        if role == "page" and self.reads == PIXELS:
            inputs = list(map(as_png, checking.probe_pages("pixels")))
        queries = checking.QUERIES if self.gives == "pair score" else [None]
        items = [self._item(role, one, query) for one in inputs for query in queries]
        if role == "query":  # one after the other, so that the second shows a warm query's time
            replies = self._server.replies(items[:1], None)
            replies += self._server.replies(items[1:], None, timed=self._meter.calls)
        else:
            replies = self._server.replies(items, None)
        if refused := next((reply for reply in replies if reply.shape is None), None):
            raise Unavailable(refused.words, "Give the server a larger context.")
        outputs = list(map(self._checked, replies))
        return [np.hstack(outputs[:2]), np.hstack(outputs[2:])] if queries[0] else outputs

    def _require_whole_reading(self, role: Role, tokens: int) -> None:
        """Refuse a server that would cut so long a text without saying so.

        It is sent filler of that length: alone, after some other words, and before them. It cuts if
        the words matter only at the start. None of the user's text is used.
        """
        if tokens <= max(self._read_whole[role], FILLER_STEP):
            return
        tokens = FILLER_STEP * ceil(tokens / FILLER_STEP)
        limit = self._route(role).input_tokens
        extra = " ".join([*checking.TEXTS, checking.QUERIES[1]] * (1 + tokens // 256))
        if limit:  # which is documented, and kept to
            tokens = min(tokens, limit - tokens_in(extra) - tokens_in(checking.QUERIES[1]))
        filler = _filler(tokens)
        query = checking.QUERIES[1] if self.gives == "pair score" else None
        items = [
            self._item(role, text, query)
            for text in (filler, f"{extra} {filler}", f"{filler} {extra}")
        ]
        alone, before, after = self._server.replies(
            items, self.cache_keys(role, None), self._checked
        )
        if None in (alone.shape, before.shape, after.shape):
            self._read_whole[role] = inf  # it says when a text is too long
            return
        at_start, at_end = (
            probes.distance([alone.matrix], [one.matrix]) for one in (before, after)
        )
        noise = probes.NOISE_FACTOR * self._generations[role].noise
        if at_end <= max(noise, min(at_start, 1) / 100) < at_start:
            raise CheckFailed(
                f"{self.name} cuts {tokens:,} tokens, which a page may have, and does not say so",
                "Give the server a larger context, or give --set pages.chunk= fewer words.",
            )
        self._read_whole[role] = tokens

    def _route(self, role: Role) -> Route:
        routes = self._server.shape.routes
        layout = str(self.settings.layout)
        name = f"{layout} pixels" if role == "page" and self.reads == PIXELS else layout
        if self.reads == PIXELS or re.search(self._server.shape.takes_images, self._server.model):
            name = f"{name} multimodal" if f"{name} multimodal" in routes else name
        if name not in routes:
            wanted = f"a {layout} model that reads {self.settings.reads}"
            problem = f"{self._server.shape_name}: has no route for {wanted}"
            raise BadInput(problem, "Change --set layout or reads, or serve the model with vLLM.")
        return routes[name]

    def _item(self, role: Role, given: Input, query: str | None = None) -> Item:
        settings = self.settings
        prefix = (settings.query_prefix if role == "query" else settings.page_prefix) or ""
        query = query and (settings.query_prefix or "") + query
        asked = Asked(self._server.model, role, settings.dimensions, query)
        return self._route(role), asked, prefix + given if isinstance(given, str) else given

    def _identity(self, role: Role) -> list[object]:
        """Return what a role's outputs depend on: a new query prefix leaves the pages paid for."""
        other = "page_prefix" if role == "query" else "query_prefix"
        unused = {} if self.gives == "pair score" else {other: None}
        return [self.name, role, replace(self.settings, **unused)]


def as_png(image: Image.Image) -> bytes:
    """Return an image's pixels as they are sent."""
    image.save(out := io.BytesIO(), "PNG", compress_level=3)
    return out.getvalue()


def _with_defaults(server: Server, asked: ServedSettings) -> ServedSettings:
    """Fill in what the model reads and the prefixes that it was trained with."""
    shape = server.shape
    takes_images = bool(re.search(shape.takes_images, server.model))
    recipe = recipes.Recipe() if shape.has_roles else recipes.find(server.model)
    if not shape.has_roles and not recipe.query_prefix:
        recipe = recipes.recognise(server.model.partition(":")[0], {}, {}, "")
    query, page = recipe.query_prefix, recipe.page_prefix
    if server.shape_name == "gemini" and takes_images:
        query, page = GEMINI_PREFIXES
    return replace(
        asked,
        reads=asked.reads or ("pixels" if takes_images else "text"),
        query_prefix=(query or None) if asked.query_prefix is None else asked.query_prefix,
        page_prefix=(page or None) if asked.page_prefix is None else asked.page_prefix,
    )


def _filler(tokens: int) -> str:
    return " ".join(islice(cycle(FILLER.split()), tokens))


def _within(given: Input, tokens: int | None) -> Iterator[Input]:
    """Yield the input, in parts if it has more than so many tokens."""
    if isinstance(given, str) and tokens and tokens_in(given) > tokens and len(given) > MIN_SPLIT:
        yield from (part for half in _halves(given) for part in _within(half, tokens))
    else:
        yield given


def _halves(text: str) -> list[str]:
    """Cut a text in two, between words if it has any. The halves overlap by about a sentence."""
    overlap = min(len(text) // 16, 150)
    end, start = len(text) // 2 + overlap, len(text) // 2 - overlap
    end = text.rfind(" ", end - overlap, end + 1) if " " in text[end - overlap : end + 1] else end
    start = text.find(" ", start, start + overlap) + 1 or start
    return [half for half in (text[:end], text[start:]) if half.strip()]

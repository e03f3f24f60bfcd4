"""What the ColPali families share: a prompt whose image tokens stand for parts of the page.

An export has two graphs. `vision` turns pixels into one row for each image token, and `language`
turns token ids and those rows into vectors. A published `model` does both in one graph.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.encoders import tokenizer
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.imaging import ImageSettings
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import ADVICE
from vdrfreeze.formats.vectors import Embedding, Floats, Integers

Feeds = dict[str, NDArray[Any]]


class PromptSettings(ImageSettings, frozen=True):
    prompt: str | list[int]  # text or token ids, with the image token once
    image_token: str | int


class Prompt(NamedTuple):
    ids: Integers
    positions: Floats | None  # of each token on the page, with NaN for context; None for a query
    pixels: Feeds  # the vision graph's inputs
    rope: Integers | None = None  # (3, tokens), where tokens are not simply counted

    @property
    def is_image(self) -> NDArray[np.bool_]:
        if self.positions is None:
            return np.zeros(len(self.ids), dtype=bool)
        return ~np.isnan(self.positions[:, 0])


class LateEncoder(ABC):
    def __init__(self, package: Package, settings: PromptSettings) -> None:
        self._package = package
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        token = settings.image_token
        self._image_id = token if isinstance(token, int) else self._tokenizer.token_to_id(token)
        self._template = self._ids(settings.prompt)
        if np.count_nonzero(self._template == self._image_id) != 1:
            problem = f"encoder {package.spec.name}: the prompt must hold the token {token} once"
            raise BadInput(problem, ADVICE)

    @abstractmethod
    def prepare(self, page: Image.Image) -> Prompt: ...

    def prepare_query(self, query: str) -> Prompt:
        settings = self._package.spec.queries
        ids = self._ids(settings.prefix + query + settings.suffix)[: settings.length]
        ids[: len(settings.first_ids)] = settings.first_ids
        return Prompt(ids, None, {})

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        return self.encode_pages([self.prepare_query(query) for query in queries])

    def encode_pages(self, prepared: Sequence[Prompt]) -> list[Embedding]:
        feeds = {
            "input_ids": padded([prompt.ids for prompt in prepared]),
            "attention_mask": padded([np.ones_like(prompt.ids) for prompt in prepared]),
        }
        if "model" in self._package.spec.files:
            feeds["pixel_values"] = self._whole_batch(prepared)
            outputs = self._package.graph("model").run(feeds)
        else:
            outputs = self._package.graph("language").run(feeds | self._image_feeds(prepared))
        return [
            Embedding(vectors[: len(prompt.ids)], prompt.positions)
            for prompt, vectors in zip(prepared, outputs, strict=True)
        ]

    def _whole_batch(self, prepared: Sequence[Prompt]) -> NDArray[Any]:
        """Return the pixels for a single graph, which wants blank ones for queries."""
        raise BadInput(f"encoder {self._package.spec.name} needs two graphs", ADVICE)

    def _image_feeds(self, prepared: Sequence[Prompt]) -> Feeds:
        rows = [self._package.graph("vision").run(p.pixels) for p in prepared if p.pixels]
        counted = [np.tile(np.arange(len(p.ids)), (3, 1)) for p in prepared]
        ropes = [c if p.rope is None else p.rope for p, c in zip(prepared, counted, strict=True)]
        return {
            "image_mask": padded([prompt.is_image for prompt in prepared]),
            # With no image, one zero stands in, which the graph broadcasts and never selects.
            "image_rows": np.concatenate(rows) if rows else np.zeros((1, 1), np.float32),
            "position_ids": padded([rope.T for rope in ropes]).transpose(2, 0, 1),
        }

    def _ids(self, prompt: str | list[int]) -> Integers:
        ids = self._tokenizer.encode(prompt).ids if isinstance(prompt, str) else prompt
        return np.array(ids, dtype=np.int64)

    def _prompt(self, places: Floats, pixels: Feeds, ids: Integers | None = None) -> Prompt:
        """Give each image token its place. Without `ids`, the template's one is repeated."""
        if ids is None:
            repeats = np.where(self._template == self._image_id, len(places), 1)
            ids = np.repeat(self._template, repeats)
        positions = np.full((len(ids), 2), np.nan)
        positions[ids == self._image_id] = places
        return Prompt(ids, positions, pixels)


def padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays whose first axes differ, with zeros after the shorter ones."""
    first = arrays[0]
    stack = np.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[: len(array)] = array
    return stack

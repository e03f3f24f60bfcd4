"""Runs the ColPali-style families, whose prompt has image tokens that stand for parts of a page.

An exported package has two graphs. `vision` turns pixels into one row for each image token, and
`language` turns token ids and those rows into vectors. A published `model` graph does both.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.encoder import ADVICE
from vdrfreeze.formats.vectors import Embedding, Floats, Integers
from vdrfreeze.models.packages import tokenizer
from vdrfreeze.models.packages.imaging import ImageSettings
from vdrfreeze.models.running import Package

Feeds = dict[str, NDArray[Any]]


class PromptSettings(ImageSettings, frozen=True):
    """Adds to the image settings the prompt in which a page is shown to the model."""

    prompt: str | list[int]  # text or token ids, with the image token once
    image_token: str | int


class Prompt(NamedTuple):
    """Holds one page or query, tokenized and ready for the graphs."""

    ids: Integers
    positions: Floats | None  # of each token on the page, with NaN for context; None for a query
    pixels: Feeds  # the vision graph's inputs
    rope: Integers | None = None  # position ids, (3, tokens); None counts the tokens from 0

    @property
    def is_image(self) -> NDArray[np.bool_]:
        """Tell, for each token, whether it stands for a part of the page."""
        if self.positions is None:
            return np.zeros(len(self.ids), dtype=bool)
        return ~np.isnan(self.positions[:, 0])

    @property
    def position_ids(self) -> Integers:
        """Give each token its rotary position on three axes, as (3, tokens)."""
        if self.rope is None:
            return np.tile(np.arange(len(self.ids)), (3, 1))
        return self.rope


class LateEncoder(ABC):
    """Gives a vector for each token of a prompt. A subclass says how a page becomes a prompt.

    Raises BadInput unless the package's page prompt holds the image token exactly once.
    """

    def __init__(self, package: Package, settings: PromptSettings) -> None:
        self._package = package
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        token = settings.image_token
        self._image_id = token if isinstance(token, int) else self._tokenizer.token_to_id(token)
        self._template = self._token_ids(settings.prompt)
        if np.count_nonzero(self._template == self._image_id) != 1:
            problem = f"encoder {package.spec.name}: the prompt must hold the token {token} once"
            raise BadInput(problem, ADVICE)

    @abstractmethod
    def prepare(self, page: Image.Image) -> Prompt:
        """Turn a page into pixels for the vision graph, and a prompt with its image tokens."""

    def prepare_query(self, query: str) -> Prompt:
        """Tokenize a query between the package's prefix and suffix, cut to its length limit."""
        settings = self._package.spec.queries
        ids = self._token_ids(settings.prefix + query + settings.suffix)[: settings.length]
        ids[: len(settings.first_ids)] = settings.first_ids
        return Prompt(ids, None, {})

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Encode queries in one batch, as prompts that have no image."""
        return self.encode_pages([self.prepare_query(query) for query in queries])

    def encode_pages(self, prepared: Sequence[Prompt]) -> list[Embedding]:
        """Encode prompts in one batch, padded on the right, and drop the padding's vectors."""
        feeds = {
            "input_ids": padded([prompt.ids for prompt in prepared]),
            "attention_mask": padded([np.ones_like(prompt.ids) for prompt in prepared]),
        }
        if "model" in self._package.spec.files:
            feeds["pixel_values"] = self._single_graph_pixels(prepared)
            outputs = self._package.graph("model").run(feeds)
        else:
            outputs = self._package.graph("language").run(feeds | self._image_feeds(prepared))
        return [
            Embedding(vectors[: len(prompt.ids)], prompt.positions)
            for prompt, vectors in zip(prepared, outputs, strict=True)
        ]

    def _single_graph_pixels(self, prepared: Sequence[Prompt]) -> NDArray[Any]:
        """Return a batch's pixels for a `model` graph, which needs blank ones for queries.

        Only the families that support such a graph override this.
        """
        spec = self._package.spec
        raise BadInput(
            f"encoder {spec.name} has files.model, but {spec.family} needs two graphs",
            f"Give files.vision and files.language instead. {ADVICE}",
        )

    def _image_feeds(self, prepared: Sequence[Prompt]) -> Feeds:
        """Run the vision graph on each page, and return the language graph's remaining inputs."""
        rows = [
            self._package.graph("vision").run(prompt.pixels) for prompt in prepared if prompt.pixels
        ]
        return {
            "image_mask": padded([prompt.is_image for prompt in prepared]),
            # With no image, one zero stands in, which the graph broadcasts and never selects.
            "image_rows": np.concatenate(rows) if rows else np.zeros((1, 1), np.float32),
            "position_ids": padded([prompt.position_ids.T for prompt in prepared]).transpose(
                2, 0, 1
            ),
        }

    def _token_ids(self, prompt: str | list[int]) -> Integers:
        ids = self._tokenizer.encode(prompt).ids if isinstance(prompt, str) else prompt
        return np.array(ids, dtype=np.int64)

    def _page_prompt(
        self, image_positions: Floats, pixels: Feeds, ids: Integers | None = None
    ) -> Prompt:
        """Build a page's prompt, in which the image tokens have `image_positions`, in order.

        Without `ids`, the template is used, with its image token repeated once for each position.
        """
        if ids is None:
            repeats = np.where(self._template == self._image_id, len(image_positions), 1)
            ids = np.repeat(self._template, repeats)
        positions = np.full((len(ids), 2), np.nan)
        positions[ids == self._image_id] = image_positions
        return Prompt(ids, positions, pixels)


def padded(arrays: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Stack arrays whose first axes differ, with zeros after the shorter ones."""
    first = arrays[0]
    stack = np.zeros((len(arrays), max(map(len, arrays)), *first.shape[1:]), first.dtype)
    for row, array in zip(stack, arrays, strict=True):
        row[: len(array)] = array
    return stack

"""Implements the `siglip` family, a dense retriever with an image tower and a text tower."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vdrfreeze.formats.vectors import Embedding, Integers
from vdrfreeze.models.packages import tokenizer
from vdrfreeze.models.packages.imaging import Channels, ImageSettings, Side
from vdrfreeze.models.running import Package


class SiglipSettings(ImageSettings, frozen=True):
    """Defines the [pages] table of a `siglip` package."""

    side: Side


class SiglipEncoder:
    """Encodes each page and each query as a single vector."""

    def __init__(self, package: Package, settings: SiglipSettings) -> None:
        self._settings = settings
        self._package = package
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        length = package.spec.queries.length
        if length:  # SigLIP was trained on padded text, and attends to the padding
            self._tokenizer.enable_truncation(length)
            self._tokenizer.enable_padding(length=length, pad_id=package.spec.queries.pad_id)

    def prepare(self, page: Image.Image) -> Channels:
        """Stretch a page to the model's square, and normalise its pixels."""
        settings = self._settings
        return settings.normalise(settings.resize(page, settings.side, settings.side))

    def prepare_query(self, query: str) -> Integers:
        """Tokenize a query, cut or padded to the package's length if it sets one."""
        prompt = self._package.spec.queries
        return np.array(self._tokenizer.encode(prompt.prefix + query + prompt.suffix).ids, np.int64)

    def encode_pages(self, prepared: Sequence[Channels]) -> list[Embedding]:
        """Run the image tower on the pages, in one batch."""
        vectors = self._package.graph("vision").run({"pixel_values": np.stack(prepared)})
        return [Embedding(vector[None]) for vector in vectors]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Run the text tower on one query at a time, since their lengths may differ."""
        graph = self._package.graph("text")
        return [
            Embedding(graph.run({"input_ids": self.prepare_query(query)[None]}))
            for query in queries
        ]

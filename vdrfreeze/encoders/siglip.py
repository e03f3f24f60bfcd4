"""The `siglip` family: two towers, each of which gives a single vector."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vdrfreeze.encoders import tokenizer
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.imaging import Channels, ImageSettings, Side
from vdrfreeze.formats.vectors import Embedding, Integers


class SiglipSettings(ImageSettings, frozen=True):
    side: Side


class SiglipEncoder:
    def __init__(self, package: Package, settings: SiglipSettings) -> None:
        self._settings = settings
        self._package = package
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        if length := package.spec.queries.length:  # it was trained with its padding in view
            self._tokenizer.enable_truncation(length)
            self._tokenizer.enable_padding(length=length, pad_id=package.spec.queries.pad_id)

    def prepare(self, page: Image.Image) -> Channels:
        s = self._settings
        return s.normalise(s.resize(page, s.side, s.side))

    def prepare_query(self, query: str) -> Integers:
        prompt = self._package.spec.queries
        return np.array(self._tokenizer.encode(prompt.prefix + query + prompt.suffix).ids, np.int64)

    def encode_pages(self, prepared: Sequence[Channels]) -> list[Embedding]:
        vectors = self._package.graph("vision").run({"pixel_values": np.stack(prepared)})
        return [Embedding(vector[None]) for vector in vectors]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        text = self._package.graph("text")
        return [Embedding(text.run({"input_ids": self.prepare_query(q)[None]})) for q in queries]

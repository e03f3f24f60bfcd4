"""The `siglip` family: two towers, each of which gives a single vector."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from vdrfreeze.encoders import tokenizer
from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.imaging import ImageSettings, Side
from vdrfreeze.encoders.runtime import Graph
from vdrfreeze.formats.vectors import Embedding


class SiglipSettings(ImageSettings, frozen=True):
    side: Side


class SiglipEncoder:
    def __init__(self, package: Package, settings: SiglipSettings) -> None:
        self._settings = settings
        self._prompt = package.spec.queries
        self._tokenizer = tokenizer.load(package.file("tokenizer"))
        self._vision, self._text = Graph(package.file("vision")), Graph(package.file("text"))

    def encode_pages(self, pages: Sequence[Image.Image]) -> list[Embedding]:
        s = self._settings
        pixels = np.stack([s.normalise(s.resize(page, s.side, s.side)) for page in pages])
        return [Embedding(vector[None]) for vector in self._vision.run({"pixel_values": pixels})]

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        prompt = self._prompt
        ids = [self._tokenizer.encode(prompt.prefix + q + prompt.suffix).ids for q in queries]
        return [
            Embedding(self._text.run({"input_ids": np.array([row], dtype=np.int64)})) for row in ids
        ]

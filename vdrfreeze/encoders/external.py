"""Adapts a caller's own Python model to the Encoder interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.encoders.base import PageInput
from vdrfreeze.errors import BadInput
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.base import PIXELS, Part
from vdrfreeze.runtime.graph import OutOfMemory

ADVICE = (
    "An encoder has encode_pages(images) and encode_queries(texts), which each return one array of "
    "tokens x width, or one vector, for each input."
)
# What an object may name in `page_inputs`, each with our word for that part of a page.
PAGE_INPUTS: dict[str, Part] = {"images": "pixels", "texts": "text", "ids": "id"}


class ExternalEncoder:
    """Wraps any object that has the methods `encode_pages` and `encode_queries`.

    Raises BadInput if a method is missing, or does not return one array for each input. Running out
    of memory becomes OutOfMemory, and the model's other exceptions pass through unchanged.
    """

    def __init__(self, model: Any) -> None:
        self.name = str(getattr(model, "name", type(model).__name__))
        self._model = model
        for method in ("encode_pages", "encode_queries"):
            if not callable(getattr(model, method, None)):
                raise BadInput(f"encoder {self.name} has no method {method}", ADVICE)
        given = getattr(model, "page_inputs", ["images"])
        self.page_inputs = list(given) if isinstance(given, list | tuple) else [given]
        parts = [part for name, part in PAGE_INPUTS.items() if name in self.page_inputs]
        if len(parts) < len(self.page_inputs) or parts in ([], ["id"]):
            problem = f'{self.name}.page_inputs must name "images" or "texts", and may add "ids"'
            raise BadInput(problem, ADVICE)
        self.reads = frozenset(parts)

    def prepare(self, page: Any) -> Any:
        """Return the page unchanged: the model does its own preprocessing."""
        return page

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        """Call the model's `encode_pages`, and convert its outputs to embeddings."""
        if self.reads == PIXELS:
            return self._call("encode_pages", prepared)
        lists = ([_part(page, name) for page in prepared] for name in self.page_inputs)
        return self._call("encode_pages", *lists)

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        """Call the model's `encode_queries`, and convert its outputs to embeddings."""
        return self._call("encode_queries", queries)

    def _call(self, method: str, inputs: Sequence[Any], *more: list[Any]) -> list[Embedding]:
        try:
            outputs = getattr(self._model, method)(list(inputs), *more)
        except Exception as error:
            # PyTorch's error is recognised by name, since torch is not imported here.
            if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
                advice = "Free memory on its device, or give the model smaller images."
                raise OutOfMemory(f"encoder {self.name} ran out of memory", advice) from error
            raise
        try:
            embeddings = [_embedding(output) for output in outputs]
        except (TypeError, ValueError, KeyError) as error:
            raise BadInput(f"{self.name}.{method} gave no arrays ({error})", ADVICE) from error
        if len(embeddings) != len(inputs):
            problem = (
                f"{self.name}.{method} gave {len(embeddings)} outputs for {len(inputs)} inputs"
            )
            raise BadInput(problem, ADVICE)
        return embeddings


def _part(page: PageInput, name: str) -> object:
    return {"images": page.image, "texts": page.text.text, "ids": page.id}[name]


def _embedding(output: Any) -> Embedding:
    """Convert one output: an array, or a dict of "vectors" and optional "positions".

    In a list of positions, None stands for a context token.
    """
    if not isinstance(output, dict):
        return Embedding(_matrix(output))
    positions = output.get("positions")
    if isinstance(positions, list):
        positions = [(np.nan, np.nan) if point is None else point for point in positions]
    return Embedding(_matrix(output["vectors"]), None if positions is None else _matrix(positions))


def _matrix(value: Any) -> NDArray[np.float64]:
    """Convert an array, a tensor or nested lists to float64. A single vector becomes one row."""
    if hasattr(value, "detach"):  # a PyTorch tensor, perhaps on a GPU or in bfloat16
        value = value.detach().cpu().double().numpy()
    return np.atleast_2d(np.asarray(value, dtype=np.float64))

"""A caller's own Python object, behind our interface."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.runtime.graph import OutOfMemory

ADVICE = "docs/python.md describes an encoder object."


class ExternalEncoder:
    def __init__(self, model: Any) -> None:
        self.name = str(getattr(model, "name", type(model).__name__))
        self._model = model
        for method in ("encode_pages", "encode_queries"):
            if not callable(getattr(model, method, None)):
                raise BadInput(f"encoder {self.name} has no method {method}", ADVICE)

    def prepare(self, page: Any) -> Any:
        return page

    def encode_pages(self, prepared: Sequence[Any]) -> list[Embedding]:
        return self._call("encode_pages", prepared)

    def encode_queries(self, queries: Sequence[str]) -> list[Embedding]:
        return self._call("encode_queries", queries)

    def _call(self, method: str, inputs: Sequence[Any]) -> list[Embedding]:
        try:
            outputs = getattr(self._model, method)(list(inputs))
        except Exception as error:
            if isinstance(error, MemoryError) or type(error).__name__ == "OutOfMemoryError":
                raise OutOfMemory(f"encoder {self.name} ran out of memory", "Free some.") from error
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


def _embedding(output: Any) -> Embedding:
    if not isinstance(output, dict):
        return Embedding(_matrix(output))
    positions = output.get("positions")
    if isinstance(positions, list):
        positions = [(np.nan, np.nan) if place is None else place for place in positions]
    return Embedding(_matrix(output["vectors"]), None if positions is None else _matrix(positions))


def _matrix(value: Any) -> NDArray[np.float64]:
    if hasattr(value, "detach"):  # a PyTorch tensor, perhaps on a GPU or in bfloat16
        value = value.detach().cpu().double().numpy()
    return np.atleast_2d(np.asarray(value, dtype=np.float64))

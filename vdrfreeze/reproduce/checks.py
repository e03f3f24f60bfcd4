"""The table of the deeper levels that each kind of result has."""

from collections.abc import Callable

from vdrfreeze.reproduce import answers, encoder, inputs, scores
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.verifier import kinds

DEEP_CHECKS: dict[kinds.ResultKind, dict[str, Callable[[ReproduceContext], str]]] = {
    kinds.RETRIEVAL: {"inputs": inputs.check, "scores": scores.check, "encoder": encoder.check},
    kinds.ANSWERS: {"inputs": answers.check},
    kinds.LEAKAGE: {},
}

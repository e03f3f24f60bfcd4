"""Finds what a model's work costs, and never pays a vendor only to find out."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from vdrfreeze.models.base import Model, Unit
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.workspace import Workspace

Item = TypeVar("Item")


class Consumption(NamedTuple):
    """What one query or page takes of a served model."""

    tokens: float | None = None
    cost: float | None = None


def query_seconds(
    ws: Workspace,
    model: Model,
    subject: object,
    work: Callable[[Item], object],
    items: Sequence[Item],
    pairs: float = 1,
) -> list[float] | None:
    """Time a model on single queries. A reranker reads so many `pairs` for each.

    A served model or a Python object may be paid for, so its times are those of the calls that were
    needed anyway.
    """
    if model.meter:
        calls, model.meter.calls = model.meter.calls, []
        subject = [model.cache_keys("query", None).key().hex(), model.runs_on(ws)]
        return timing.seen(ws, subject, calls, pairs)
    if ws.cluster or not items:
        return None
    return timing.kept(ws, subject, partial(timing.of_each, work, items))


def of(ws: Workspace, model: Model, unit: Unit, subject: object, inputs: float) -> Consumption:
    """Return the tokens and the money for a query or a page, which is so many inputs."""
    meter = model.meter
    if meter is None or meter.prices is None:
        return Consumption()
    counted = "page" if model.gives == "pair score" else unit
    each = timing.rate(ws, ["tokens", subject], meter.tokens[counted], meter.inputs[counted])
    tokens = each * inputs if each else None
    price, by_unit = meter.prices.price, getattr(meter.prices, f"{unit}_price")
    if (price is None and by_unit is None) or (price and tokens is None and by_unit is None):
        return Consumption(tokens)
    return Consumption(tokens, (price or 0) * (tokens or 0) / 1e6 + (by_unit or 0))

"""Gives the gap between our score and a published one, with all that is known to differ."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from vdrfreeze.catalog import mteb
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.models import finding, recipes
from vdrfreeze.report.published import counterparts, query_count
from vdrfreeze.report.published.counterparts import Counterpart
from vdrfreeze.report.published.mteb_files import UNNAMED, PublishedModel, PublishedTask

BY_RECIPE = "as MTEB now runs this model"
SPECIAL_TOKENS = re.compile(r"^(<\w+>)+")  # with which a package's prefix may start


class KnownDifference(Record, frozen=True):
    """One thing in which the two runs are known to differ."""

    what: str
    ours: str
    published: str

    def __str__(self) -> str:
        return f"{self.what}: ours {self.ours}; published {self.published}"


class Gap(Record, frozen=True):
    """Our score on one task, beside a published one."""

    name: str  # of our result
    index: str
    task: str
    model: str
    path: str  # of the published file
    mteb_task: str
    subset: str
    metric: str
    ours: float
    published: float
    gap: float  # ours minus the published
    same_test: bool  # the data, the queries and the protocol are the same
    differs: list[KnownDifference]
    agrees: list[str]
    unknown: list[str]  # what one side does not state


class OurScore(NamedTuple):
    """One score of one of our results."""

    name: str
    manifest: Manifest
    task: TaskResult
    score: Score


class _Fact(NamedTuple):
    """One setting on both sides. None means that a side does not state it."""

    what: str
    ours: object
    published: object
    basis: str = ""  # for the published side, if that is not its own file


def between(ours: OurScore, counterpart: Counterpart, published: PublishedTask, metric: str) -> Gap:
    """Compare two scores. The published file must have the metric for the counterpart."""
    facts = [*_of_the_test(ours, counterpart, published), *_of_the_model(ours, published)]
    differs, agrees, unknown = [], [], []
    for what, own, theirs, basis in facts:
        if own is None or theirs is None:
            unknown.append(what)
        elif own == theirs:
            agrees.append(what)
        else:
            stated = f"{theirs}, {basis}" if basis else str(theirs)
            differs.append(KnownDifference(what, str(own), stated))
    value = published.scores[counterpart.part][metric]
    return Gap(
        name=ours.name,
        index=ours.score.index,
        task=ours.task.name,
        model=published.model.name,
        path=str(published.path),
        mteb_task=published.name,
        subset=counterpart.part.subset,
        metric=metric,
        ours=ours.score.metrics[metric],
        published=value,
        gap=ours.score.metrics[metric] - value,
        same_test=counterparts.is_same_test(ours.score, counterpart, published),
        differs=differs,
        agrees=agrees,
        unknown=unknown,
    )


def _of_the_test(
    ours: OurScore, counterpart: Counterpart, published: PublishedTask
) -> Iterator[_Fact]:
    source = ours.task.spec.source
    revision = source.revision if source.hub else None
    is_same_data = published.revision in counterpart.revisions
    yield _Fact(
        "data revision", published.revision if is_same_data else revision, published.revision
    )
    metrics = published.scores[counterpart.part]
    count = ours.score.counts.queries
    if not query_count.fits(metrics, count):
        inferred = query_count.least(metrics) or "another number"
        yield _Fact("query count", count, inferred, "by its rounded scores")
    else:
        yield _Fact("query count", count, count if query_count.least(metrics) else None)
    yield _Fact("protocol", ours.score.protocol, counterparts.PROTOCOL)
    if ours.score.text:
        yield _Fact("page text", " and ".join(ours.score.text.pages), "provided")
    elif ours.score.images and _gives_text_too(published.name):
        yield _Fact("a page is", "its image", "its image and its text", "if the model takes both")


def _gives_text_too(task: str) -> bool:
    rows = (row for rows in mteb.counterparts().values() for row in rows)
    return any(row.name == task and row.category == "t2it" for row in rows)


def _of_the_model(ours: OurScore, published: PublishedTask) -> Iterator[_Fact]:
    system, model = ours.manifest.system, published.model
    if not counterparts.is_same_model(ours.manifest, model):
        is_known = not system.is_imported
        yield _Fact(
            "model",
            system.name if is_known else None,
            None if model.name == UNNAMED else model.name,
        )
    if ours.score.text and not ours.score.has_vectors and not system.files:
        return  # it has no model
    if ours.score.has_vectors:
        yield _Fact("index", ours.score.index, "full")
    source = counterparts.hub_model(system)
    yield _Fact("model revision", source.revision if source else None, model.revision)
    kind = finding.class_of(system)
    own = kind.how_it_ran(system) if kind else {}
    stated = _stated_settings(model, bool(ours.score.text))
    recipe = recipes.find(model.name).in_mteb()
    usual = {
        "query prefix": recipe.query_prefix,
        "attention": recipe.attention,
        "token budget": recipe.visual_tokens,
    }
    for what, value in stated.items():
        basis = BY_RECIPE if value is None else ""
        theirs = usual.get(what) if value is None else value
        yield _Fact(what, _spelt(what, own.get(what)), _spelt(what, theirs), basis)


def _stated_settings(model: PublishedModel, reads_text: bool) -> dict[str, Any]:
    """Return the same settings as a model_meta.json states them."""
    arguments = [model.experiment_kwargs, model.loader_kwargs]
    is_causal = _find(arguments, "is_causal")
    budget = _find(arguments, "max_num_visual_tokens")
    return {
        "query prefix": _find(arguments, "query_prefix"),
        "attention": None if is_causal is None else "causal" if is_causal else "bidirectional",
        "token budget": model.max_tokens if reads_text else budget,
        "precision": _find(arguments, "torch_dtype") or _find(arguments, "dtype"),
        "width": model.embed_dim if isinstance(model.embed_dim, int) else None,
    }


def _spelt(what: str, value: object) -> str | None:
    """Write a setting so that the two sides' spellings of one value are equal."""
    if value is None:
        return None
    if what == "query prefix":
        return repr(SPECIAL_TOKENS.sub("", str(value)))
    return f"{value:g}" if isinstance(value, float) else str(value).removeprefix("torch.")


def _find(settings: object, key: str) -> Any:
    """Return the first value under a key, however deep in tables and lists, or else None."""
    pending = [settings]
    while pending:
        holder = pending.pop(0)
        if isinstance(holder, dict) and holder.get(key) is not None:
            return holder[key]
        if isinstance(holder, dict | list):
            pending += holder.values() if isinstance(holder, dict) else holder
    return None

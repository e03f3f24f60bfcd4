"""The `encoder` depth: a random sample of pages and queries encodes to the same vectors."""

import random
import secrets
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from vdrfreeze.encoders import checking, families
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats import vectors
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.pipeline.data import reload
from vdrfreeze.pipeline.embed import find_package
from vdrfreeze.pipeline.embed.encode import EncoderSource, Model
from vdrfreeze.pipeline.embed.python_object import ObjectModel
from vdrfreeze.pipeline.render.page_job import RenderRequest
from vdrfreeze.reproduce.context import ReproduceContext
from vdrfreeze.store.vector_store import VectorRef

RISK = 0.05
MAX_SHIFT = 0.02  # of a token's position, as a share of the page
Input = TypeVar("Input")
Claims = dict[tuple[Input, VectorRef], str]  # an input and its signed vectors -> their name


def check(context: ReproduceContext) -> str:
    model, tolerance = _model(context)
    pages: Claims[RenderRequest] = {}
    queries: Claims[str] = {}
    for trial, pictures in zip(context.checks, context.rendered_pages, strict=True):
        stored, view = context.vectors(trial), trial.task
        for page, picture, item in zip(view.pages, pictures, stored.pages, strict=False):
            pages[picture, item] = f"{trial.signed.name}: page {page.id}"
        for query, item in zip(view.queries, stored.queries, strict=False):
            queries[query.text, item] = f"{trial.signed.name}: query {query.id}"

    seed = secrets.randbelow(2**32) if context.options.seed is None else context.options.seed
    choose, size = random.Random(seed).sample, context.options.sample
    some_pages, some_queries = (
        choose([*pages], min(size, len(pages))),
        choose([*queries], min(size, len(queries))),
    )
    source = EncoderSource(context.scratch, context.executor, model)
    fresh_pages = source.encode_pages(
        {p: pages[p, r] for p, r in some_pages}, context.renderer.rendered
    )
    fresh_queries = source.encode_queries({t: queries[t, r] for t, r in some_queries})
    fresh = [*(fresh_pages[p] for p, _ in some_pages), *(fresh_queries[t] for t, _ in some_queries)]
    outputs = [context.scratch.vectors.load(ref) for ref in fresh]

    names = [*map(pages.get, some_pages), *map(queries.get, some_queries)]
    signed = [context.store.vectors.load(item) for _, item in (*some_pages, *some_queries)]
    found = _compared([str(name) for name in names], outputs, signed, model.width, tolerance, seed)
    reach = (
        _reach("pages", len(some_pages), len(pages)),
        _reach("queries", len(some_queries), len(queries)),
    )
    return f"{found}; {'; '.join(reach)}; seed {seed}"


def unseen(sample: int, total: int) -> int:
    """The most items that could be false while a sample misses them all more often than RISK."""
    false, miss = 0, 1.0
    while (miss := miss * (total - sample - false) / (total - false)) > RISK:
        false += 1
    return false


def _reach(noun: str, sample: int, total: int) -> str:
    if sample == total:
        return f"all {total:,} {noun}"
    missed = f"could miss up to {unseen(sample, total):,} false ones at {1 - RISK:.0%} confidence"
    return f"{sample} of {total:,} {noun}, which {missed}"


def _compared(
    names: Sequence[str],
    outputs: Sequence[Embedding],
    signed: Sequence[Embedding],
    width: int,
    tolerance: checking.Tolerance,
    seed: int,
) -> str:
    faults = [
        f"{n} {fault}"
        for n, o in zip(names, outputs, strict=True)
        if (fault := vectors.fault(o, width))
    ]
    if faults:
        raise CheckFailed("the encoder is broken", evidence=faults)
    frozen = outputs
    found = checking.compare("encoder", frozen, signed, tolerance, names)
    moved = [
        f"{name} has other positions"
        for name, ours, theirs in zip(names, frozen, signed, strict=True)
        if not _same_places(ours, theirs, tolerance)
    ]
    if found.problems or moved:
        raise CheckFailed(
            f"the vectors are not this encoder's (seed {seed})", evidence=found.problems + moved
        )
    same = sum(vectors.digest(a) == vectors.digest(b) for a, b in zip(frozen, signed, strict=True))
    return f"{same} of {len(names)} to the bit, {found.detail} (needs {tolerance.cosine})"


def _same_places(ours: Embedding, theirs: Embedding, tolerance: checking.Tolerance) -> bool:
    if ours.positions is None or theirs.positions is None:
        return ours.positions is theirs.positions
    if len(ours.positions) != len(theirs.positions):
        return not tolerance.aligned
    close = np.isclose(ours.positions, theirs.positions, atol=MAX_SHIFT, equal_nan=True)
    return bool(close.all() if tolerance.aligned else close.mean() > 0.5)


def _model(context: ReproduceContext) -> tuple[Model, checking.Tolerance]:
    record = context.manifest.system
    if record.traits.is_imported:
        raise Unavailable("the result was imported, so it names no encoder")
    if record.traits.is_package:
        reload.obtain(context.scratch, find_package.sourced_files(record), context.options.copies)
        model = find_package.recorded(context.scratch, record)
        return model, families.tolerance(model.spec)
    if context.options.encoder is None:
        raise Unavailable("the encoder is a Python object", "Pass it to vdrfreeze.verify.")
    return ObjectModel(context.options.encoder), checking.EXTERNAL

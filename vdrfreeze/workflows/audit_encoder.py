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
from vdrfreeze.retrieval import fixed
from vdrfreeze.store.vector_store import VectorRef
from vdrfreeze.workflows import encoding, packages, replay
from vdrfreeze.workflows.audit import Audit
from vdrfreeze.workflows.externals import ExternalModel
from vdrfreeze.workflows.pictures import Picture, in_reading_order

RISK = 0.05
MAX_SHIFT = 0.02  # of a token's position, as a share of the page
Input = TypeVar("Input")
Claims = dict[tuple[Input, VectorRef], str]  # an input and its signed vectors -> their name


def check(audit: Audit) -> str:
    model, tolerance = _model(audit)
    pages: Claims[Picture] = {}
    queries: Claims[str] = {}
    for trial, pictures in zip(audit.trials, audit.pictures, strict=True):
        stored, view = audit.vectors(trial), trial.view
        for page, picture, item in zip(view.pages, pictures, stored.pages, strict=False):
            pages[picture, item] = f"{trial.claimed.name}: page {page.id}"
        for query, item in zip(view.queries, stored.queries, strict=False):
            queries[query.text, item] = f"{trial.claimed.name}: query {query.id}"

    seed = secrets.randbelow(2**32) if audit.means.seed is None else audit.means.seed
    choose, size = random.Random(seed).sample, audit.means.sample
    some_pages, some_queries = (
        choose([*pages], min(size, len(pages))),
        choose([*queries], min(size, len(queries))),
    )
    pictures, runner = (
        in_reading_order({picture for picture, _ in some_pages}),
        model.starter().start(audit.scratch),
    )
    with audit.scratch.stage("Encoding", len(pictures) + len(some_queries), "input") as advance:
        of_pages = {}
        loaders = encoding.loaders(audit.drawer, pictures, model.reads)
        for picture, output in zip(pictures, runner.pages(loaders), strict=True):
            of_pages[picture] = output
            advance(1)
        outputs = [of_pages[picture] for picture, _ in some_pages]
        outputs += runner.queries(text for text, _ in some_queries)
        advance(len(some_queries))

    names = [*map(pages.get, some_pages), *map(queries.get, some_queries)]
    signed = [audit.workspace.shelf.load(item) for _, item in (*some_pages, *some_queries)]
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
    frozen = [fixed.quantize(output) for output in outputs]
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


def _model(audit: Audit) -> tuple[encoding.Model, checking.Tolerance]:
    record = audit.claims.system
    if record.kind == "external" and audit.means.encoder is not None:
        return ExternalModel(audit.scratch, audit.means.encoder), checking.EXTERNAL
    if record.kind == "external":
        raise Unavailable("the encoder is a Python object", "Pass it to vdrfreeze.verify.")
    if record.kind != "package":
        raise Unavailable("the result was imported, so it names no encoder")
    replay.obtain(audit.scratch, packages.located(record), audit.means.copies)
    model = packages.recorded(audit.scratch, record)
    return model, families.tolerance(model.spec)

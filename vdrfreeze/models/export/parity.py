"""Holds the inputs on which an export is compared with PyTorch, and makes the comparison.

They differ in shape from the examples that are traced, so they catch a trace that has fixed a size.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from msgspec.structs import replace
from PIL import Image

from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models import checking
from vdrfreeze.models.export import overflow
from vdrfreeze.models.packages import cross_encoder, families
from vdrfreeze.models.running import Package, PageInput

NAME = "parity with PyTorch"
FLOAT32 = checking.ProbeTolerance(0.9999, aligned=True)
IMAGE_NAMES = ("a tall page", "a wide page")
IMAGE_SIZES = ((300, 1400), (900, 210))
TEXT_NAMES = ("a short page", "a long page")
# The second is longer than most models take, so that they cut it.
TEXTS = ("Zoë's fee (net) rose 4.5%!", "The pump's valve needs 40 Nm, and no more. " * 50 + "End")
PAIRS = [(query, text) for query, text in zip(checking.QUERIES, TEXTS, strict=True)]


class Expected(NamedTuple):
    """Holds what a reference gave for the pages and then the queries, or for the pairs."""

    reference: str  # its name, for the user
    outputs: list[Any]
    peaks: overflow.Peaks


def images() -> list[Image.Image]:
    """Return the pages for a visual model."""
    sized = zip(checking.probe_pages("pixels"), IMAGE_SIZES, strict=True)
    return [page.resize(size, Image.Resampling.BOX) for page, size in sized]


def expect(reference: str, model: Any, run: Callable[[], Sequence[Any]]) -> Expected:
    """Call `run`, which runs `model` on the inputs, and record how large its numbers get."""
    peaks: overflow.Peaks = {}
    with torch.no_grad(), overflow.watching(model, peaks):
        outputs = [np.asarray(output) for output in run()]
    return Expected(reference, outputs, peaks)


def check(package: Package, expected: Expected) -> Check:
    """Run the package on the inputs, in padded batches, and compare it with the reference."""
    spec = package.spec
    if spec.family == "cross-encoder":
        scores = cross_encoder.CrossEncoder(package).score(PAIRS)
        tolerance = cross_encoder.TOLERANCES[spec.precision]
        outcome = cross_encoder.compare(NAME, scores, np.array(expected.outputs), tolerance)
    else:
        outcome = _compare_vectors(package, expected.outputs)
    problems = [f"{problem} (against {expected.reference})" for problem in outcome.problems]
    return replace(
        outcome, problems=problems, detail=f"{outcome.detail}, against {expected.reference}"
    )


def _compare_vectors(package: Package, outputs: Sequence[Any]) -> Check:
    encoder = families.start(package)
    pages: Sequence[Any]
    if families.FAMILIES[package.spec.family].reads == "text":
        names = TEXT_NAMES
        pages = [PageInput("", PageText(source="provided", text=text)) for text in TEXTS]
    else:
        names = IMAGE_NAMES
        pages = images()
    found = encoder.encode_pages([encoder.prepare(page) for page in pages])
    found += encoder.encode_queries(checking.QUERIES)
    expected = [Embedding(np.atleast_2d(output)) for output in outputs]
    tolerance = (checking.BY_PRECISION | {"float32": FLOAT32})[package.spec.precision]
    return checking.compare(NAME, found, expected, tolerance, (*names, *checking.NAMES[2:]))

"""Whether an encoder works: it is run on two fixed pages and two fixed queries."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vdrfreeze.encoders.base import Encoder
from vdrfreeze.formats import vectors
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.task import Word
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.runtime.graph import OutOfMemory

# Stored probe vectors are of these very inputs, so they can never change.
PROBES = Path(__file__).with_name("probes")
TEXTS = ("Harbour fees rose in 2024", "Pump valve torque")
QUERIES = ("fees", "Which valve of the pump needs the most torque, and when was it last changed?")
NAMES = ("probe page 1", "probe page 2", "probe query 1", "probe query 2")
ALIKE = 1 - 1e-6  # a cosine that different inputs do not reach


class Tolerance(NamedTuple):
    """How close two encodings of one input must be."""

    cosine: float
    aligned: bool  # token by token; or else on average, each token with its closest

    def closeness(self, one: Embedding, other: Embedding) -> float:
        a, b = _units(one), _units(other)
        if not len(a) or not len(b) or a.shape[1] != b.shape[1]:
            return float(a.shape == b.shape)
        if self.aligned:
            return float((a * b).sum(axis=1).min()) if len(a) == len(b) else 0.0
        cosines = a @ b.T
        return float(min(cosines.max(axis=0).mean(), cosines.max(axis=1).mean()))

    def __str__(self) -> str:
        return f"{'least' if self.aligned else 'mean best'} token cosine"


FLOAT32 = Tolerance(0.999, aligned=True)
FLOAT16 = Tolerance(0.99, aligned=True)
OCR = Tolerance(0.95, aligned=False)  # another device may read a letter otherwise
EXTERNAL = Tolerance(0.98, aligned=False)  # it may run in bfloat16


class Probed(NamedTuple):
    alone: list[Embedding]  # in the order of NAMES
    together: list[Embedding] | None  # None: the device has no room for a batch


def probe_pages(reads: str) -> list[Any]:
    if reads == "words":
        return [[Word(word, n / 8, 0.5) for n, word in enumerate(text.split())] for text in TEXTS]
    return [Image.open(PROBES / f"page-{number}.png").convert("RGB") for number in (1, 2)]


def probe(encoder: Encoder, reads: str) -> Probed:
    pages = [encoder.prepare(page) for page in probe_pages(reads)]
    alone = [encoder.encode_pages([page])[0] for page in pages]
    alone += [encoder.encode_queries([query])[0] for query in QUERIES]
    try:
        return Probed(alone, [*encoder.encode_pages(pages), *encoder.encode_queries(QUERIES)])
    except OutOfMemory:
        return Probed(alone, None)


def judge(
    probed: Probed, width: int, stored: Sequence[Embedding] | None, tolerance: Tolerance
) -> list[Check]:
    outputs = zip(NAMES * 2, [*probed.alone, *(probed.together or [])], strict=False)
    faults = {
        f"{name} {fault}": 0 for name, item in outputs if (fault := vectors.fault(item, width))
    }
    if faults:
        rest = ("collapse", "batch invariance", "probe vectors")
        return [Check.of("finite", list(faults)), *(Check(name, "not checked") for name in rest)]
    return [
        Check.of("finite", [], "no NaN or infinity, and the stated width"),
        Check.of("collapse", list(_collapses(probed.alone)), "different inputs differ"),
        compare("batch invariance", probed.alone, probed.together, tolerance),
        compare("probe vectors", probed.alone, stored, tolerance),
    ]


def compare(
    name: str,
    found: Sequence[Embedding],
    expected: Sequence[Embedding] | None,
    tolerance: Tolerance,
    inputs: Sequence[str] = NAMES,
) -> Check:
    if expected is None:
        return Check(name, "not checked", detail="there is nothing to compare with")
    if len(expected) != len(found):
        return Check.of(name, [f"there are {len(expected)} outputs for {len(found)} inputs"])
    cosines = [tolerance.closeness(*pair) for pair in zip(found, expected, strict=True)]
    problems = [
        f"{of} differs: {tolerance} {cosine:.6f}, and {tolerance.cosine} is needed"
        for of, cosine in zip(inputs, cosines, strict=True)
        if not cosine >= tolerance.cosine
    ]
    return Check.of(name, problems, f"{tolerance} {min(cosines):.7f}")


def _collapses(outputs: Sequence[Embedding]) -> Iterator[str]:
    units = [_units(output) for output in outputs]
    for name, rows in zip(NAMES, units, strict=True):
        if len(rows) == 0:
            yield f"{name} has no vectors"
        elif len(rows) > 1 and (rows @ rows[0]).min() > ALIKE:
            yield f"all tokens of {name} have the same vector"
    for (one, other), ignored in ((units[:2], "pixels"), (units[2:], "query's text")):
        if (
            len(one)
            and len(other)
            and (one @ other.T).max(axis=1).min() > ALIKE
            and len(one) == len(other)
        ):
            yield f"different inputs give the same vectors: the {ignored} may be ignored"


def _units(item: Embedding) -> vectors.Floats:
    """Normalise, and drop the zero vectors, which are padding."""
    wide = item.vectors[item.vectors.any(axis=1)].astype(np.float64)
    units: vectors.Floats = wide / np.linalg.norm(wide, axis=1, keepdims=True)
    return units

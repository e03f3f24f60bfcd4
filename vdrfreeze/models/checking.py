"""Checks that an encoder works, by running it on two fixed pages and two fixed queries."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from vdrfreeze.formats import vectors
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.page_text import PageText
from vdrfreeze.formats.task import Word
from vdrfreeze.formats.vectors import Embedding
from vdrfreeze.models.running import Encoder, PageInput
from vdrfreeze.workspace.runtime.graph import OutOfMemory

# Packages store the vectors of these inputs, so the inputs can never change.
PROBES = Path(__file__).with_name("probes")
TEXTS = ("Harbour fees rose in 2024", "Pump valve torque")
QUERIES = ("fees", "Which valve of the pump needs the most torque, and when was it last changed?")
NAMES = ("probe page 1", "probe page 2", "probe query 1", "probe query 2")
SAME_COSINE = 1 - 1e-6  # a cosine that different inputs do not reach


class ProbeTolerance(NamedTuple):
    """Sets how close two embeddings of one input must be to count as the same."""

    cosine: float
    aligned: bool  # whether tokens are compared by index, or each with its closest match

    def closeness(self, one: Embedding, other: Embedding) -> float:
        """Return the similarity of two embeddings, which must reach `cosine`.

        If `aligned`, it is the lowest cosine between tokens of the same index, or 0 if the token
        counts differ. Otherwise each token is matched with its closest in the other embedding, and
        it is the mean of those cosines, in whichever direction is worse. Embeddings that are empty
        or differ in width score 1 if their shapes are equal, and 0 if not.
        """
        a = _unit_vectors(one)
        b = _unit_vectors(other)
        if not len(a) or not len(b) or a.shape[1] != b.shape[1]:
            return 1.0 if a.shape == b.shape else 0.0
        if self.aligned:
            return float((a * b).sum(axis=1).min()) if len(a) == len(b) else 0.0
        cosines = a @ b.T
        return float(min(cosines.max(axis=0).mean(), cosines.max(axis=1).mean()))

    def __str__(self) -> str:
        return f"{'least' if self.aligned else 'mean best'} token cosine"


FLOAT32 = ProbeTolerance(0.999, aligned=True)
FLOAT16 = ProbeTolerance(0.99, aligned=True)
INT8 = ProbeTolerance(0.95, aligned=False)  # its rounding depends on the rest of the batch
BY_PRECISION = {"float32": FLOAT32, "float16": FLOAT16, "int8": INT8}
OCR = ProbeTolerance(0.95, aligned=False)  # another device may read a letter differently
EXTERNAL = ProbeTolerance(0.98, aligned=False)  # a caller's model may run in bfloat16


class ProbeOutputs(NamedTuple):
    """Holds an encoder's outputs for the probe inputs, in the order of NAMES."""

    alone: list[Embedding]  # each input encoded on its own
    together: list[Embedding] | None  # in batches; None if the device has no room for one


def probe_pages(reads: str) -> list[Any]:
    """Return the two probe pages: as "words", as "pixels", or else each as a `PageInput`."""
    words = [[Word(word, n / 8, 0.5) for n, word in enumerate(text.split())] for text in TEXTS]
    if reads == "words":
        return words
    images = [Image.open(PROBES / f"page-{number}.png").convert("RGB") for number in (1, 2)]
    if reads == "pixels":
        return images
    return [
        PageInput(f"probe-{n + 1}", PageText.of_words("layer", words[n]), images[n]) for n in (0, 1)
    ]


def long_probes() -> tuple[PageInput, str]:
    """Return a page and a query that are larger than real ones, so that any limit shows."""
    words = " ".join((*TEXTS, *QUERIES)).split()
    text = " ".join(f"{words[n * n % 97 % len(words)]}{'.' * (n % 13 == 12)}" for n in range(2000))
    tile = probe_pages("pixels")[0]
    image = Image.new("RGB", (1700, 2200), "white")
    for n in range(120):
        image.paste(tile, (n * 389 % 1700, n * 733 % 2200))
    return PageInput("probe-3", PageText(source="provided", text=text), image), text[:1000]


def check_pair_scores(scores: Sequence[float]) -> list[Check]:
    """Check a reranker's scores for the probe pairs, as `check_probes` does vectors."""
    not_finite = [] if np.isfinite(scores).all() else ["a probe pair scores NaN or infinity"]
    same = ["the probe pairs all have one score"] if len(set(scores)) == 1 else []
    return [
        Check.of("finite", not_finite, "no NaN or infinity"),
        Check.of("collapse", same, "different inputs differ"),
    ]


def probe(encoder: Encoder, reads: str) -> ProbeOutputs:
    """Encode the probe pages and queries, first one at a time and then in batches."""
    pages = [encoder.prepare(page) for page in probe_pages(reads)]
    alone = [encoder.encode_pages([page])[0] for page in pages]
    alone += [encoder.encode_queries([query])[0] for query in QUERIES]
    try:
        return ProbeOutputs(alone, [*encoder.encode_pages(pages), *encoder.encode_queries(QUERIES)])
    except OutOfMemory:
        return ProbeOutputs(alone, None)


def check_probes(
    probed: ProbeOutputs, width: int, stored: Sequence[Embedding] | None, tolerance: ProbeTolerance
) -> list[Check]:
    """Check probe outputs, and return one Check for each of four properties.

    The outputs must be finite and of this `width`, differ between inputs, be the same alone as in a
    batch, and match the `stored` probe vectors. If the first fails, the others are not checked.
    """
    faults = list(dict.fromkeys(_faults(probed, width)))
    if faults:
        skipped = ("collapse", "batch invariance", "probe vectors")
        return [Check.of("finite", faults), *(Check(name, "not checked") for name in skipped)]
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
    tolerance: ProbeTolerance,
    inputs: Sequence[str] = NAMES,
) -> Check:
    """Return a Check, called `name`, that each embedding is close to the expected one.

    `inputs` names the embeddings in problems. If `expected` is None, the status is "not checked".
    """
    if expected is None:
        return Check(name, "not checked", detail="there is nothing to compare with")
    if len(expected) != len(found):
        return Check.of(name, [f"there are {len(expected)} outputs for {len(found)} inputs"])
    cosines = [tolerance.closeness(*pair) for pair in zip(found, expected, strict=True)]
    problems = [
        f"{label} differs: {tolerance} {cosine:.6f}, and {tolerance.cosine} is needed"
        for label, cosine in zip(inputs, cosines, strict=True)
        if not cosine >= tolerance.cosine  # written so that NaN fails
    ]
    return Check.of(name, problems, f"{tolerance} {min(cosines):.7f}")


def _faults(probed: ProbeOutputs, width: int) -> Iterator[str]:
    """Describe each output that could not be stored, such as one with NaN or the wrong width."""
    for outputs in (probed.alone, probed.together or []):
        for name, output in zip(NAMES, outputs, strict=False):
            if fault := vectors.fault(output, width):
                yield f"{name} {fault}"


def _collapses(outputs: Sequence[Embedding]) -> Iterator[str]:
    """Describe each sign that the encoder's vectors do not depend on its input."""
    units = [_unit_vectors(output) for output in outputs]
    for name, rows in zip(NAMES, units, strict=True):
        if len(rows) == 0:
            yield f"{name} has no vectors"
        elif len(rows) > 1 and (rows @ rows[0]).min() > SAME_COSINE:
            yield f"all tokens of {name} have the same vector"
    for (one, other), ignored in ((units[:2], "pixels"), (units[2:], "query's text")):
        if len(one) == len(other) > 0 and (one @ other.T).max(axis=1).min() > SAME_COSINE:
            yield f"different inputs give the same vectors: the {ignored} may be ignored"


def _unit_vectors(item: Embedding) -> vectors.Floats:
    """Return an embedding's vectors at unit length, less the zero vectors, which are padding."""
    wide = item.vectors[item.vectors.any(axis=1)].astype(np.float64)
    units: vectors.Floats = wide / np.linalg.norm(wide, axis=1, keepdims=True)
    return units

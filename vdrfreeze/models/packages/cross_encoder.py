"""Implements the `cross-encoder` family, which scores a query and a page's text together."""

from collections.abc import Sequence

import numpy as np

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.encoder import ADVICE
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.vectors import Floats
from vdrfreeze.models import checking, windows
from vdrfreeze.models.packages.bert import BertSettings, PageWindows, cutting_at
from vdrfreeze.models.packages.late import padded
from vdrfreeze.models.running import Package

Pair = tuple[str, str]  # a query, and a page's text
PROBE_PAIRS = [(query, text) for query in checking.QUERIES for text in checking.TEXTS]
# How far two scorings of one pair may differ, by the package's precision.
TOLERANCES = {"float32": 1e-3, "float16": 5e-2, "int8": 0.5}


class CrossEncoder:
    """Scores pairs as sentence-transformers' `CrossEncoder.predict` does. It is thread-safe.

    A pair has at most `pages.most_tokens`, so a long page scores as the best of its windows.
    Raises BadInput if the package is of another family.
    """

    def __init__(self, package: Package) -> None:
        spec = package.spec
        if spec.family != "cross-encoder":
            advice = "`vdrfreeze encoder export` makes a package from a cross-encoder."
            raise BadInput(f"{spec.name} gives vectors, and cannot score pairs", advice)
        settings = convert(spec.pages, BertSettings, f"encoder {spec.name}, [pages]", ADVICE)
        self._package = package
        self._page_prefix = settings.prefix
        self._tokenizer = cutting_at(settings.most_tokens, package.file("tokenizer"))
        self._windows = PageWindows(package, settings)

    def score(self, pairs: Sequence[Pair]) -> Floats:
        """Return a score for each pair. A greater score is a better match.

        On a CPU, a batch of one is quickest, since it has no padding.
        """
        by_page = [
            [(query, text[start:end]) for start, end in self._windows.spans(text, query)]
            for query, text in pairs
        ]
        return np.array([np.max(page) for page in windows.run_by_page(self._score, by_page)])

    def _score(self, pairs: Sequence[Pair]) -> list[float]:
        prompt = self._package.spec.queries
        encodings = [
            self._tokenizer.encode(prompt.prefix + query + prompt.suffix, self._page_prefix + text)
            for query, text in pairs
        ]
        feeds = {
            "input_ids": padded([np.array(one.ids, np.int64) for one in encodings]),
            "attention_mask": padded([np.ones(len(one), np.int64) for one in encodings]),
            "token_type_ids": padded([np.array(one.type_ids, np.int64) for one in encodings]),
        }
        return [float(score) for score in self._package.graph("model").run(feeds)[:, 0]]


def check(package: Package) -> list[Check]:
    """Score the probe pairs, and return checks like those of an encoder's vectors.

    The package's spec must have the settings under which its probe scores were stored.
    """
    spec = package.spec
    scorer = CrossEncoder(package)
    alone = np.concatenate([scorer.score([pair]) for pair in PROBE_PAIRS])
    tolerance = TOLERANCES[spec.precision]
    not_finite = [] if np.isfinite(alone).all() else ["a probe pair scores NaN or infinity"]
    same = ["the probe pairs all have one score"] if len(set(alone)) == 1 else []
    return [
        Check.of("finite", not_finite, "no NaN or infinity"),
        Check.of("collapse", same, "different inputs differ"),
        compare("batch invariance", alone, scorer.score(PROBE_PAIRS), tolerance),
        compare("probe scores", alone, _stored_scores(package), tolerance),
    ]


def compare(name: str, found: Floats, expected: Floats | None, tolerance: float) -> Check:
    """Return a Check, called `name`, that each score is within `tolerance` of the expected one."""
    if expected is None:
        return Check(name, "not checked", detail="there is nothing to compare with")
    if len(expected) != len(found):
        return Check.of(name, [f"there are {len(expected)} scores for {len(found)} pairs"])
    difference = np.abs(found - expected).max()
    detail = f"scores differ by up to {difference:.1e}"
    is_close = difference <= tolerance  # which NaN is not
    return Check.of(name, [] if is_close else [f"{detail}, and {tolerance} is allowed"], detail)


def _stored_scores(package: Package) -> Floats | None:
    if "scores" not in package.spec.files:
        return None
    path = package.file("scores")
    return np.array(convert(read_json(path).get("scores"), list[float], path.name, ADVICE))

"""Judges a result whose files were read by earlier readers than ours, which had faults.

Only the signer says which readers made a result, so saying "earlier" must gain nothing:

- Pools, judgments and pixels are compared as strictly as ever, and a difference never passes.
- A difference is put down to a correction only if the files are of a kind that it concerns.
  That, or files which ours refuse, make the result "not checked" in place of "failed".
- A finding of a kind that those readers did not have may be absent, and is then shown.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from vdrfreeze import limits
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Pin
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import RunMetadata
from vdrfreeze.tables.reader import PathOf

# Every kind of finding that the first readers had.
FIRST_KINDS = {
    *("bad-evidence-pages", "corrected-judgments", "dangling-qrels", "emptied-queries"),
    *("empty-rows", "full", "guessed-encoding", "identical-pages", "leaked-queries"),
    *("missing-predictions", "no-evidence", "no-gold", "no-grades", "no-relevant-page"),
    *("no-text-layer", "no-verdict", "none", "none-as-text", "not-a-document", "partial"),
    *("pages-without-vectors", "qrels-of-other-queries", "queries-without-vectors"),
    *("removed-duplicates", "render-warnings", "repaired-pdfs", "repeated-evidence-pages"),
    *("repeated-pages", "repeated-qrels", "repeated-queries", "unanswerable"),
    *("undecodable-pages", "unjudged-queries", "unknown-pages", "unknown-predictions"),
    *("unknown-queries", "unranked-queries", "unused-vectors"),
}
# What the first readers altered in a text table, by its extension.
ALTERED_CELLS = re.compile(r'="|[^\S\r\n][,;\t|"\r\n]|[,;\t|"\n][^\S\r\n]|[\0\u200b\ufeff\ufffd]')
NESTED_KEYS = re.compile(r":\s*\{|[\0\ufeff\ufffd]")
ALTERED = {
    **dict.fromkeys(("csv", "tsv", "txt", "trec", "qrels"), ALTERED_CELLS),
    **dict.fromkeys(("json", "jsonl"), NESTED_KEYS),
}
PATTERN_FIX = "uses all patterns of a role, and refuses one that matches nothing"
PIXEL_FIXES = {  # by the trait of a decoded image
    "stretched": "keeps the proportions of an image whose pixels are not square",
    "scaled-key": "keeps a transparent colour at any bit depth",
}
ADVICE = "Evaluate it again with this release, or verify it with the signer's."


class Readers:
    """The readers that made one result, with what we found and they could not have."""

    def __init__(self, run: RunMetadata | None) -> None:
        self.are_earlier = run is not None and "readers" not in run.versions
        self._lacking: dict[str, None] = {}

    @property
    def warnings(self) -> list[str]:
        """A line for each finding that the result lacks."""
        return list(self._lacking)

    def known(
        self, task: str, signed: Iterable[Finding], found: Iterable[Finding]
    ) -> list[Finding]:
        """Return those of the findings `found` that the result must have, and note the others."""
        if not self.are_earlier:
            return list(found)
        kinds = FIRST_KINDS | {finding.kind for finding in signed}
        known = []
        for finding in found:
            if finding.kind in kinds:
                known.append(finding)
            else:
                self.note(
                    f"{task}: the result lacks a finding that its release did not make", finding
                )
        return known

    def note(self, why: str, finding: Finding) -> None:
        """Add a warning about a finding that the result lacks."""
        example = "".join(f", such as {example}" for example in finding.examples[:1])
        self._lacking[f"{why}: {finding.message}: {finding.count:,}{example}"] = None

    @contextmanager
    def rereading(self) -> Iterator[None]:
        """Turn our readers' refusal of files, which earlier ones accepted, into Unavailable."""
        try:
            yield
        except BadInput as error:
            self.blame(["refuses one of them"], [error.problem, *error.evidence])
            raise

    def blame(self, corrections: Iterable[str], mismatches: Sequence[str]) -> None:
        """Raise Unavailable if there are mismatches, which one of these corrections may explain."""
        if self.are_earlier and mismatches and (reasons := list(dict.fromkeys(corrections))):
            raise Unavailable(corrected(reasons), ADVICE, mismatches)


def corrected(reasons: Sequence[str]) -> str:
    """Say that a result cannot be checked, because of these corrections to the readers."""
    return (
        "the files are as pinned, but the reader was corrected after the release that signed this: "
        f"it now {'; '.join(reasons)}"
    )


def table_corrections(pins: Iterable[Pin], path_of: PathOf) -> Iterator[str]:
    """Yield a correction for each text table in which the first readers may have altered a cell."""
    for pin in pins:
        if altered := ALTERED.get(pin.path.rpartition(".")[2].lower()):
            data = limits.read_file(path_of(pin), limits.TABLE_BYTES, pin.path)
            if altered.search(data.decode("utf-8-sig", "replace")):
                yield f"reads the cells of {pin.path} more strictly"

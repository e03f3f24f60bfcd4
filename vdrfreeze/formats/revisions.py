"""The one table of revisions of our rules: what each corrected, and which findings it added.

A result says by which revision it was made. Each correction is a step that an earlier result
simply lacks, so `verify` leaves the step out, and the result still verifies at every depth.
Only the signer says which revision that was. So where a missing step makes a difference, `verify`
warns of it, and no policy is met.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from vdrfreeze.errors import BadInput, CheckFailed

KEY = "readers"  # among a result's versions. The first revision wrote none.

Correction = Literal[
    "verbatim-queries", "grade-column", "single-image-page", "tiff-thumbnails", "all-patterns",
    "stretched", "scaled-key", "hashed-foreign-ids", "scrubbed-judges",
    "printed-text", "judged-layers", "code-pages", "identical-ids",
    "guarded-cells", "quoted-evidence", "model-verdicts", "narrowed-lines",
]  # fmt: skip


class Revision(NamedTuple):
    """What one revision changed."""

    corrections: dict[Correction, str]  # each with what vdrfreeze has done since
    findings: str = ""  # the kinds that were not made before


REVISIONS = {
    2: Revision(
        {
            "verbatim-queries": "keeps the spaces and line ends of a query in a text table",
            "grade-column": "obeys the questions' column of grades",
            "single-image-page": "ignores the page of a question about a single image",
            "tiff-thumbnails": "does not take a TIFF's thumbnails and masks for pages",
            "all-patterns": "uses all patterns of a role, and refuses one that matches nothing",
            "stretched": "keeps the proportions of an image whose pixels are not square",
            "scaled-key": "keeps a transparent colour at any bit depth",
        },
        """absent-facets all-scores-tie attachments collapsed-vectors conflicting-images
        counted-from-0 encoding-not-used error-cells filtered-rows hidden-files hidden-members
        hidden-rows identical-documents ids-off-by-one ignored-pages judged-by-document
        looks-counted-from-0 looks-counted-from-1 merged-chunks merged-paths no-candidates
        not-coordinates not-pages not-table-rows only-lowest-grades own-candidates
        pages-in-two-forms pages-without-text pass-or-fail relevant-not-candidate
        repeated-judgments rows-without-page scores-against-ranks shifted-ids stretched-pages
        twin-evidence unknown-candidates unnamed-rows unused-columns unused-files unused-frames
        unused-images unused-query-vectors unused-sheets within-document-run wrapper-pdfs
        wrong-evidence""",
    ),
    3: Revision(
        {
            "hashed-foreign-ids": "hashes text or a path that stands for a page outside the pool",
            "scrubbed-judges": "takes credentials and folders out of a judge's name",
        },
        "own-members own-outputs",
    ),
    4: Revision(
        {
            "printed-text": "joins broken words, attaches accents, and adds no spaces to Chinese",
            "judged-layers": "turns to OCR where a text layer is garbled, or only a stamp",
            "code-pages": "detects the code page of a text file, and no longer assumes Western",
            "identical-ids": "leaves out the page that has a query's id, where MTEB does",
        },
        "cut-pages",
    ),
    5: Revision(
        {
            "guarded-cells": "takes off the apostrophe that keeps a question from being a formula",
            "quoted-evidence": "finds the pages of questions that only quote their evidence",
            "model-verdicts": "marks a score as model-labelled if a model gave verdicts",
            "narrowed-lines": "has OCR narrow the lines of clear print, to read them sooner",
        }
    ),
}
CURRENT = max(REVISIONS)


def of(versions: Mapping[str, str]) -> int:
    """Return the revision that a result's versions state. Raises BadInput for a later one."""
    stated = versions.get(KEY, "1")
    if not stated.isascii() or not stated.isdigit() or len(stated) > 9:
        raise CheckFailed(f"{stated!r} is no revision of the rules")
    if int(stated) > CURRENT:
        problem = f"the result follows revision {stated} of the rules, and this knows {CURRENT}"
        raise BadInput(problem, "Upgrade vdrfreeze.")
    return int(stated)


def lacked_by(revision: int) -> dict[Correction, str]:
    """Return the corrections that came after a revision, each with its description."""
    later = (one for number, one in REVISIONS.items() if number > revision)
    return {name: words for one in later for name, words in one.corrections.items()}


def findings_after(revision: int) -> set[str]:
    """Return the kinds of finding that a revision did not make yet."""
    later = (one for number, one in REVISIONS.items() if number > revision)
    return {kind for one in later for kind in one.findings.split()}

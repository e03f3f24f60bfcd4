"""Checks the stored text that a result names: its counts, and at `encoder` the text itself.

The benchmark's text and the text layers are read again for every page, and must be the same. OCR
is floating point, and slow. So it is done again only for the pages that are sampled, and
may read a few words otherwise, as long as that does not favour the judgments.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from vdrfreeze import version
from vdrfreeze.benchmarks import reload
from vdrfreeze.content.text import layer, ocr, parsed, stored
from vdrfreeze.content.text.stage import TextStage, ocr_settings
from vdrfreeze.content.text.stored import TaskText
from vdrfreeze.errors import CheckFailed, RendererDrift, Unavailable
from vdrfreeze.formats import revisions
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.page_text import NO_TEXT, PageText
from vdrfreeze.formats.ranking import TextRecord
from vdrfreeze.formats.revisions import Correction
from vdrfreeze.models import cut_pages
from vdrfreeze.reproduce import drift, findings
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder import effect
from vdrfreeze.reproduce.encoder.closeness import OCR_PAGE
from vdrfreeze.reproduce.encoder.sample import Contest
from vdrfreeze.retrieval.bm25.terms import ByScript
from vdrfreeze.verifier.mismatch import compare, require_none

MAX_FAVOURING_TERMS = 1  # of one query
MAX_FAVOURING_QUERIES = 3  # beyond the number of those that are harmed
# A "word" may hold any number of terms, so pages are also compared in pieces no longer than one.
PIECE = re.compile(r"[A-Za-z0-9]{1,12}|\S")
PIECES_IN_A_WORD = 3
NOT_THE_PAGES = "the stored text is not that of the pages"


def signed_text(context: ReproduceContext, one: TaskCheck) -> TaskText:
    """Return the text that a task's scores name. Raises Unavailable if that cannot be had.

    Text that the store lacks is read from the pinned files, unless that would take OCR.
    """
    record = one.scores[0].text
    if not isinstance(record, TextRecord) or any(score.text != record for score in one.scores):
        raise CheckFailed(f"{one}: its scores do not name one text of the pages")
    if record.ocr is None and not context.ws.store.blobs.holds(record.sha256):
        TextStage.as_signed(context.ws, record, context.options.copies).of(one.task)
    return TaskText(context.ws.store, record)


def require_counts(context: ReproduceContext) -> None:
    """Raise CheckFailed unless each stored text has the pages and findings that were signed."""
    for one in context.checks:
        if problems := list(_count_mismatches(one, signed_text(context, one))):
            raise CheckFailed(f"{one}: the stored text is not as signed", evidence=problems)


class TextCheck:
    """Reads one task's text again. It raises CheckFailed at once if an exact source differs."""

    def __init__(self, context: ReproduceContext, one: TaskCheck) -> None:
        self._context = context
        self._one = one
        self._task = one.task
        self.signed = signed_text(context, one)
        self._stage = TextStage.as_signed(context.ws, self.signed.record, context.options.copies)
        self.ocr_rows: list[int] = []
        if self.signed.record.has_chunks:
            self._require_same_chunks()
            return

        if len(self.signed.refs) != len(self._task.pages):
            raise CheckFailed(f"{one}: the stored text does not have a line for each page")
        fresh = {row: text.digest for row, text in self._stage.without_ocr(self._task)}
        lacking = [row for row in range(len(self._task.pages)) if row not in fresh]
        self.ocr_rows = self._stage.ocr_rows(self._task, lacking)
        fresh |= dict.fromkeys(set(lacking) - set(self.ocr_rows), NO_TEXT.digest)
        differing = [row for row in sorted(fresh) if fresh[row] != self.signed.refs[row].digest]
        self._require_none([f"{self._name(row)} has other text" for row in differing], differing)
        problems = [
            f"{self._name(row)} has its text from OCR, and is signed with another source"
            for row in self.ocr_rows
            if self.signed[row].source not in ("ocr", "none")
        ]
        pins = ocr.language_files(self.signed.record)
        settings = ocr_settings(self._task, pins) if self.ocr_rows else None
        problems += compare("the settings of OCR", self.signed.record.ocr, settings)
        self._require_none(problems)
        context.lacking.note_corrections(one.signed.spec.name, self._corrections())
        with suppress(Unavailable):  # the stage also looks where such files are installed
            reload.obtain(context.ws.store, ((None, pin) for pin in pins), context.options.copies)

    def read_by_ocr(
        self, pages: Collection[str], contests: Sequence[Contest]
    ) -> dict[int, PageText]:
        """Read those of these pages that need OCR, and return by row the text that differs.

        Raises CheckFailed if it differs by more, or more favourably, than a misreading can.
        """
        rows = [row for row in self.ocr_rows if self._task.pages[row].id in pages]
        fresh = dict(self._stage.by_ocr(self._task, rows))
        differing = {row: text for row, text in fresh.items() if text != self.signed[row]}
        faults = {row: _fault(self.signed[row], text) for row, text in differing.items()}
        problems = [f"{self._name(row)}: {fault}" for row, fault in faults.items() if fault]
        self._require_none(problems or list(self._aimed(differing, contests)), differing)
        return differing

    def require_small_gain(self, gains: Sequence[float], misread: Collection[int]) -> None:
        """Raise CheckFailed if the pages that OCR reads otherwise have raised the score."""
        if misread and (line := effect.large_gain(gains)):
            self._require_none([f"{self._one}: {line}"], misread)

    def _require_same_chunks(self) -> None:
        """Make all of the text again. One misread word would move every later chunk's borders."""
        signed = self.signed.record
        fresh = self._stage.of(self._task)
        if fresh.record != signed and signed.ocr and fresh.record.pages == signed.pages:
            problem = "OCR reads the pages otherwise here, so their chunks cannot be compared"
            raise Unavailable(problem, "Verify on a machine like the signer's.")
        problems = list(compare("the text", signed, fresh.record))
        if self._one.has_findings:
            theirs, ours = (
                [f for f in side if f.kind in parsed.FINDINGS]
                for side in (
                    self._one.signed.findings,
                    fresh.findings(self._task.pages) if not problems else (),
                )
            )
            problems += findings.mismatches(theirs, ours)
        self._require_none(problems)

    def _corrections(self) -> Iterator[Correction]:
        """Yield those that an earlier result lacks, and that would change some layer's text."""
        base = self._task.base
        if "printed-text" in revisions.lacked_by(base.revision):
            today = self._task._replace(base=replace(base, revision=revisions.CURRENT))
            corrected = {row: text.digest for row, text in self._stage.without_ocr(today)}
            for row, page in enumerate(self.signed):
                if page.source == "layer" and corrected.get(row) != page.digest:
                    yield "printed-text" if row in corrected else "judged-layers"

    def _aimed(self, fresh: Mapping[int, PageText], contests: Sequence[Contest]) -> Iterator[str]:
        """Look for queries' terms that were added to their relevant pages, or taken from rivals."""
        vocabulary = ByScript({})
        added = {}  # by page id: how much more often the signed text has each term
        for row, text in fresh.items():
            counts = Counter(vocabulary.numbers(self.signed[row].text))
            counts.subtract(vocabulary.numbers(text.text))
            added[self._task.pages[row].id] = counts
        balance = 0
        for query, contest in zip(self._task.queries, contests, strict=True):
            terms = set(vocabulary.numbers(query.text))
            favour = sum(
                added[page][term] * (1 if query.grades.get(page, 0) > 0 else -1)
                for page in added.keys() & {*contest.relevant, *contest.rivals}
                for term in terms
            )
            balance += (favour > 0) - (favour < 0)
            if favour > MAX_FAVOURING_TERMS:
                yield f"the words that differ favour query {query.id} by {favour} of its terms"
        if balance > MAX_FAVOURING_QUERIES:
            yield f"the words that differ favour {balance} more queries than they harm"

    def _name(self, row: int) -> str:
        return f"{self._one.signed.name}: page {self._task.pages[row].id}"

    def _require_none(self, problems: list[str], rows: Collection[int] = ()) -> None:
        """Fail for these problems, unless another library can explain those of all the `rows`."""
        if not problems:
            return
        theirs = self._context.manifest.run.versions
        sources = {self.signed[row].source for row in rows}
        ours = version.installed(*layer.LIBRARIES, *(ocr.READERS if "ocr" in sources else ()))
        libraries = drift.between(self._context.manifest, {n: ours[n] for n in ours if n in theirs})
        if libraries and rows and "provided" not in sources:
            raise RendererDrift(f"the pages read differently: {libraries}", drift.ADVICE, problems)
        raise CheckFailed(NOT_THE_PAGES, evidence=problems)


def _count_mismatches(one: TaskCheck, text: TaskText) -> Iterator[str]:
    counts = Counter(page.source for page in text if not (page.more and text.record.has_chunks))
    yield from compare("pages by source", text.record.pages, dict(counts))
    if counts.total() != len(one.task.whole.pages):
        yield f"it has {counts.total():,} pages, and the pool has {len(one.task.whole.pages):,}"
    elif text.rows_of(one.task).pages != one.task.pages:
        yield "its chunks are not those of the pool"
    elif one.has_findings:
        signed = [finding for finding in one.signed.findings if finding.kind in stored.FINDINGS]
        yield from findings.mismatches(signed, text.findings(one.task.pages))


def _fault(signed: PageText, fresh: PageText) -> str | None:
    """Say how two readings of a page differ by more than OCR on another device can, if they do."""
    for unit, split, in_a_word in (
        ("words", str.split, 1),
        ("pieces", PIECE.findall, PIECES_IN_A_WORD),
    ):
        theirs = Counter(split(signed.text))
        ours = Counter(split(fresh.text))
        strays = max((theirs - ours).total(), (ours - theirs).total())
        allowed = in_a_word * OCR_PAGE.stray_tokens + int(OCR_PAGE.stray_share * ours.total())
        if strays > allowed:
            return f"{strays:,} of its {unit} are not what OCR reads, and {allowed} may differ"
    return None


def require_cut_as_signed(
    context: ReproduceContext, one: TaskCheck, count: Callable[[TaskText], list[Finding]]
) -> None:
    """Count the cut pages of the signed text again. Only a task's first run has findings."""
    if not one.has_findings or not context.manifest.system.traits.reads_text:
        return
    signed = [finding for finding in one.signed.findings if finding.kind == cut_pages.KIND]
    known = context.lacking.known(one.signed.name, signed, count(signed_text(context, one)))
    lines = [f"{one}: {line}" for line in findings.mismatches(signed, known)]
    require_none("the model cuts other pages than the result says", lines)

"""Checks the finding on cut pages, which takes the model's tokenizer to make."""

from collections.abc import Callable

from vdrfreeze.formats.findings import Finding
from vdrfreeze.pipeline.embed import cut_pages
from vdrfreeze.pipeline.text.stored import TaskText
from vdrfreeze.reproduce import findings
from vdrfreeze.reproduce.context import ReproduceContext, TaskCheck
from vdrfreeze.reproduce.encoder.text import signed_text
from vdrfreeze.verifier.mismatch import require_none


def require_as_signed(
    context: ReproduceContext, one: TaskCheck, count: Callable[[TaskText], list[Finding]]
) -> None:
    """Count the cut pages of the signed text again. Only a task's first run has findings."""
    is_first = one.signed.variant is None and one.scores[0] is one.signed.results[0]
    if not is_first or not context.manifest.system.traits.reads_text:
        return
    signed = [finding for finding in one.signed.findings if finding.kind == cut_pages.KIND]
    known = context.lacking.known(one.signed.name, signed, count(signed_text(context, one)))
    lines = [f"{one}: {line}" for line in findings.mismatches(signed, known)]
    require_none("the model cuts other pages than the result says", lines)

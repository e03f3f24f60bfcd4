"""Puts together what a whole system costs: for one query, and to index one page."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from vdrfreeze.formats.manifest import Costs
from vdrfreeze.systems.base import Run
from vdrfreeze.workspace import timing
from vdrfreeze.workspace.workspace import Workspace

SUMMED = ("query_tokens", "page_tokens", "query_cost", "page_cost")


def whole(
    ws: Workspace, run: Run, has_pixels: bool, parents: Sequence[Costs | None]
) -> Costs | None:
    """Add to a run's own costs those of reading its pages, and those of its parents."""
    own = run.costs
    if own is None:
        return None
    parts = [own, *(one or Costs() for one in parents)]
    stages = [
        own.page_seconds,
        _reading(ws, run, has_pixels),
        *(one.page_seconds for one in parts[1:]),
    ]
    amounts = {
        name: [getattr(one, name) for one in parts if getattr(one, name) is not None]
        for name in SUMMED
    }
    return replace(
        own,
        query_seconds=timing.added(*(one.query_seconds for one in parts)),
        # A stage that several parents need, such as OCR, is done once.
        page_seconds=None
        if None in stages
        else {k: v for one in stages for k, v in (one or {}).items()},
        **{name: sum(known) if known else None for name, known in amounts.items()},
    )


def by_stage(seconds: Mapping[str, float | None]) -> dict[str, float] | None:
    """Return a page's seconds by stage, if all of them are known."""
    known = {stage: float(f"{one:.3g}") for stage, one in seconds.items() if one is not None}
    return known if len(known) == len(seconds) else None


def _reading(ws: Workspace, run: Run, has_pixels: bool) -> dict[str, float] | None:
    """Return what rendering, text layers and OCR take, as a mean over the task's pages."""
    task = run.task.whole
    kinds = Counter(page.location.kind for page in task.pages if page.location)
    text = run.text.pages if run.text else {}
    by_ocr = text.get("ocr", 0)
    rendered = 1 if has_pixels else by_ocr / max(1, kinds.total())
    reads_layers = run.text and run.text.mode in ("auto", "layer")
    pages = {
        "rendering": rendered * kinds["pdf"],
        "decoding": rendered * (kinds.total() - kinds["pdf"]),
        "reading_text_layers": kinds["pdf"] if reads_layers else 0,
        "reading_by_ocr": by_ocr,
    }
    seconds = {}
    for stage, count in pages.items():
        if count:
            each = timing.of_stage(ws.for_pages, stage, task.base.spec.name)
            seconds[stage] = each and each * count / len(task.pages)
    return by_stage(seconds)

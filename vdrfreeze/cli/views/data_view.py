"""Prints tasks' counts and findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

from vdrfreeze.cli import terminal
from vdrfreeze.formats.benchmark import Counts, ReportedCounts
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import TaskCounts
from vdrfreeze.progress import counted

if TYPE_CHECKING:
    from vdrfreeze.workflows.inspect import OcrWork

NOUNS = {"queries": "query", "pages": "page", "qrels": "qrel"}  # the singular of each field
EXAMPLES_INDENT = terminal.LABEL_WIDTH + 2
EXAMPLES_WIDTH = 66  # so that they fit 80 columns, with their indent and "..."


def in_words(counts: TaskCounts) -> str:
    """Spell a task's counts on one line, as in "3 queries, 9 pages, 4 qrels (official: ...)"."""

    def spell(given: Counts | ReportedCounts) -> str:
        numbers = {noun: getattr(given, field) for field, noun in NOUNS.items()}
        return ", ".join(counted(n, noun) for noun, n in numbers.items() if n is not None)

    local = spell(counts.local) if counts.local else "not fetched"
    return f"{local} (official: {spell(counts.official)})" if counts.official else local


def show_counts(tasks: Sequence[tuple[str, TaskCounts]], reported: bool = False) -> None:
    """Print each task's local counts above the official ones, and if `reported`, others' too."""

    def rows(name: str, counts: TaskCounts) -> Iterator[list[terminal.Styled]]:
        yield [name, *_numbers(counts.local, None), "this copy" if counts.local else "not fetched"]
        if counts.official:
            source = f"official: {counts.official.source}"
            yield ["", *_numbers(counts.official, counts.local), source]
        if reported:
            for other in counts.reported:
                yield ["", *_numbers(other, counts.local), (other.source, "dim")]

    headers = ["task", *(f">{field}" for field in NOUNS), "counted by"]
    terminal.show_table(headers, [row for task in tasks for row in rows(*task)])


def show_findings(tasks: Sequence[tuple[str, Sequence[Finding]]], examples: int) -> None:
    """Print each task's findings with this many examples. With 0, add them up over the tasks."""
    if not examples:
        totals: Counter[str] = Counter()
        named: dict[str, list[str]] = defaultdict(list)
        for finding in (finding for _, findings in tasks for finding in findings):
            totals[finding.message] += finding.count
            named[finding.message] += finding.examples
        for number, (message, count) in enumerate(totals.items()):
            terminal.show_field("" if number else "Noticed", f"{message}: {count:,}")
            if shown := _first_few(named[message], count):
                terminal.show((" " * EXAMPLES_INDENT + shown, "dim"), hang=EXAMPLES_INDENT)
        return
    for name, findings in tasks:
        if findings:
            terminal.show()
            terminal.show((name, "bold"))
        for finding in findings:
            terminal.show(f"  {finding.message}: ", (f"{finding.count:,}", "yellow"), hang=2)
            for example in finding.examples[:examples]:
                terminal.show((f"    {example}", "dim"), hang=6)
            if finding.count > examples and finding.examples:
                terminal.show((f"    and {finding.count - examples:,} more; see --json", "dim"))


def _first_few(examples: Sequence[str], count: int) -> str:
    """Join the first of a finding's `count` examples, and as many more as fit on a line."""
    widths = accumulate(len(example) + 2 for example in examples)
    shown = examples[: max(1, sum(width <= EXAMPLES_WIDTH for width in widths))]
    return "; ".join([*shown, "..."] if 0 < len(shown) < count else shown)


def _numbers(counts: Counts | ReportedCounts | None, local: Counts | None) -> list[terminal.Styled]:
    """Return a cell for each count, in yellow where it differs from the local one."""
    cells: list[terminal.Styled] = []
    for field in NOUNS:
        number = getattr(counts, field, None)
        if number is None:
            cells.append("-")
        else:
            differs = local is not None and number != getattr(local, field)
            cells.append((f"{number:,}", "yellow" if differs else ""))
    return cells


def show_ocr(tasks: "Sequence[tuple[str, OcrWork]]") -> None:
    """Say how many pages of each task a text system must read by OCR, and how long that takes."""
    needing = [(name, work) for name, work in tasks if work.pages]
    terminal.show()
    if tasks and not needing:
        terminal.show_field("OCR", "no page needs it")
    for name, work in needing:
        time = f"{work.seconds} s" if work.seconds < 100 else f"{work.seconds / 60:,.0f} min"
        files = "".join(f", with Tesseract's {file}" for file in work.language_files)
        pages = counted(work.pages, "page")
        terminal.show_field("OCR", f"{name}: {pages} will need it, once: about {time}{files}")
        for file in work.missing_files:
            terminal.show_field(
                "", f"install {file} first, as with apt install tesseract-ocr-{file}"
            )

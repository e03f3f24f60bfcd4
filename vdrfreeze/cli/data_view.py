"""How counts and findings are shown."""

from collections import Counter
from collections.abc import Iterator, Sequence

from vdrfreeze.cli import terminal
from vdrfreeze.formats.benchmark import Counts, ReportedCounts
from vdrfreeze.formats.findings import Finding
from vdrfreeze.formats.manifest import TaskCounts
from vdrfreeze.progress import counted

NOUNS = {"queries": "query", "pages": "page", "qrels": "qrel"}


def in_words(counts: TaskCounts) -> str:
    def spell(given: Counts | ReportedCounts) -> str:
        numbers = {noun: getattr(given, field) for field, noun in NOUNS.items()}
        return ", ".join(counted(n, noun) for noun, n in numbers.items() if n is not None)

    local = spell(counts.local) if counts.local else "not fetched"
    return f"{local} (official: {spell(counts.official)})" if counts.official else local


def show_counts(tasks: Sequence[tuple[str, TaskCounts]], reported: bool = False) -> None:
    """Show each task's local counts above the official ones, and on request above others'."""

    def rows(name: str, counts: TaskCounts) -> Iterator[list[terminal.Styled]]:
        yield [name, *_numbers(counts.local, None), "this copy" if counts.local else "not fetched"]
        if counts.official:
            yield [
                "",
                *_numbers(counts.official, counts.local),
                f"official: {counts.official.source}",
            ]
        for other in counts.reported if reported else []:
            yield ["", *_numbers(other, counts.local), (other.source, "dim")]

    headers = ["task", *(f">{field}" for field in NOUNS), "counted by"]
    terminal.show_table(headers, [row for task in tasks for row in rows(*task)])


def show_findings(tasks: Sequence[tuple[str, Sequence[Finding]]], examples: int) -> None:
    """Without examples, the tasks' findings of one kind are added up."""
    if not examples:
        totals: Counter[str] = Counter()
        for finding in (finding for _, findings in tasks for finding in findings):
            totals[finding.message] += finding.count
        for place, (message, count) in enumerate(totals.items()):
            terminal.show_field("" if place else "Findings", f"{message}: {count:,}")
        return
    for name, findings in tasks:
        if findings:
            terminal.show()
            terminal.show((name, "bold"))
        for finding in findings:
            terminal.show(f"  {finding.message}: ", (f"{finding.count:,}", "yellow"))
            for example in finding.examples[:examples]:
                terminal.show((f"    {example}", "dim"))


def _numbers(counts: Counts | ReportedCounts | None, local: Counts | None) -> list[terminal.Styled]:
    """A number that differs from the local one stands out."""
    numbers = {field: getattr(counts, field, None) for field in NOUNS}
    return [
        "-" if n is None else (f"{n:,}", "yellow" if n != getattr(local, field, n) else "")
        for field, n in numbers.items()
    ]

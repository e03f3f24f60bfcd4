"""Lays out published scores and gaps, as blocks of a document and as records."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.report.document import Section, Table
from vdrfreeze.report.leaderboard.tables import UNTRUSTED_MARK
from vdrfreeze.report.published.counterparts import PROTOCOL
from vdrfreeze.report.published.gaps import Gap
from vdrfreeze.report.published.rankings import Beside, Line, Ranked

PUBLISHED_MARK = "published, unverified"


def sections(beside: Beside) -> list[Section]:
    """Return the tables of scores, and then the gaps."""
    return [*map(_ranking, beside.tables), *gap_sections(beside.gaps)]


def gap_sections(gaps: Sequence[Gap]) -> Iterator[Section]:
    """Yield a table for each of our results and each published run of its model."""
    by_pair = defaultdict(list)
    for gap in gaps:
        differences = tuple(difference.what for difference in gap.differs)
        by_pair[gap.name, gap.model, gap.metric, differences].append(gap)
    for (name, model, metric, _), alike in by_pair.items():
        rows = [
            [gap.task, gap.mteb_task, f"{gap.ours:.5f}", f"{gap.published:.5f}", f"{gap.gap:+.5f}"]
            for gap in alike
        ]
        differs = dict.fromkeys(str(difference) for gap in alike for difference in gap.differs)
        unknown = dict.fromkeys(what for gap in alike for what in gap.unknown)
        agrees = [what for what in alike[0].agrees if what not in unknown]
        notes = [f"Differs in {line}." for line in differs] or ["Nothing is known to differ."]
        if agrees:
            notes.append(f"The same: {', '.join(agrees)}.")
        if unknown:
            notes.append(f"Not stated by both: {', '.join(unknown)}.")
        title = f"{metric_title(metric)} of {name}, beside that of {model} ({PUBLISHED_MARK})"
        yield Section(title, Table(["task", "in MTEB", ">ours", ">published", ">gap"], rows), notes)


def records(beside: Beside, first_table: int) -> Iterator[dict[str, Any]]:
    """Yield each line under the keys of `show`'s own rows. The tables are numbered on."""
    for number, table in enumerate(beside.tables, first_table):
        for line in table.lines:
            yield {
                "name": line.name,
                "index": line.index,
                "protocol": PROTOCOL,
                "metric": table.metric,
                "value": line.value,
                "interval": None,
                "bytes_per_page": None,
                "result_id": line.result_id,
                "path": line.path,
                "table": number,
                "benchmark": table.benchmark,
                "queries": table.queries,
                "trusted": line.trusted,
                "published": line.published,
                "dataset_revision": table.revision,
            }


def table_records(beside: Beside, first_table: int) -> Iterator[dict[str, Any]]:
    """Yield each table under the keys of `show`'s own tables. None of them makes a choice."""
    for number, table in enumerate(beside.tables, first_table):
        yield {
            "table": number,
            "benchmark": table.benchmark,
            "protocol": PROTOCOL,
            "choice": None,
            "conclusion": " ".join(_ranking(table).notes),
            "too_few_queries": False,
        }


def _ranking(table: Ranked) -> Section:
    rows = [[_name(line), f"{line.value:.4f}", _source(line)] for line in table.lines]
    headers = ["system", f">{metric_title(table.metric)}", "source"]
    facts = [counted(table.queries, "query")] if table.queries else []
    if not table.has_ours:
        facts = [f"{fact} (inferred)" for fact in facts]
        facts.append(f"data {table.revision[:8]}" if table.revision else "data not stated")
    notes = [f"Not ranked with your results: {table.apart}."] if table.apart else []
    title = f"{table.benchmark}: {', '.join(facts)}, {PROTOCOL} protocol"
    return Section(title, Table(headers, rows), notes)


def _name(line: Line) -> str:
    return line.name if line.published else f"{line.name}, {line.index}"


def _source(line: Line) -> str:
    if line.published:
        return PUBLISHED_MARK
    return "yours" if line.trusted else f"signed {UNTRUSTED_MARK}"

"""Puts a report's sections in the order in which a reader with one minute needs them."""

from collections.abc import Iterator, Mapping, Sequence

from vdrfreeze.catalog import identity
from vdrfreeze.report.document import Block, Heading, Paragraph
from vdrfreeze.report.leaderboard import names, tables
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.report.page import breakdown, provenance, queries, trade_off
from vdrfreeze.report.page.provenance import Checked
from vdrfreeze.report.page.queries import ReportContent


def title(results: Sequence[Checked]) -> str:
    """Name the report after its benchmarks."""
    families = dict.fromkeys(
        identity.shown_name(task.spec.name.partition("/")[0], task)
        for result, _ in results
        for task in result.manifest.tasks
    )
    return f"Retrieval on {', '.join(families)}"


def blocks(
    standings: Sequence[Standing], results: Sequence[Checked], contents: Mapping[int, ReportContent]
) -> Iterator[Block]:
    """Yield the whole report. `contents` has the queries and pages of tables, by their place."""
    verification = provenance.verification_line(results)
    is_verified = verification.tone == "good"
    first = standings[0]
    if not is_verified:
        yield verification
    yield from _decision(first)
    if is_verified:
        yield verification
    if len(standings) > 1:
        others = "; ".join(tables.title(board) for board, _ in standings[1:4])
        more = f"; and {len(standings) - 4:,} more" if len(standings) > 4 else ""
        yield Paragraph(f"Ranked apart, further down: {others}{more}.", "quiet")
    yield from _evidence(first, contents.get(0), level=2)
    for place, standing in enumerate(standings[1:], 1):
        yield Heading(
            f"Ranked apart: {standing.board.group.title}, {standing.board.group.protocol}"
        )
        yield from _decision(standing)
        if not standing.board.group.variant:
            yield from _evidence(standing, contents.get(place), level=3)
    yield from breakdown.simulated_scenes([result for result, _ in results])
    yield from provenance.section(sorted(results, key=lambda one: names.sort_key(one.result.name)))


def _decision(standing: Standing) -> Iterator[Block]:
    board, choice = standing
    yield Paragraph(tables.title(board), "quiet")
    yield Paragraph(choice.headline, "lead")
    if choice.reasons:
        yield Paragraph(" ".join(choice.reasons), "reasons")
    chosen = [place for place, row in enumerate(board.rows) if row is choice.row]
    yield tables.ranking(board)._replace(chosen=chosen)
    if legend := " ".join(tables.legend(board)):
        yield Paragraph(legend, "quiet")


def _evidence(standing: Standing, content: ReportContent | None, level: int) -> Iterator[Block]:
    board = standing.board
    yield from trade_off.section(standing, level)
    yield from trade_off.time_section(standing, level)
    parts = [*breakdown.tasks(board), *breakdown.facets(board)]
    yield Heading("Tasks and facets" if parts else "In detail", level)
    yield from parts
    yield from breakdown.other_metrics(board)
    yield from breakdown.compression_damage(board, content.texts if content else {})
    if content and content.listed:
        yield from queries.section(board, content, level)

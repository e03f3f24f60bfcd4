"""Prints the outcomes of `compare`, `explain` and `search`."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.cli.terminal import Styled
from vdrfreeze.cli.views import data_view
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.report import inputs
from vdrfreeze.workflows.search import SearchOutcome

if TYPE_CHECKING:
    from vdrfreeze.report.comparison import Difference, Move
    from vdrfreeze.retrieval.heat import TokenMatch
    from vdrfreeze.workflows.compare import Compared
    from vdrfreeze.workflows.explain import Explained

MAX_ROWS = 10
QUERY_WIDTH = 100
INDENT = 5


def show(compared: "Compared") -> None:
    """Print the differences with their tests, and then which inputs differ. A gain is positive."""
    headers = [metric_title(compared.metric), ">queries", ">A", ">B", ">B - A", ">95% interval"]
    terminal.show_table([*headers, ">p (Holm)"], _difference_rows(compared.differences))
    terminal.show((compared.differences[0].method, "dim"))
    if not any(row.is_significant for row in compared.differences):
        terminal.show(("No difference here is larger than chance would give.", "dim"))

    terminal.show()
    for label, side in (("A", compared.a), ("B", compared.b)):
        terminal.show_field(label, terminal.Verbatim(side.path), f"  {side.index}  {side.protocol}")
    terminal.show_list(
        "Task", (f"{name} ({identity.BORROWED})" for name in compared.borrowed_names)
    )
    if compared.model_labelled:
        terminal.show_field(
            "Labels", "model-labelled: `show` corrects such scores, and this does not"
        )
    terminal.show_list("Differs", inputs.sum_up(compared.inputs) or ["nothing in the inputs"])
    if any(compared.unpaired):
        left_out = "{:,} of A's queries and {:,} of B's, which the other does not ask"
        terminal.show_field("Left out", left_out.format(*compared.unpaired))
    damage = compared.damage
    terminal.show_field(
        "Top 3",
        f"A has a right page there for {counted(damage.in_top_3, 'query')}. B has for "
        f"{damage.stayed_in_top_3:,} of those, and none in its top 10 for {len(damage.fell):,}",
    )
    if len(damage.loss_by_domain) > 1:
        worst = list(damage.loss_by_domain.items())[:MAX_ROWS]
        terminal.show_list("B - A", (f"{0 - loss:+.4f}  {domain}" for domain, loss in worst))


def show_moves(compared: "Compared", text_of: Callable[["Move"], str | None]) -> None:
    """Print the queries that fell and those that moved most, by their text where it is known."""
    has_tasks = len({row.task for row in compared.differences}) > 1
    for title, moves in (("fell", compared.damage.fell), ("moved most", compared.moved)):
        rows = []
        for move in moves[:MAX_ROWS]:
            name = f"{move.task} {move.query}" if has_tasks else move.query
            if text := text_of(move):
                name += f": {textwrap.shorten(text, QUERY_WIDTH, placeholder='...')}"
            ranks = [str(rank or "not found") for rank in (move.rank_a, move.rank_b)]
            rows.append([name, f"{move.difference:+.4f}", *ranks])
        if rows:
            terminal.show()
            terminal.show_table([f"query that {title}", ">B - A", ">rank A", ">rank B"], rows)
        if len(moves) > MAX_ROWS:
            terminal.show(("--json lists more.", "dim"))


def show_matches(explained: "Explained") -> None:
    """Print where each of the query's tokens matched the page, under each index."""
    terminal.show_field("Query", explained.text)
    terminal.show_field("Page", f"{explained.page}, grade {explained.grade}")
    terminal.show()
    headers = ["token"]
    rows = [[token] for token in explained.tokens]
    total = ["score"]
    for panel in explained.indexes:
        headers += [f">{panel.index}", "at x, y"]
        for row, match in zip(rows, panel.matches, strict=True):
            row += [f"{match.cosine:.3f}", _position(match)]
        total += [f"{panel.score:.3f}", f"rank {panel.rank or '-'}"]
    terminal.show_table(headers, [*rows, None, total])
    terminal.show()
    if first := explained.first:
        terminal.show_field("First", f"{first.page}, grade {first.grade}, {first.panel.caption}")
    terminal.show_path("Picture", explained.path)


def _position(match: "TokenMatch") -> str:
    position = "{:.2f}, {:.2f}".format(*match.position) if match.position else "context"
    return f"{position} (1 of {match.cluster_size})" if match.cluster_size > 1 else position


def _difference_rows(differences: Sequence["Difference"]) -> Iterator[list[Styled]]:
    """Yield each task's row, and below it a heading for each facet and a row for each value."""
    heading = None
    for row in differences:
        facet, _, value = (row.facet or "").partition("=")
        if facet and facet != heading:
            yield [(f" {facet}", "dim"), *[""] * 6]
        heading = facet
        yield [f"  {value}" if facet else (row.task, "bold"), *_figures(row)]


def _figures(row: "Difference") -> list[Styled]:
    style = ""
    if row.is_significant:
        style = "bold green" if row.difference > 0 else "bold red"
    return [
        f"{row.queries:,}",
        f"{row.a:.4f}",
        f"{row.b:.4f}",
        (f"{row.difference:+.4f}", style),
        "{:+.3f} {:+.3f}".format(*row.interval),
        (f"{row.p_corrected:.3f}", style),
    ]


def show_hits(found: SearchOutcome) -> None:
    """Print each hit's rank, page and score, with its snippet below."""
    searched = f"{counted(found.pages, 'page')} of {found.task}"
    terminal.show((f"{searched}, by {found.system} with the index {found.index}", "dim"))
    for rank, hit in enumerate(found.hits, 1):
        terminal.show()
        score = (f"  {hit.score:,.4f}", "dim")
        terminal.show(f"{rank:>3}. ", terminal.Verbatim(hit.page, "bold"), score, hang=INDENT)
        if hit.snippet:
            terminal.show(" " * INDENT, hit.snippet, hang=INDENT)
    if not found.hits:
        terminal.show("No page matches the query.")
    if found.findings or found.picture:
        terminal.show()
    data_view.show_findings([(found.task, found.findings)], examples=0)
    if found.picture:
        terminal.show_path("Picture", found.picture)

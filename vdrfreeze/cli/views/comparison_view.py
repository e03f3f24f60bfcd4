"""Prints the outcomes of `compare` and `explain`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vdrfreeze.catalog import identity
from vdrfreeze.cli import terminal
from vdrfreeze.cli.terminal import Styled

if TYPE_CHECKING:
    from vdrfreeze.report.comparison import Difference, Move
    from vdrfreeze.report.heat import Match
    from vdrfreeze.workflows.compare import Compared
    from vdrfreeze.workflows.explain import Explained

MAX_ROWS = 10


def show(compared: "Compared") -> None:
    """Print which inputs differ, the differences with their tests, and the queries that moved."""
    for label, side in (("A", compared.a), ("B", compared.b)):
        terminal.show_field(label, f"{side.path}  {side.index}  {side.protocol}")
    for number, name in enumerate(compared.borrowed_names):
        terminal.show_field("" if number else "Task", f"{name} ({identity.BORROWED})")
    changes = [str(change) for change in compared.inputs] or ["nothing in the inputs"]
    for number, change in enumerate(changes):
        terminal.show_field("" if number else "Differs", change)
    terminal.show()
    headers = [compared.metric, ">queries", ">A", ">B", ">B - A", ">95% interval", ">p (Holm)"]
    terminal.show_table(headers, map(_difference_row, compared.differences))
    if not any(row.is_significant for row in compared.differences):
        terminal.show(("No difference here is larger than chance would give.", "dim"))

    damage = compared.damage
    terminal.show()
    stayed = f"{damage.stayed_in_top_3:,} of {damage.in_top_3:,} stayed"
    terminal.show_field("Top 3", f"{stayed}, and {len(damage.fell):,} fell outside the top 10")
    for number, (domain, loss) in enumerate(list(damage.loss_by_domain.items())[:MAX_ROWS]):
        terminal.show_field("" if number else "Loss", f"{loss:+.4f}  {domain}")
    _show_moves("fell", damage.fell)
    _show_moves("moved most", compared.moved)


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
    terminal.show_field("Picture", explained.path)


def _position(match: "Match") -> str:
    position = "{:.2f}, {:.2f}".format(*match.position) if match.position else "context"
    return f"{position} (1 of {match.cluster_size})" if match.cluster_size > 1 else position


def _difference_row(row: "Difference") -> list[Styled]:
    style = ""
    if row.is_significant:
        style = "bold green" if row.difference > 0 else "bold red"
    return [
        f"  {row.facet}" if row.facet else row.task,
        f"{row.queries:,}",
        f"{row.a:.4f}",
        f"{row.b:.4f}",
        (f"{row.difference:+.4f}", style),
        "{:+.3f} {:+.3f}".format(*row.interval),
        (f"{row.p_corrected:.3f}", style),
    ]


def _show_moves(title: str, moves: Sequence["Move"]) -> None:
    rows = [
        [m.query, m.task, f"{m.difference:+.4f}", str(m.rank_a or ">100"), str(m.rank_b or ">100")]
        for m in moves[:MAX_ROWS]
    ]
    if rows:
        terminal.show()
        terminal.show_table(
            [f"query that {title}", "task", ">B - A", ">rank in A", ">rank in B"], rows
        )
    if len(moves) > MAX_ROWS:
        terminal.show(("--json lists more.", "dim"))

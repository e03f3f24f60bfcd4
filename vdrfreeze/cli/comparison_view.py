"""How a comparison, and an explanation, are shown."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vdrfreeze.cli import terminal
from vdrfreeze.cli.terminal import Styled

if TYPE_CHECKING:
    from vdrfreeze.report.comparison import Difference, Move
    from vdrfreeze.workflows.comparing import Compared
    from vdrfreeze.workflows.explaining import Explained

MAX_ROWS = 10


def show(compared: "Compared") -> None:
    for label, side in (("A", compared.a), ("B", compared.b)):
        terminal.show_field(label, f"{side.path}  {side.index}  {side.protocol}")
    for place, change in enumerate(list(map(str, compared.inputs)) or ["nothing in the inputs"]):
        terminal.show_field("" if place else "Differs", change)
    terminal.show()
    headers = [compared.metric, ">queries", ">A", ">B", ">B - A", ">95% interval", ">p (Holm)"]
    terminal.show_table(headers, map(_row, compared.differences))
    if not any(row.is_significant for row in compared.differences):
        terminal.show(("No difference here is larger than chance would give.", "dim"))

    damage = compared.damage
    terminal.show()
    stayed = f"{damage.stayed_in_top_3:,} of {damage.in_top_3:,} stayed"
    terminal.show_field("Top 3", f"{stayed}, and {len(damage.fell):,} fell outside the top 10")
    for place, (domain, loss) in enumerate(list(damage.loss_by_domain.items())[:MAX_ROWS]):
        terminal.show_field("" if place else "Loss", f"{loss:+.4f}  {domain}")
    _show_moves("fell", damage.fell)
    _show_moves("moved most", compared.moved)


def show_matches(explained: "Explained") -> None:
    terminal.show_field("Query", explained.text)
    terminal.show_field("Page", f"{explained.page}, grade {explained.grade}")
    terminal.show()
    headers, rows = ["token"], [[token] for token in explained.tokens]
    for panel in explained.indexes:
        headers += [f">{panel.index}", "at x, y"]
        for row, match in zip(rows, panel.matches, strict=True):
            place = "{:.2f}, {:.2f}".format(*match.position) if match.position else "context"
            row += [
                f"{match.cosine:.3f}",
                place + f" (1 of {match.cluster_size})" * (match.cluster_size > 1),
            ]
    total = [
        cell for p in explained.indexes for cell in (f"{p.score:.3f}", f"rank {p.rank or '-'}")
    ]
    terminal.show_table(headers, [*rows, None, ["score", *total]])
    terminal.show()
    terminal.show_field("Picture", explained.path)


def _row(row: "Difference") -> list[Styled]:
    style = ("bold green" if row.difference > 0 else "bold red") if row.is_significant else ""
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

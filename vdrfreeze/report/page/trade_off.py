"""The report's sections on quality against size and against time: plots, and their tables."""

from collections.abc import Iterator

from vdrfreeze.metrics.derived import GIB_PER_MILLION, metric_title
from vdrfreeze.report.document import Block, Figure, Fold, Heading, Paragraph, Table
from vdrfreeze.report.leaderboard import names, tables
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.report.page import plot
from vdrfreeze.report.page.plot import Point

COLOURS = 6  # the style sheet has --system-0 and so on


def section(standing: Standing, level: int) -> Iterator[Block]:
    """Yield the plot of all rows. If they do not differ in size, it lists them by name."""
    board = standing.board
    metric = metric_title(board.metric)
    points = _points(standing)
    if len({point.size for point in points}) == 1:
        if len(points) > 1:
            by_name = sorted(points, key=lambda point: names.sort_key(point.label))
            sizes = "All have the same size" if points[0].size else "None has a size"
            # The heading is part of the figure, so that Markdown leaves out both.
            heading = f"<h{level}>Quality, system by system</h{level}>"
            drawing = plot.draw_by_name(by_name, metric)
            yield Figure(heading + drawing, f"{sizes}. The lines are 95% intervals.")
        return

    yield Heading("Quality against size", level)
    yield Figure(
        plot.draw(points, metric, plot.SIZE),
        "Higher and further left is better. The vertical lines are 95% intervals, and the dashed "
        "line is the Pareto front: nothing is both smaller and better than a point on it.",
    )
    rows = [
        [
            row.name,
            row.index,
            f"{row.score:.4f}",
            "-" if (share := row.figures["overlap_with_full"]) is None else f"{share:.1%}",
            f"{point.size * GIB_PER_MILLION:,.2f}" if point.size else "-",
            "yes" if plot.is_on_front(point, points) else "",
        ]
        for row, point in zip(board.rows, points, strict=True)
    ]
    ranked_by = metric if board.rows[0].corrected is None else f"corrected {metric}"
    figures = [f">{ranked_by}", ">top 10 shared with full", ">GiB per million pages"]
    headers = ["system", "index", *figures, "Pareto front"]
    yield Fold("The points, with the size of a million pages", [Table(headers, rows)])


def time_section(standing: Standing, level: int) -> Iterator[Block]:
    """Yield the plot of quality against a query's time, and the table of all other costs."""
    board = standing.board
    costs = tables.costs(board)
    if costs is None:
        return
    yield Heading("Time and money", level)
    times = map(board.seconds, board.rows)
    points = [
        one._replace(size=time or None) for one, time in zip(_points(standing), times, strict=True)
    ]
    if len({point.size for point in points} - {None}) > 1:
        drawing = plot.draw(points, metric_title(board.metric), plot.TIME)
        yield Figure(drawing, "Nothing is both quicker and better than a point on the dashed line.")
    yield costs
    yield Paragraph(tables.costs_legend(board), "quiet")


def _points(standing: Standing) -> list[Point]:
    board, choice = standing
    systems = list(dict.fromkeys(row.name for row in board.rows))
    points = []
    for row in board.rows:
        has_several = sum(other.name == row.name for other in board.rows) > 1
        label = f"{row.name} {row.index}" if has_several else row.name
        colour = systems.index(row.name) if len(systems) <= COLOURS else 0
        points.append(
            Point(
                label=row.index if len(systems) == 1 else label,
                size=row.bytes_per_page or None,
                quality=row.score,
                interval=row.score_interval,
                colour=colour,
                is_chosen=row is choice.row,
            )
        )
    return points

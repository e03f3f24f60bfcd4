"""Shows tables of systems, each followed by the choice. `eval`, `run` and `show` end with it."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from vdrfreeze.cli import terminal
from vdrfreeze.progress import Reporter
from vdrfreeze.report.document import Section, Table
from vdrfreeze.report.leaderboard import tables
from vdrfreeze.report.leaderboard.board import Board
from vdrfreeze.report.leaderboard.tables import Standing
from vdrfreeze.workflows import show as workflow

GAP = 2  # the characters between two columns
FIGURE_WIDTH = 6
NAME_WIDTH = 16  # below which columns are left out, in this order:
DISPENSABLE = (">95% interval", ">p")


def show_results(folders: Sequence[Path], metrics: Sequence[str] = ()) -> None:
    """Print the table of results that were just made, for each of `metrics` or for the usual."""
    chosen: Sequence[str | None] = metrics or [None]
    for metric in chosen:
        terminal.show()
        standings = workflow.show(folders, workflow.ShowOptions(None, metric), Reporter()).standings
        rows = (row for board, _ in standings for row in board.rows)
        is_priced = any(
            row.figures["cost_per_query"] or row.figures["cost_per_page"] for row in rows
        )
        show(standings, with_costs=is_priced or terminal.is_verbose())


def show(standings: Sequence[Standing], with_costs: bool = False) -> None:
    """Print each table, its tasks if it has several, and its choice."""
    for number, (board, choice) in enumerate(standings):
        if number:
            terminal.show()
        terminal.show((tables.title(board), "bold"))
        terminal.show()
        chosen = [row is choice.row for row in board.rows]
        _show_table(tables.ranking(board), chosen)
        for sentence in tables.legend(board):
            terminal.show((sentence, "dim"))
        for tasks in _tasks_that_fit(board) if len(board.values) > 1 else ():
            terminal.show()
            _show_table(tables.by_task(board, tasks), chosen)
        if with_costs and (costs := tables.costs(board)):
            terminal.show()
            _show_table(costs, chosen)
            terminal.show((tables.costs_legend(board), "dim"))
        terminal.show()
        terminal.show((choice.headline, "bold"))
        for reason in choice.reasons:
            terminal.show(f"- {reason}", hang=2)


def show_sections(sections: Iterable[Section], follows_a_table: bool = False) -> None:
    """Print tables of published scores or of gaps, each with its title and its notes."""
    for number, (title, table, notes) in enumerate(sections):
        if number or follows_a_table:
            terminal.show()
        terminal.show((title, "bold"))
        terminal.show()
        terminal.show_table(table.headers, table.rows)
        for note in notes:
            terminal.show(note, hang=2)


def _show_table(table: Table, chosen: Sequence[bool]) -> None:
    widths = _widths(table)
    if (
        table.headers[1] == "index"
        and sum(widths) + GAP * (len(widths) - 1) > terminal.console().width
    ):
        # In one column, a long name and its index have the room to wrap at words.
        merged = [
            [f"{name}, {index}".removesuffix(", -"), *figures]
            for name, index, *figures in table.rows
        ]
        table = Table(["system, index", *table.headers[2:]], merged)
    widths = _widths(table)
    for header in DISPENSABLE:
        room = terminal.console().width - sum(widths[1:]) - GAP * (len(widths) - 1)
        if header in table.headers and room < min(widths[0], NAME_WIDTH):
            place = table.headers.index(header)
            del widths[place]
            header_row, *rows_left = (
                [*row[:place], *row[place + 1 :]] for row in (table.headers, *table.rows)
            )
            table = Table(header_row, rows_left)
    styles = ["bold" if is_chosen else "" for is_chosen in chosen]
    rows = [[(cell, style) for cell in row] for row, style in zip(table.rows, styles, strict=True)]
    terminal.show_table(table.headers, rows)


def _widths(table: Table) -> list[int]:
    headers = [header.removeprefix(">") for header in table.headers]
    return [max(map(len, column)) for column in zip(headers, *table.rows, strict=True)]


def _tasks_that_fit(board: Board) -> Iterator[list[str]]:
    """Split the tasks into runs whose columns fit the terminal beside the systems' names."""
    width = terminal.console().width
    names = max(len(row.name) for row in board.rows) + max(len(row.index) for row in board.rows)
    room = width - min(names + GAP, width // 2)
    run: list[str] = []
    used = 0
    for task, header in tables.short_task_names(board).items():
        needed = max(FIGURE_WIDTH, *map(len, header.split())) + GAP
        if run and used + needed > room:
            yield run
            run = []
            used = 0
        run.append(task)
        used += needed
    yield run

"""Says which of two rows is the lighter to run: by time and money, then size, then simplicity."""

from math import inf
from typing import NamedTuple

from vdrfreeze.report.columns import duration, size
from vdrfreeze.report.leaderboard.board import Board, Row

MUCH = 3  # times
NOTICED_SECONDS = 0.02  # a smaller difference matters to nobody, and may be noise


class Budget(NamedTuple):
    """The most that a row may take."""

    bytes_per_page: float | None = None
    seconds_per_query: float | None = None

    def __str__(self) -> str:
        limits = [f"{size(one)} a page" for one in self[:1] if one is not None]
        limits += [f"{duration(one)} a query" for one in self[1:] if one is not None]
        return " and ".join(limits)

    def shares(self, board: Board, row: Row) -> float:
        """Return the largest share of a limit that a row takes, which is infinite if unknown."""
        seconds = board.seconds(row)
        taken = (space(row), inf if seconds is None else seconds)
        return max(own / limit for own, limit in zip(taken, self, strict=True) if limit)


def space(row: Row) -> float:
    """Return a row's size for comparing, in which a row that has none comes last."""
    if row.bytes_per_page is None:
        return inf
    return row.bytes_per_page + (row.passes_most_on and (row.rescore_bytes_per_page or inf))


def order(row: Row) -> tuple[float, int]:
    """Sort rows that are about as quick: the smaller first, and then the simpler."""
    return space(row), row.systems


def running_excess(board: Board, row: Row, other: Row) -> str | None:
    """Say how much slower or dearer a row is than another, if it is much."""
    own, theirs = board.seconds(row), board.seconds(other)
    if own and theirs and own >= MUCH * theirs and own - theirs > NOTICED_SECONDS:
        return f"takes {_times(own, theirs)} as long"
    own, theirs = (one.figures["cost_per_query"] for one in (row, other))
    if own and theirs and own >= MUCH * theirs:
        return f"costs {_times(own, theirs)} as much"
    return None


def excess(board: Board, row: Row, other: Row) -> str | None:
    """Say how a row is much heavier than another, if it is."""
    if not is_lighter(board, other, row):
        return None
    is_larger = MUCH * space(other) <= space(row) < inf
    return running_excess(board, row, other) or (
        f"takes {_times(space(row), space(other))} the space" if is_larger else None
    )


def is_lighter(board: Board, row: Row, other: Row) -> bool:
    """Say whether a row is to be preferred to another that is as good."""
    if running_excess(board, row, other):
        return False
    return bool(running_excess(board, other, row)) or order(row) < order(other)


def _times(more: float, less: float) -> str:
    ratio = more / less
    return f"{float(f'{ratio:.2g}') if ratio >= 1000 else ratio:,.0f} times"

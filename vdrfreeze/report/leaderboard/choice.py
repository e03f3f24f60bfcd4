"""Says which row of a table to choose, and what the queries are too few to tell.

A smaller index is chosen only if it is shown to be no worse than the best by more than a margin,
which is a test of non-inferiority. A difference that is merely not significant shows nothing.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vdrfreeze.metrics import uncertainty
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.report.leaderboard.board import SEED, Board, Row

MARGIN = 0.02  # in the metric's own units
FEW_QUERIES = 30  # below this, a bootstrap's intervals are too narrow


class Choice(NamedTuple):
    """The row to choose, if any will do, and the reasons in whole sentences."""

    row: Row | None
    headline: str
    reasons: list[str]
    too_few_queries: bool  # more queries could change the choice


def choose(board: Board, margin: float = MARGIN, budget: float | None = None) -> Choice:
    """Choose the smallest index within `margin` of the best, or the best within `budget`.

    `budget` is in bytes a page. A row that has no size is within no budget.
    """
    if budget is not None:
        choice = _best_within(board, budget)
    elif len(board.rows) > 1:
        choice = _smallest_within(board, margin)
    else:
        choice = Choice(board.rows[0], _best(board), [], False)
    doubts = list(_doubts(board, margin, choice.too_few_queries))
    if choice.row and not choice.row.trusted:
        choice.reasons.append(f"No trusted key signed the result of {choice.row.name}.")
    return choice._replace(
        reasons=choice.reasons + doubts, too_few_queries=choice.too_few_queries or bool(doubts)
    )


def size(bytes_per_page: float) -> str:
    """Return a size in decimal units, to three digits, as in "12.3 kB"."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if bytes_per_page >= 0.9995 * factor:
            return f"{bytes_per_page / factor:.3g} {unit}"
    return f"{bytes_per_page:.3g} B"


def _best(board: Board) -> str:
    best = board.rows[0]
    verb = "scores" if len(board.rows) == 1 else "scores highest:"
    return f"{board.label(best)} {verb} {_figures(best)}."


def _best_within(board: Board, budget: float) -> Choice:
    sized = [row for row in board.rows if row.bytes_per_page is not None]
    fitting = [row for row in sized if _size(row) <= budget]
    limit = f"{size(budget)} a page"
    reasons = [] if fitting[:1] == board.rows[:1] else [_best(board)]
    if unsized := len(board.rows) - len(sized):
        reasons.append(f"The budget leaves out {counted(unsized, 'row')} with no size.")
    if fitting:
        headline = f"Within {limit}, the best is {board.label(fitting[0])}: {_figures(fitting[0])}."
        return Choice(fitting[0], headline, reasons, False)
    if sized:
        smallest = min(sized, key=_size)
        reasons.insert(0, f"The smallest is {board.label(smallest)}: {_figures(smallest)}.")
    return Choice(None, f"No index fits within {limit}.", reasons, False)


def _smallest_within(board: Board, margin: float) -> Choice:
    best = board.rows[0]
    contenders = _contenders(board, margin)
    cleared = [(row, loss) for row, loss in contenders if loss <= margin]
    within = f"within a margin of {margin:g} of the best"
    if cleared:
        chosen, loss = cleared[0]
        headline = f"Choose {board.label(chosen)}: {_figures(chosen)}."
        bound = f"at {uncertainty.CONFIDENCE:.0%} confidence it loses at most {loss:.3f}"
        reasons = [f"It is the smallest index that is {within}: {bound}.", _best(board)]
    else:
        chosen = best
        headline = f"Choose {board.label(best)}: {_figures(best)}."
        reasons = list(_why_the_best(board, within))
    undecided = [(row, loss) for row, loss in contenders if _size(row) < _size(chosen)]
    if undecided:
        # The smallest of those that look good enough, or else the nearest to that.
        row, loss = min(undecided, key=lambda one: max(margin, best.value - one[0].value))
        reasons.append(
            f"There are too few queries ({board.queries:,}) to tell whether {board.label(row)} "
            f"would do, at {size(_size(row))} a page: it loses {best.value - row.value:.3f} "
            f"here, and may lose up to {loss:.3f}."
        )
    return Choice(chosen, headline, reasons, bool(undecided))


def _why_the_best(board: Board, within: str) -> Iterator[str]:
    best = board.rows[0]
    smaller = [row for row in board.rows if _size(row) < _size(best)]
    if not smaller:
        yield "It scores highest" + (", and no index is smaller." if best.bytes_per_page else ".")
    elif best.bytes_per_page:
        yield f"It scores highest, and no smaller index is shown to be {within}."
    else:
        yield f"It scores highest but has no size, and no index with one is shown to be {within}."
        yield f"The best of those is {board.label(smaller[0])}: {_figures(smaller[0])}."


def _contenders(board: Board, margin: float) -> list[tuple[Row, float]]:
    """Return the rows that are smaller than the best, smallest first, each with its largest loss.

    Those whose whole interval lies beyond the margin are left out, and need no correction.
    """
    losses = board.resampled[:, [0]] - board.resampled
    intervals = uncertainty.percentiles(losses)
    places = [
        place
        for place, row in enumerate(board.rows)
        if _size(row) < _size(board.rows[0]) and intervals[place][0] <= margin
    ]
    if not places:
        return []
    tasks = zip(board.group.weights, board.values, strict=True)
    query_weight = max(weight / len(values) for weight, values in tasks)
    bounds = uncertainty.largest_losses(losses[:, places], query_weight, SEED)
    rows = [board.rows[place] for place in places]
    return sorted(zip(rows, bounds, strict=True), key=lambda one: _size(one[0]))


def _doubts(board: Board, margin: float, has_said_so: bool) -> Iterator[str]:
    """Yield what else these queries cannot settle."""
    too_few = f"There are too few queries ({board.queries:,})"
    tied = [place for place, row in enumerate(board.rows) if place and row.tied_with_best]
    intervals = uncertainty.percentiles(board.resampled[:, [0]] - board.resampled[:, tied])
    if not has_said_so and any(high > margin for _, high in intervals):
        others = _listed(board, [board.rows[place] for place in tied])
        yield f"{too_few} to tell the best from {others}."
    elif not has_said_so and board.queries < FEW_QUERIES:
        yield f"{too_few} to tell small differences."
    if board.queries < FEW_QUERIES:
        yield f"Below {FEW_QUERIES} queries, even the intervals are rough."


def _listed(board: Board, rows: Sequence[Row]) -> str:
    return " or ".join(map(board.label, rows)) if len(rows) <= 2 else f"{len(rows):,} other rows"


def _figures(row: Row) -> str:
    score = f"{metric_title(row.metric)} {row.value:.4f}"
    if not row.bytes_per_page:
        return score
    on_disk = f" (and {size(n)} on disk)" if (n := row.rescore_bytes_per_page) else ""
    return f"{score} at {size(row.bytes_per_page)} a page{on_disk}"


def _size(row: Row) -> float:
    """Return a row's size for comparing, in which a row that has none comes last."""
    return float("inf") if row.bytes_per_page is None else row.bytes_per_page

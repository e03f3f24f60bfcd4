"""Says which row of a table to choose, and what the queries are too few to tell.

A smaller index is chosen only if it is shown to be no worse than the best by more than a margin,
which is a test of non-inferiority. A difference that is merely not significant shows nothing. So
where a much smaller index is neither cleared nor beaten, there is no clear winner.
"""

import shlex
from collections.abc import Iterator, Sequence
from math import inf
from typing import NamedTuple

from vdrfreeze.metrics import uncertainty
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.report.columns import size
from vdrfreeze.report.leaderboard.board import Board, Row

MARGIN = 0.02  # in the metric's own units
FEW_QUERIES = 30  # below this, only large differences show
MUCH_SMALLER = 3  # times
SETTLING_ERRORS = 2.8  # the standard errors at which a test at 5% finds a gap 4 times in 5


class Choice(NamedTuple):
    """The row to choose, if any will do, and the reasons in whole sentences."""

    row: Row | None
    headline: str
    reasons: list[str]
    too_few_queries: bool  # more queries could change the choice
    is_clear: bool = True  # no much smaller index is still in the running
    held_out: float | None = None  # what choosing scores on queries that did not choose

    @property
    def is_decided(self) -> bool:
        """Whether a row is chosen, and is the clear winner."""
        return self.row is not None and self.is_clear


def choose(board: Board, margin: float = MARGIN, budget: float | None = None) -> Choice:
    """Choose the smallest index within `margin` of the best, or the best within `budget`.

    `budget` is in bytes a page. A row that has no size is within no budget.
    """
    if len(board.rows) > 1 and not board.rows[0].score:
        advice = "Check that the judgments name the right pages."
        return Choice(None, "No system finds any relevant page.", [advice], False)
    if left_out := [row for row in board.rows if row.less_judged]:
        return _not_yet(board, left_out)
    if budget is not None:
        choice = _best_within(board, budget)
    elif len(board.rows) > 1:
        choice = _smallest_within(board, margin)
    else:
        choice = Choice(board.rows[0], _best(board), [], False)
    doubts = list(_doubts(board, margin, choice.too_few_queries))
    held_out = _held_out(board, choice.row, margin, budget)
    if held_out is not None:
        choice.reasons.append(
            "These queries made the choice, so its score is no independent result. Choosing on "
            f"some of them, which may pick another row, scores {held_out:.4f} on those held out."
        )
    choice.reasons.extend(_untested_first_stages(board))
    if choice.row and not choice.row.trusted:
        choice.reasons.append(f"No trusted key signed the result of {choice.row.name}.")
    reasons = [*choice.reasons, *doubts, board.sample.units.caveat]
    return choice._replace(
        reasons=list(filter(None, reasons)),
        too_few_queries=choice.too_few_queries or bool(doubts),
        held_out=held_out,
    )


def _not_yet(board: Board, left_out: Sequence[Row]) -> Choice:
    """Make no choice while some rows' top pages have not been judged as the others' have."""
    share = min(row.figures["judged"] or 0 for row in left_out)
    folders = shlex.join(dict.fromkeys(row.path for row in left_out))
    reasons = [
        f"As little as {share:.0%} of its top 10 has a grade, and a page with none counts as not "
        f"relevant. Run `vdrfreeze judge {folders} --model MODEL` or `vdrfreeze label {folders}`, "
        "and then score all systems again."
    ]
    headline = f"No choice yet: {_listed(board, left_out)} is less judged than the others."
    return Choice(None, headline, reasons, False, is_clear=False)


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
    rivals = [
        (row, loss)
        for row, loss in undecided
        if row.tied_with_best and MUCH_SMALLER * _size(row) <= _size(chosen) < inf
    ]
    if undecided:
        # The smallest of those that look good enough, or else the nearest to that.
        row, loss = min(rivals or undecided, key=lambda one: max(margin, best.score - one[0].score))
        if rivals:
            return _no_clear_winner(board, chosen, row, loss, margin)
        reasons.append(
            f"There are too few {board.sample.units.shortage} to tell whether {board.label(row)} "
            f"would do, at {size(_size(row))} a page: it loses {best.score - row.score:.3f} "
            f"here, and may lose up to {loss:.3f}."
        )
    return Choice(chosen, headline, reasons, bool(undecided))


def _no_clear_winner(board: Board, leader: Row, rival: Row, loss: float, margin: float) -> Choice:
    """Ship the much smaller `rival` if it trails by no more than the margin here."""
    ahead, behind = board.label(leader), board.label(rival)
    gap = board.rows[0].score - rival.score
    shipped = rival if gap <= margin else leader
    headline = (
        f"There is no clear winner between {ahead} and {behind}. "
        f"We would ship {board.label(shipped)}: {_figures(shipped)}."
    )
    times = f"{_size(leader) / _size(rival):,.0f} times"
    if shipped is rival:
        why = (
            f"It trails the best by {gap:.3f}, which is within the margin of {margin:g} and could "
            f"be chance, though it may lose up to {loss:.3f}. {ahead} takes {times} the space: "
            f"{_figures(leader)}."
        )
    else:
        why = (
            f"It takes {times} the space of {behind} ({_figures(rival)}). That trails the best by "
            f"{gap:.3f}, which could be chance, but is more than the margin of {margin:g}."
        )
    source = " on other documents" if board.sample.units.by_document else ""
    needed = _questions_to_settle(board, rival, margin)
    more = f"About {needed:,} more questions{source} would settle it."
    return Choice(shipped, headline, [why, more], too_few_queries=True, is_clear=False)


def _questions_to_settle(board: Board, rival: Row, margin: float) -> int:
    """Estimate how many more would beat or clear a rival, if it truly trails as it does here."""
    resampled = board.sample.resampled
    error = float((resampled[:, 0] - resampled[:, board.rows.index(rival)]).std())
    gap = board.rows[0].score - rival.score
    asked = board.sample.units.question_count
    to_beat = asked * (SETTLING_ERRORS * error / gap) ** 2 if gap > 0 else inf
    room = margin - gap
    to_clear = (
        asked * ((SETTLING_ERRORS * error / room) ** 2 + 3 * board.sample.unit_share / room)
        if room > 0
        else inf
    )
    more = max(min(to_beat, to_clear) - asked, asked / 4, 10)
    return int(float(f"{more:.2g}"))


def _held_out(
    board: Board, chosen: Row | None, margin: float, budget: float | None
) -> float | None:
    """Score the way in which this choice was made: the best, or the smallest within the margin."""
    if chosen is None:
        return None
    rows = board.rows
    fitting = [place for place, row in enumerate(rows) if _size(row) <= (budget or inf)]
    # Their order in the table follows from all queries, so it must not break ties.
    fitting.sort(key=lambda place: (_size(rows[place]), rows[place].name, rows[place].index))
    return board.sample.held_out(fitting, 0 if budget or chosen is rows[0] else margin)


def _untested_first_stages(board: Board) -> Iterator[str]:
    if untested := [row for row in board.rows if row.passes_most_on]:
        yield (
            f"The first stage of {_listed(board, untested)} passes on most of the pool, and so has "
            "shown nothing: its size counts with the full vectors."
        )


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
    intervals = board.sample.difference_intervals(0)
    places = [
        place
        for place, row in enumerate(board.rows)
        if _size(row) < _size(board.rows[0])
        and (-intervals[place][1] <= margin or row.tied_with_best)
    ]
    if not places:
        return []
    bounds = board.sample.largest_losses(places)
    rows = [board.rows[place] for place in places]
    return sorted(zip(rows, bounds, strict=True), key=lambda one: _size(one[0]))


def _doubts(board: Board, margin: float, has_said_so: bool) -> Iterator[str]:
    """Yield what else these queries cannot settle."""
    too_few = f"There are too few {board.sample.units.shortage}"
    tied = [place for place, row in enumerate(board.rows) if place and row.tied_with_best]
    intervals = board.sample.difference_intervals(0)
    if not has_said_so and any(-intervals[place][0] > margin for place in tied):
        others = _listed(board, [board.rows[place] for place in tied])
        yield f"{too_few} to tell the best from {others}."
    elif not has_said_so and board.queries < FEW_QUERIES:
        yield f"{too_few} to tell small differences."


def _listed(board: Board, rows: Sequence[Row]) -> str:
    return " or ".join(map(board.label, rows)) if len(rows) <= 2 else f"{len(rows):,} other rows"


def _figures(row: Row) -> str:
    kind = "corrected " if row.corrected is not None else "model-labelled " * row.model_labelled
    score = f"{kind}{metric_title(row.metric)} {row.score:.4f}"
    if not row.bytes_per_page:
        return score
    on_disk = f" (and {size(n)} on disk)" if (n := row.rescore_bytes_per_page) else ""
    return f"{score} at {size(row.bytes_per_page)} a page{on_disk}"


def _size(row: Row) -> float:
    """Return a row's size for comparing, in which a row that has none comes last."""
    if row.bytes_per_page is None:
        return inf
    return row.bytes_per_page + (row.passes_most_on and (row.rescore_bytes_per_page or inf))

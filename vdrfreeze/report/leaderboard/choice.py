"""Says which row of a table to choose, and what the queries are too few to tell.

A lighter row, which is a quicker, cheaper, smaller or simpler one, is chosen only if it is shown to
be no worse than the best by more than a margin: a test of non-inferiority. A difference that is
merely not significant shows nothing. So where a much lighter row is neither cleared nor beaten,
there is no clear winner.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from vdrfreeze.metrics import uncertainty
from vdrfreeze.metrics.derived import metric_title
from vdrfreeze.progress import counted
from vdrfreeze.report.columns import duration, size
from vdrfreeze.report.leaderboard import burden
from vdrfreeze.report.leaderboard.board import Board, Row
from vdrfreeze.report.leaderboard.burden import Budget, space

MARGIN = 0.02  # in the metric's own units
FEW_QUERIES = 30  # below this, only large differences show
SETTLING_ERRORS = 2.8  # the standard errors at which a test at 5% finds a gap 4 times in 5


class Choice(NamedTuple):
    """The row to choose, if any will do, and the reasons in whole sentences."""

    row: Row | None
    headline: str
    reasons: list[str]
    too_few_queries: bool  # more queries could change the choice
    is_clear: bool = True  # no much lighter row is still in the running
    held_out: float | None = None  # what choosing scores on queries that did not choose

    @property
    def is_decided(self) -> bool:
        """Whether a row is chosen, and is the clear winner."""
        return self.row is not None and self.is_clear


def choose(board: Board, margin: float = MARGIN, budget: Budget | None = None) -> Choice:
    """Choose the lightest row within `margin` of the best, or the best within `budget`."""
    if len(board.rows) > 1 and not board.rows[0].score:
        advice = "Check that the judgments name the right pages."
        return Choice(None, "No system finds any relevant page.", [advice], False)
    if left_out := [row for row in board.rows if row.less_judged]:
        return _not_yet(board, left_out)
    if budget is not None:
        choice = _best_within(board, budget)
    elif len(board.rows) > 1:
        choice = _lightest_within(board, margin)
    else:
        choice = Choice(board.rows[0], _best(board), [], False)
    doubts = list(_doubts(board, margin, choice.too_few_queries))
    held_out = _held_out(board, choice.row, margin, budget)
    if held_out is not None:
        choice.reasons.append(
            "The same queries chose it and scored it, so that is no independent result. Choosing "
            f"with some of them and scoring with the rest gives {held_out:.4f}."
        )
    choice.reasons.extend(_untested_first_stages(board))
    choice.reasons.extend(_size_in_an_engine(choice.row))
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


def _best_within(board: Board, budget: Budget) -> Choice:
    """Choose the best row that fits. One that lacks a size or a time is within no limit on that."""
    share = partial(budget.shares, board)
    known = [row for row in board.rows if share(row) < inf]
    fitting = [row for row in known if share(row) <= 1]
    reasons = [] if fitting[:1] == board.rows[:1] else [_best(board)]
    if unknown := len(board.rows) - len(known):
        lacking = " or ".join(
            w for w, limit in zip(("size", "time on this machine"), budget, strict=True) if limit
        )
        reasons.append(f"The budget leaves out {counted(unknown, 'row')} with no {lacking}.")
    if fitting:
        headline = (
            f"Within {budget}, the best is {board.label(fitting[0])}: {_figures(fitting[0])}."
        )
        return Choice(fitting[0], headline, reasons, False)
    if known:
        nearest = min(known, key=share)
        word = "nearest" if budget.seconds_per_query else "smallest"
        reasons.insert(0, f"The {word} is {board.label(nearest)}: {_figures(nearest)}.")
    return Choice(None, f"No index fits within {budget}.", reasons, False)


def _lightest_within(board: Board, margin: float) -> Choice:
    best = board.rows[0]
    contenders = _contenders(board, margin)
    cleared = [(row, loss) for row, loss in contenders if loss <= margin]
    within = f"within a margin of {margin:g} of the best"
    if cleared:
        chosen, loss = next(
            (
                one
                for one in cleared
                if not any(burden.running_excess(board, one[0], other) for other, _ in cleared)
            ),
            cleared[0],
        )
        is_smallest = all(space(chosen) <= space(row) for row, _ in cleared) and space(
            chosen
        ) < space(best)
        lightest = "smallest index" if is_smallest else "quickest and simplest row"
        headline = f"Choose {board.label(chosen)}: {_figures(chosen)}."
        bound = f"at {uncertainty.CONFIDENCE:.0%} confidence it loses at most {loss:.3f}"
        reasons = [f"It is the {lightest} that is {within}: {bound}.", _best(board)]
    else:
        chosen = best
        headline = f"Choose {board.label(best)}: {_figures(best)}."
        reasons = list(_why_the_best(board, within))
    undecided = [(row, loss) for row, loss in contenders if burden.is_lighter(board, row, chosen)]
    rivals = [
        (row, loss)
        for row, loss in undecided
        if row.tied_with_best and burden.excess(board, chosen, row)
    ]
    if undecided:
        # The lightest of those that look good enough, or else the nearest to that.
        row, loss = min(rivals or undecided, key=lambda one: max(margin, best.score - one[0].score))
        if rivals:
            return _no_clear_winner(board, chosen, row, loss, margin)
        reasons.append(
            f"There are too few {board.sample.units.shortage} to tell whether {board.label(row)} "
            f"would do, {_burden(row)}: it loses {best.score - row.score:.3f} "
            f"here, and may lose up to {loss:.3f}."
        )
    return Choice(chosen, headline, reasons, bool(undecided))


def _no_clear_winner(board: Board, leader: Row, rival: Row, loss: float, margin: float) -> Choice:
    """Ship the much lighter `rival` if it trails by no more than the margin here."""
    ahead, behind = board.label(leader), board.label(rival)
    gap = board.rows[0].score - rival.score
    shipped = rival if gap <= margin else leader
    headline = (
        f"There is no clear winner between {ahead} and {behind}. "
        f"We would ship {board.label(shipped)}: {_figures(shipped)}."
    )
    excess = burden.excess(board, leader, rival)
    if shipped is rival:
        why = (
            f"It trails the best by {gap:.3f}, which is within the margin of {margin:g} and could "
            f"be chance, though a loss of up to {loss:.3f} cannot be ruled out. {ahead} "
            f"{excess}: {_figures(leader)}."
        )
    else:
        than = "of" if str(excess).endswith("space") else "as"
        why = (
            f"It {excess} {than} {behind} ({_figures(rival)}). That trails the best by "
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
    board: Board, chosen: Row | None, margin: float, budget: Budget | None
) -> float | None:
    """Score the way in which this choice was made: the best, or the lightest within the margin."""
    if chosen is None:
        return None
    rows = board.rows
    fitting = [n for n, row in enumerate(rows) if not budget or budget.shares(board, row) <= 1]
    is_slow = [bool(burden.running_excess(board, row, chosen)) for row in rows]
    # Their order in the table follows from all queries, so it must not break ties.
    fitting.sort(
        key=lambda place: (
            is_slow[place],
            burden.order(rows[place]),
            rows[place].name,
            rows[place].index,
        )
    )
    return board.sample.held_out(fitting, 0 if budget or chosen is rows[0] else margin)


def _size_in_an_engine(row: Row | None) -> Iterator[str]:
    if row and row.bytes_per_page and (bits := re.search(r"(?<!_)bits=(1|8)\b", row.index)):
        in_float16 = size(row.bytes_per_page * 16 / int(bits[1]))
        yield f"In Qdrant or LanceDB, which keep 16 bits a number, a page takes {in_float16}."


def _untested_first_stages(board: Board) -> Iterator[str]:
    if untested := [row for row in board.rows if row.passes_most_on]:
        yield (
            f"The first stage of {_listed(board, untested)} passes on most of the pages, and so "
            "has shown nothing: its size counts with the full vectors."
        )


def _why_the_best(board: Board, within: str) -> Iterator[str]:
    best = board.rows[0]
    lighter = [row for row in board.rows if burden.is_lighter(board, row, best)]
    if not lighter:
        yield "It scores highest" + (
            ", and no row is lighter to run." if best.bytes_per_page else "."
        )
    elif best.bytes_per_page:
        yield f"It scores highest, and no smaller or quicker row is shown to be {within}."
    else:
        yield f"It scores highest but has no size, and no index with one is shown to be {within}."
        yield f"The best of those is {board.label(lighter[0])}: {_figures(lighter[0])}."


def _contenders(board: Board, margin: float) -> list[tuple[Row, float]]:
    """Return the rows that are lighter than the best, smallest first, each with its largest loss.

    Those whose whole interval lies beyond the margin are left out, and need no correction.
    """
    intervals = board.sample.difference_intervals(0)
    places = [
        place
        for place, row in enumerate(board.rows)
        if burden.is_lighter(board, row, board.rows[0])
        and (-intervals[place][1] <= margin or row.tied_with_best)
    ]
    if not places:
        return []
    bounds = board.sample.largest_losses(places)
    rows = [board.rows[place] for place in places]
    return sorted(zip(rows, bounds, strict=True), key=lambda one: burden.order(one[0]))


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
    return f"{score} {_burden(row)}".strip()


def _burden(row: Row) -> str:
    parts = []
    if row.bytes_per_page:
        on_disk = f" (and {size(n)} on disk)" if (n := row.rescore_bytes_per_page) else ""
        parts.append(f"{size(row.bytes_per_page)} a page{on_disk}")
    if seconds := row.figures["seconds_per_query"]:
        parts.append(f"{duration(seconds)} a query")
    return f"at {' and '.join(parts)}" if parts else ""

"""The figures that stand beside a score, in every table: terminal, HTML, LaTeX, CSV and Arrow."""

from collections.abc import Callable, Mapping, Sequence
from math import fsum
from typing import NamedTuple

from vdrfreeze.metrics import derived
from vdrfreeze.results.result import Scored

# Takes one index's scores on some tasks, and the tasks' weights, which sum to 1.
Figure = Callable[[Sequence[Scored], Sequence[float]], float | None]
Figures = Mapping[str, float | None]  # by the column's key


ON_DISK = (
    "size/page is what the first stage needs in memory. Rescoring also keeps the bytes of each "
    "page's full vectors on disk, and reads those of its N candidates."
)


class Column(NamedTuple):
    """One figure. A table leaves it out if no row has a value."""

    key: str  # in JSON, CSV and Arrow
    title: str
    value: Figure
    spell: Callable[[float], str]
    is_detail: bool = False  # only a table of one result's indexes has room for it
    is_shown: bool = True  # in a table for people, and not only in JSON, CSV and Arrow


def size(bytes_per_page: float) -> str:
    """Return a size in decimal units, to three digits, as in "12.3 kB"."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if bytes_per_page >= 0.9995 * factor:
            return f"{bytes_per_page / factor:.3g} {unit}"
    return f"{bytes_per_page:.3g} B"


def mean_of(per_task: Callable[[Scored], float | None]) -> Figure:
    """Return the figure that is a weighted mean over the tasks, if each has a value."""

    def mean(scores: Sequence[Scored], weights: Sequence[float]) -> float | None:
        values = list(map(per_task, scores))
        weighted = (weight * (value or 0) for value, weight in zip(values, weights, strict=True))
        return None if None in values else fsum(weighted)

    return mean


def bytes_per_page(scores: Sequence[Scored], _: Sequence[float] = ()) -> float | None:
    """Return the index's size over all of the tasks, if the result gives one."""
    sizes = [one.score.bytes for one in scores if one.score.bytes is not None]
    pages = sum(one.score.counts.pages for one in scores)
    return sum(sizes) / pages if len(sizes) == len(scores) else None


def _on_disk(scores: Sequence[Scored], _: Sequence[float]) -> float | None:
    return derived.rescore_bytes_per_page([one.score for one in scores])


def _in_gib(scores: Sequence[Scored], _: Sequence[float]) -> float | None:
    per_page = bytes_per_page(scores)
    return per_page and per_page * derived.GIB_PER_MILLION


COLUMNS = [
    Column(
        "judged", "judged", mean_of(lambda one: one.judged()[0]), "{:.0%}".format, is_shown=False
    ),
    Column(
        "overlap_with_full", "overlap@10", mean_of(Scored.overlap_with_full), "{:.1%}".format, True
    ),
    Column("bytes_per_page", "size/page", bytes_per_page, size),
    Column("rescore_bytes_per_page", "on disk", _on_disk, size),
    Column("gib_per_million_pages", "GiB/million pages", _in_gib, "{:,.2f}".format, True),
]


def figures(scores: Sequence[Scored], weights: Sequence[float] = (1,)) -> dict[str, float | None]:
    """Work out every column for one index."""
    return {column.key: column.value(scores, weights) for column in COLUMNS}


def shown(rows: Sequence[Figures], with_details: bool) -> list[Column]:
    """Return the columns for which some of these rows have a value."""
    wanted = [
        column for column in COLUMNS if column.is_shown and (with_details or not column.is_detail)
    ]
    return [column for column in wanted if any(row.get(column.key) is not None for row in rows)]


def cells(rows: Sequence[Figures], with_details: bool) -> dict[str, list[str]]:
    """Spell those columns, each under its header."""
    return {
        f">{column.title}": [
            "-" if (value := row.get(column.key)) is None else column.spell(value) for row in rows
        ]
        for column in shown(rows, with_details)
    }

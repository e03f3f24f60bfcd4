"""The figures that stand beside a score, in every table: terminal, HTML, LaTeX, CSV and Arrow."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil, fsum
from operator import attrgetter
from typing import NamedTuple

from vdrfreeze.formats.manifest import Costs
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


def duration(seconds: float) -> str:
    """Return a time to two digits, as in "1.4 ms"."""
    rounded = float(f"{seconds:.2g}")
    return f"{rounded:,g} s" if rounded >= 1 else f"{max(0.01, round(rounded * 1000, 2)):g} ms"


def money(amount: float) -> str:
    """Return what a thousand queries or pages cost."""
    return f"{float(f'{1000 * amount:.3g}'):,g}"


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


def _stated(figure: Callable[[Costs], float | None]) -> Figure:
    return mean_of(lambda scored: figure(scored.costs) if scored.costs else None)


def _slow_query(costs: Costs) -> float | None:
    seconds = sorted(costs.query_seconds or ())
    return seconds[ceil(0.95 * len(seconds)) - 1] if seconds else None


def _page_seconds(costs: Costs) -> float | None:
    return None if costs.page_seconds is None else fsum(costs.page_seconds.values())


# What a table of its own shows, since the ranking has no room for it
COSTS = [
    Column(key, title, _stated(figure), spell, is_shown=False)
    for key, title, figure, spell in (
        ("seconds_per_query_p95", "slow query", _slow_query, duration),
        ("seconds_per_page", "index a page", _page_seconds, duration),
        ("tokens_per_query", "tokens/query", attrgetter("query_tokens"), "{:,.0f}".format),
        ("tokens_per_page", "tokens/page", attrgetter("page_tokens"), "{:,.0f}".format),
        ("cost_per_query", "1,000 queries", attrgetter("query_cost"), money),
        ("cost_per_page", "1,000 pages", attrgetter("page_cost"), money),
    )
]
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
    Column("seconds_per_query", "query", _stated(attrgetter("seconds_per_query")), duration),
    *COSTS,
]
STATED = {"seconds_per_query", *(column.key for column in COSTS)}  # which no id covers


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
    return spelt(rows, shown(rows, with_details))


def spelt(rows: Sequence[Figures], columns: Sequence[Column]) -> dict[str, list[str]]:
    """Spell those of these columns for which some row has a value."""
    return {
        f">{column.title}": [
            "-" if (value := row.get(column.key)) is None else column.spell(value) for row in rows
        ]
        for column in columns
        if any(row.get(column.key) is not None for row in rows)
    }

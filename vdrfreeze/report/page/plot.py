"""Draws systems as SVG: quality against size or time, or quality by name."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from vdrfreeze.report.columns import duration, size
from vdrfreeze.report.document import escape
from vdrfreeze.report.page import placement
from vdrfreeze.report.page.placement import LINE_HEIGHT, LabelBox

WIDTHS = {"wide": 860, "narrow": 360}  # a drawing for each, of which the style sheet shows one
LEFT = 52  # the margins around the plotting area
TOP = 8
BOTTOM = 40
MIN_HEIGHT = 380
MAX_HEIGHT = 720
QUALITY_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2)  # the choices for the gap between grid lines
MAX_GRID_LINES = 7
TICK_GAP = 52


class Point(NamedTuple):
    """Holds the size and the quality of one index."""

    label: str
    size: float | None  # bytes a page or seconds a query, above 0
    quality: float
    interval: tuple[float, float]
    colour: int
    is_chosen: bool


class Axis(NamedTuple):
    """What the points' sizes are."""

    noun: str
    title: str
    spell: Callable[[float], str]


SIZE = Axis("size", "index size a page", size)
TIME = Axis("time", "time a query", duration)


class Scale(NamedTuple):
    """Maps the values from `low` to `high` to the positions from `start` to `end`."""

    low: float
    high: float
    start: float
    end: float

    def __call__(self, value: float) -> float:
        share = (value - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)


def is_on_front(point: Point, points: Sequence[Point]) -> bool:
    """Say whether a point is Pareto-optimal: no other is as small and as good, and differs."""
    if point.size is None:
        return False
    rivals = (p for p in points if p.size and p.size <= point.size and p.quality >= point.quality)
    return all(rival.size == point.size and rival.quality == point.quality for rival in rivals)


def draw(points: Sequence[Point], metric: str, axis: Axis) -> str:
    """Plot quality on a logarithmic axis of size. Points with no size get a band of their own."""
    return "\n".join(_against_size(points, metric, kind, axis) for kind in WIDTHS)


def draw_by_name(points: Sequence[Point], metric: str) -> str:
    """Plot each point's quality and interval on a line of its own, in the order given."""
    return "\n".join(_by_name(points, metric, kind) for kind in WIDTHS)


def _against_size(points: Sequence[Point], metric: str, kind: str, axis: Axis) -> str:
    width = WIDTHS[kind]
    height = min(MAX_HEIGHT, max(MIN_HEIGHT, LINE_HEIGHT * len(points) * 3 // 2))
    floor = height - BOTTOM
    unsized = [point for point in points if point.size is None]
    right = width - (width // 5 if unsized else 0)
    powers = [math.log10(point.size) for point in points if point.size]
    room = max(0.15, (max(powers) - min(powers)) / 7)
    x = Scale(min(powers) - room, max(powers) + room, LEFT, right)
    ticks = _quality_ticks(points)
    y = Scale(ticks[0], ticks[-1], floor, TOP)

    axes = []
    if unsized:
        band = f'x="{right}" y="{TOP}" width="{width - right}" height="{floor - TOP}"'
        axes += [
            f'<rect class="band" {band}/>',
            _text((right + width) / 2, floor + 16, f"no {axis.noun}"),
        ]
    for tick in ticks:
        axes += [_line("grid", LEFT, y(tick), width, y(tick))]
        axes += [_text(LEFT - 6, y(tick) + 4, f"{tick:.2f}", "end")]
    for value in _size_ticks(x):
        across = x(math.log10(value))
        axes += [
            _line("grid", across, TOP, across, floor),
            _text(across, floor + 16, axis.spell(value)),
        ]
    axes.append(_text((LEFT + right) / 2, floor + 34, f"{axis.title} (logarithmic)"))
    turned = f"translate(11 {(TOP + floor) / 2}) rotate(-90)"
    axes.append(f'<text transform="{turned}">{escape(metric)}</text>')

    # Within the band, the points stand side by side, so that their intervals do not overlap.
    band_x = Scale(-1, len(unsized), right, width)
    places = iter(range(len(unsized)))
    centres = [
        (x(math.log10(point.size)) if point.size else band_x(next(places)), y(point.quality))
        for point in points
    ]
    on_front = [is_on_front(point, points) for point in points]
    corners = sorted(centre for centre, is_on in zip(centres, on_front, strict=True) if is_on)
    stairs = "".join(f"H{across}V{down}" for across, down in corners[1:])
    marks = [f'<path class="front" d="M{corners[0][0]} {corners[0][1]}{stairs}H{right}"/>']
    for point, (across, _) in zip(points, centres, strict=True):
        low, high = (y(end) for end in point.interval)
        marks.append(_styled(point, _line("whisker", across, low, across, high)))
    area = LabelBox(LEFT + 2, TOP, width - 2, floor)
    names = list(_names(points, centres, on_front, area))
    legend = ""
    if len(names) < len(points):  # each point gets its rank instead, and a line in a legend
        numbered = [point._replace(label=str(rank)) for rank, point in enumerate(points, 1)]
        names = list(_names(numbered, centres, on_front, area))
        lines = "".join(_legend_line(point, axis) for point in points)
        legend = f'<ol class="legend {kind}">{lines}</ol>'
    marks += names
    marks += [_dot(point, *centre) for point, centre in zip(points, centres, strict=True)]
    return _svg(kind, height, f"{metric} against {axis.title}", axes, marks) + legend


def _legend_line(point: Point, axis: Axis = SIZE) -> str:
    where = f" at {axis.spell(point.size)}" if point.size else ""
    words = escape(f"{point.label}: {point.quality:.4f}{where}")
    return f'<li style="color: var(--system-{point.colour})">{words}</li>'


def _names(
    points: Sequence[Point],
    centres: Sequence[tuple[float, float]],
    on_front: Sequence[bool],
    area: LabelBox,
) -> Iterator[str]:
    """Yield the points' names. Where room is short, the choice and the front get it first."""
    order = sorted(range(len(points)), key=lambda n: (not points[n].is_chosen, not on_front[n]))
    labels = placement.Labels(centres, area)
    for number in order:
        point = points[number]
        name = point.label
        if box := labels.place(name, centres[number]):
            across, down = centres[number]
            nearest = box.nearest(across, down)
            is_far = math.dist(nearest, centres[number]) > placement.NEAR
            leader = _line("leader", across, down, *nearest) if is_far else ""
            is_left = box.right <= across
            start = f'x="{box.right}" text-anchor="end"' if is_left else f'x="{box.left}"'
            words = f'<text class="name" {start} y="{box.bottom - 3}">{escape(name)}</text>'
            yield _styled(point, leader + words)


def _by_name(points: Sequence[Point], metric: str, kind: str) -> str:
    width = WIDTHS[kind]
    names = [point.label for point in points]
    legend = ""
    if max(map(placement.text_width, names)) > width * 0.45:
        names = [str(number) for number, _ in enumerate(points, 1)]
        legend = f'<ol class="legend {kind}">{"".join(map(_legend_line, points))}</ol>'
    left = max(map(placement.text_width, names)) * 1.1 + 12  # the chosen name is bold
    spacing = LINE_HEIGHT + 6
    floor = TOP + spacing * len(points)
    ticks = _quality_ticks(points)
    x = Scale(ticks[0], ticks[-1], left, width - 16)
    axes = [_text((left + width) / 2, floor + 34, metric)]
    for tick in ticks if kind == "wide" else ticks[::2]:
        axes += [_line("grid", x(tick), TOP, x(tick), floor)]
        axes += [_text(x(tick), floor + 16, f"{tick:.2f}")]
    marks = []
    for number, (point, name) in enumerate(zip(points, names, strict=True)):
        down = TOP + spacing * (number + 0.5)
        low, high = (x(end) for end in point.interval)
        words = f'<text x="{left - 10}" y="{down + 4}" text-anchor="end">{escape(name)}</text>'
        marks += [_styled(point, words + _line("whisker", low, down, high, down))]
        marks += [_dot(point, x(point.quality), down)]
    return _svg(kind, floor + BOTTOM, f"{metric} of each system", axes, marks) + legend


def _quality_ticks(points: Sequence[Point]) -> list[float]:
    """Return round values, of which the first and the last enclose all intervals."""
    low = min(point.interval[0] for point in points)
    high = max(point.interval[1] for point in points)
    step = next(gap for gap in QUALITY_STEPS if high - low <= (MAX_GRID_LINES - 1) * gap)
    last = max(1, math.ceil(high / step - 1e-9))
    first = min(last - 1, math.floor(low / step + 1e-9))
    return [step * number for number in range(first, last + 1)]


def _size_ticks(x: Scale) -> list[float]:
    """Return round sizes within the scale, as many as have room for their text."""
    powers = range(math.floor(x.low), math.ceil(x.high))
    ticks: dict[float, float] = {}  # by position
    for factor in (1, 2, 5) if x.high - x.low > 1 else (1, 5, 2, 3, 4, 7):  # the roundest first
        for power in powers:
            position = x(power + math.log10(factor))
            has_room = all(abs(position - other) >= TICK_GAP for other in ticks)
            if has_room and x.start + 10 <= position <= x.end - 20:
                ticks[position] = factor * 10.0**power
    return sorted(ticks.values())


def _svg(kind: str, height: float, name: str, axes: Sequence[str], marks: Sequence[str]) -> str:
    view = f'viewBox="0 0 {WIDTHS[kind]} {height}"'
    opening = f'<svg class="{kind}" {view} role="img" aria-label="{escape(name)}">'
    return "\n".join([opening, '<g class="axis">', *axes, "</g>", *marks, "</svg>"])


def _styled(point: Point, markup: str) -> str:
    chosen = ' class="chosen"' if point.is_chosen else ""
    return f'<g{chosen} style="color: var(--system-{point.colour})">{markup}</g>'


def _dot(point: Point, x: float, y: float) -> str:
    title = f"<title>{escape(point.label)}: {point.quality:.4f}</title>"
    radius = 6 if point.is_chosen else 4.5
    return _styled(point, f'<circle cx="{x}" cy="{y}" r="{radius}">{title}</circle>')


def _line(kind: str, x1: float, y1: float, x2: float, y2: float) -> str:
    return f'<path class="{kind}" d="M{x1} {y1}L{x2} {y2}"/>'


def _text(x: float, y: float, words: str, kind: str = "") -> str:
    return f'<text class="{kind}" x="{x:.1f}" y="{y:.1f}">{escape(words)}</text>'

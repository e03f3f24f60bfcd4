"""Plots retrieval quality against index size as SVG, with the Pareto front."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze.report.document import Figure, escape

# The edges of the plotting area, in the units of the SVG's view box.
LEFT = 48
RIGHT = 405
TOP = 12
BOTTOM = 250
QUALITY_STEPS = (0.01, 0.02, 0.05, 0.1, 0.2)  # the choices for the gap between grid lines


class Point(NamedTuple):
    """Holds the size and the quality of one index."""

    label: str
    size: float  # GiB per million pages, above 0
    quality: float  # nDCG@10


def is_on_front(point: Point, points: Sequence[Point]) -> bool:
    """Say whether a point is Pareto-optimal: no other is as small and as good, and differs."""
    rivals = (p for p in points if p.size <= point.size and p.quality >= point.quality)
    return all(rival.size == point.size and rival.quality == point.quality for rival in rivals)


def draw(points: Sequence[Point]) -> Figure:
    """Plot the points on a logarithmic axis of size, numbered from 1 in the order given."""
    powers = [math.log10(point.size) for point in points]
    min_power = math.floor(min(powers) - 0.05)
    max_power = math.ceil(max(powers) + 0.05)
    qualities = [point.quality for point in points]
    step = next(gap for gap in QUALITY_STEPS if max(qualities) - min(qualities) <= 5 * gap)
    min_tick = math.floor(min(qualities) / step - 0.2)
    max_tick = math.ceil(max(qualities) / step + 0.2)

    def x(power: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (power - min_power) / (max_power - min_power), 1)

    def y(quality: float) -> float:
        ticks = quality / step - min_tick
        return round(BOTTOM - (BOTTOM - TOP) * ticks / (max_tick - min_tick), 1)

    parts = []
    for power in range(min_power, max_power + 1):
        parts.append(
            f'<path class="grid" d="M{x(power)} {TOP}V{BOTTOM}"/>'
            f'<text x="{x(power)}" y="{BOTTOM + 15}">{10.0**power:,g}</text>'
        )
    for tick in range(min_tick, max_tick + 1):
        quality = tick * step
        if 0 <= quality <= 1:
            parts.append(
                f'<path class="grid" d="M{LEFT} {y(quality)}H{RIGHT}"/>'
                f'<text x="{LEFT - 16}" y="{y(quality) + 4}">{quality:.2f}</text>'
            )

    front = [point for point in points if is_on_front(point, points)]
    corners = sorted((x(math.log10(point.size)), y(point.quality)) for point in front)
    start_x, start_y = corners[0]
    stairs = "".join(f"H{corner_x}V{corner_y}" for corner_x, corner_y in corners[1:])
    parts.append(f'<path class="front" d="M{start_x} {start_y}{stairs}"/>')

    # The front's points come last, so that no other covers them.
    for number, point in sorted(enumerate(points, 1), key=lambda item: item[1] in front):
        style = "best" if point in front else ""
        parts.append(
            f'<g class="{style}" '
            f'transform="translate({x(math.log10(point.size))} {y(point.quality)})">'
            f'<title>{escape(point.label)}</title><circle r="8"/><text y="4">{number}</text></g>'
        )
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 32}">GiB per million pages</text>')
    parts.append(f'<text transform="translate(10 {(TOP + BOTTOM) / 2}) rotate(-90)">nDCG@10</text>')
    opening = '<svg viewBox="0 0 430 290" role="img" aria-label="nDCG@10 against index size">'
    return Figure(opening + "\n".join(parts) + "</svg>")

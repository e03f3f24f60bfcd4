"""Quality against size, with the Pareto front, as SVG. Points are numbered as in a table."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from vdrfreeze.report.document import Figure, escape

LEFT, RIGHT, TOP, BOTTOM = 48, 405, 12, 250


class Point(NamedTuple):
    label: str
    size: float  # GiB per million pages
    quality: float


def on_front(point: Point, points: Sequence[Point]) -> bool:
    """No other point is as small and as good, and better in one of the two."""
    rivals = (p for p in points if p.size <= point.size and p.quality >= point.quality)
    return all(rival[1:] == point[1:] for rival in rivals)


def draw(points: Sequence[Point]) -> Figure:
    powers, qualities = [math.log10(p.size) for p in points], [p.quality for p in points]
    first, last = math.floor(min(powers) - 0.05), math.ceil(max(powers) + 0.05)
    step = next(s for s in (0.01, 0.02, 0.05, 0.1, 0.2) if max(qualities) - min(qualities) <= 5 * s)
    low, high = math.floor(min(qualities) / step - 0.2), math.ceil(max(qualities) / step + 0.2)

    def x(power: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (power - first) / (last - first), 1)

    def y(quality: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (quality / step - low) / (high - low), 1)

    parts = [
        f'<path class="grid" d="M{x(n)} {TOP}V{BOTTOM}"/>'
        f'<text x="{x(n)}" y="{BOTTOM + 15}">{10.0**n:,g}</text>'
        for n in range(first, last + 1)
    ]
    parts += [
        f'<path class="grid" d="M{LEFT} {y(q)}H{RIGHT}"/>'
        f'<text x="{LEFT - 16}" y="{y(q) + 4}">{q:.2f}</text>'
        for q in (n * step for n in range(low, high + 1))
        if 0 <= q <= 1
    ]
    front = sorted((x(math.log10(p.size)), y(p.quality)) for p in points if on_front(p, points))
    steps = "".join(f"H{a}V{b}" for a, b in front[1:])
    parts.append(f'<path class="front" d="M{front[0][0]} {front[0][1]}{steps}"/>')
    for number, point in sorted(enumerate(points, 1), key=lambda p: on_front(p[1], points)):
        parts.append(
            f'<g class="{"best" * on_front(point, points)}" '
            f'transform="translate({x(math.log10(point.size))} {y(point.quality)})">'
            f'<title>{escape(point.label)}</title><circle r="8"/><text y="4">{number}</text></g>'
        )
    parts.append(f'<text x="{(LEFT + RIGHT) / 2}" y="{BOTTOM + 32}">GiB per million pages</text>')
    parts.append(f'<text transform="translate(10 {(TOP + BOTTOM) / 2}) rotate(-90)">nDCG@10</text>')
    opening = '<svg viewBox="0 0 430 290" role="img" aria-label="nDCG@10 against index size">'
    return Figure(opening + "\n".join(parts) + "</svg>")

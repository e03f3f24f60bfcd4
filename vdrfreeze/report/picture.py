"""Draws heat maps and clusters on pages, with a colour scale and a key to the query's tokens."""

import colorsys
import math
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pymupdf
from PIL import Image

from vdrfreeze import text
from vdrfreeze.formats.vectors import Floats
from vdrfreeze.retrieval.heat import Heat

ZOOM = 1.5  # pixels for each point
# In points:
PANEL_SIDE = 520  # the longer side of the page
MARGIN = 16
HEADER_HEIGHT = 66  # with a title of one line
LINE_HEIGHT = 17
KEY_COLUMN_WIDTH = 260
SCALE_WIDTH = 120
BADGE_HEIGHT = 9

GRID_CELLS = 200  # along the page's longer side, in the grid over which heat is spread
MAX_TOKENS = 128  # of the query; later ones get no label and no line in the key
MAX_TITLE_LINES = 4
MAX_IN_BADGE = 3  # the token numbers that one badge spells

INK = (0.1, 0.13, 0.2)
GREY = (0.36, 0.4, 0.47)
BLUE = (0.05, 0.25, 0.7)
WHITE = (1, 1, 1)

Canvas = Any  # a PyMuPDF page


class HeatPanel(NamedTuple):
    """One heat map to draw."""

    page: Image.Image
    heat: Heat
    caption: str


def draw(title: str, shown: Sequence[HeatPanel], tokens: Sequence[str]) -> bytes:
    """Return a PNG with these heat maps side by side, and then any maps of clusters.

    All heat maps share one scale, so that a loss shows. It runs from the first one's median
    cosine to the highest cosine in any.
    """
    heats = [one.heat for one in shown]
    cold = float(np.median(heats[0].cosines))
    hot = max(float(heat.cosines.max()) for heat in heats)
    panels: list[tuple[str, Image.Image, Heat | None]] = [
        (caption, _heat_map(_paper(page), heat, cold, hot), heat) for page, heat, caption in shown
    ]
    panels += [
        (f"clusters of {heat.name}", _cluster_map(_paper(page), heat), None)
        for page, heat, _ in shown
        if heat.clusters is not None
    ]

    steps = [max(image.width / ZOOM, KEY_COLUMN_WIDTH) + MARGIN for _, image, _ in panels]
    full_width = round(sum(steps)) + MARGIN
    title_lines = textwrap.wrap(title, full_width // 8, max_lines=MAX_TITLE_LINES)
    top = HEADER_HEIGHT + max(0, len(title_lines) - 1) * LINE_HEIGHT
    scale_top = top + max(image.height for _, image, _ in panels) / ZOOM + MARGIN
    key_top = scale_top + LINE_HEIGHT / 2
    key_tokens = tokens[:MAX_TOKENS]
    key_lines = math.ceil(len(key_tokens) / (full_width // KEY_COLUMN_WIDTH))
    with pymupdf.open() as document:
        canvas = document.new_page(-1, full_width, key_top + (key_lines + 2.5) * LINE_HEIGHT)
        for number, line in enumerate(title_lines):
            _write(canvas, MARGIN, 28 + number * LINE_HEIGHT, line, 15, INK)
        for number, (caption, image, labelled) in enumerate(panels):
            left = MARGIN + sum(steps[:number])
            box = pymupdf.Rect(left, top, left + image.width / ZOOM, top + image.height / ZOOM)
            _write(canvas, left, top - 8, caption[: round(steps[number] / 6)], 12, INK)
            _paste(canvas, box, image)
            if labelled:
                _label_matches(canvas, box, labelled)
        _draw_scale(canvas, scale_top, cold, hot)
        _write_key(canvas, key_top, key_lines, key_tokens, heats)
        png: bytes = canvas.get_pixmap(matrix=pymupdf.Matrix(ZOOM, ZOOM)).tobytes("png")
    return png


def _paper(page: Image.Image) -> Image.Image:
    """Scale a page to the size of its panel."""
    width, height = _fit(page.size, PANEL_SIDE)
    return page.resize((round(width * ZOOM), round(height * ZOOM)), Image.Resampling.LANCZOS)


def _paste(canvas: Canvas, box: Any, image: Image.Image) -> None:
    pixmap = pymupdf.Pixmap(pymupdf.csRGB, *image.size, image.tobytes(), False)
    canvas.insert_image(box, pixmap=pixmap, keep_proportion=False)
    canvas.draw_rect(box, color=GREY, width=0.5)


def _draw_scale(canvas: Canvas, top: float, cold: float, hot: float) -> None:
    """Draw the colours that white paper takes, between the cosines at the scale's two ends."""
    white = Image.new("RGB", (SCALE_WIDTH, 1), "white")
    box = pymupdf.Rect(MARGIN + 64, top - 4, MARGIN + 64 + SCALE_WIDTH, top + 6)
    _write(canvas, MARGIN, top + 5, f"Cosine {cold:.2f}", 10, GREY)
    _paste(canvas, box, _glow(white, np.linspace(0, 1, SCALE_WIDTH)[None]))
    _write(canvas, box.x1 + 6, top + 5, f"{hot:.2f}", 10, GREY)


def _fit(size: tuple[int, int], longer_side: int) -> tuple[int, int]:
    """Scale a width and a height so that the longer of them is `longer_side`."""
    width, height = (max(1, round(side * longer_side / max(size))) for side in size)
    return width, height


def _write(
    canvas: Canvas, x: float, y: float, words: str, size: float, colour: tuple[float, ...]
) -> None:
    """Write a line of text with a TextWriter, which has a font for any script and no markup."""
    writer = pymupdf.TextWriter(canvas.rect, color=colour)
    writer.append((x, y), text.visible(words), fontsize=size)
    writer.write_text(canvas)


def _write_key(
    canvas: Canvas, top: float, lines: int, tokens: Sequence[str], heats: Sequence[Heat]
) -> None:
    """List each query token's number, text and best cosines, in columns of `lines` lines."""
    _write(canvas, MARGIN, top + 22, "Each query token's best cosine, in each heat map", 10, GREY)
    for index, token in enumerate(tokens):
        column, line = divmod(index, lines)
        x = MARGIN + column * KEY_COLUMN_WIDTH
        y = top + 24 + (1 + line) * LINE_HEIGHT
        cosines = "   ".join(f"{heat.matches[index].cosine:.2f}" for heat in heats)
        _write(canvas, x, y, str(index + 1), 11, BLUE)
        _write(canvas, x + 20, y, token[:18], 11, INK)
        _write(canvas, x + 130, y, cosines, 11, GREY)


def _label_matches(canvas: Canvas, box: Any, heat: Heat) -> None:
    """Put each query token's number beside the position where it matched.

    The best matches are placed first. One that finds no free place is left to the key.
    """
    by_position = defaultdict(list)
    numbered = enumerate(heat.matches[:MAX_TOKENS], 1)
    for number, match in sorted(numbered, key=lambda pair: -pair[1].cosine):
        if match.position:
            by_position[match.position].append(number)
    placed: list[Any] = []
    for (across, down), numbers in by_position.items():
        label = ",".join(map(str, sorted(numbers[:MAX_IN_BADGE])))
        if rest := numbers[MAX_IN_BADGE:]:
            label += f" +{len(rest)}"
        width = pymupdf.get_text_length(label, fontsize=8) + 3
        left = max(box.x0, min(box.x0 + across * box.width - width / 2, box.x1 - width))
        y = box.y0 + down * box.height
        for top in (y - 6 - BADGE_HEIGHT, y + 6):  # above it, or else below
            badge = pymupdf.Rect(left, top, left + width, top + BADGE_HEIGHT)
            if top >= box.y0 and not any(badge.intersects(other) for other in placed):
                placed.append(badge)
                canvas.draw_rect(badge, color=None, fill=BLUE, radius=0.2)
                _write(canvas, left + 1.5, badge.y1 - 1.7, label, 8, WHITE)
                break


def _heat_map(paper: Image.Image, heat: Heat, cold: float, hot: float) -> Image.Image:
    """Tint the page by its tokens' cosines: not at all up to `cold`, then yellow, red at `hot`."""
    scaled = (heat.cosines - cold).clip(0) / max(hot - cold, 1e-9)
    _, spread = _spread(paper, heat.positions, scaled)
    return _glow(paper, spread)


def _glow(paper: Image.Image, heat: Floats) -> Image.Image:
    """Tint the page by a grid of values from 0 to 1."""
    strength = heat**1.5
    red = np.ones_like(strength)
    green = 0.85 - 0.8 * strength
    blue = np.full_like(strength, 0.2)
    colours = np.stack([red, green, blue], axis=-1)
    return _tint(paper, colours, 0.85 * strength, Image.Resampling.BICUBIC)


def _cluster_map(paper: Image.Image, heat: Heat) -> Image.Image:
    """Tint the page around each image token in the colour of its cluster."""
    nearest, closeness = _spread(paper, heat.positions, np.ones(len(heat.positions)))
    # Hues a golden angle apart, in changing shades, tell consecutive clusters apart.
    token_colours = [
        colorsys.hsv_to_rgb(label * 0.382 % 1, 0.9 - label % 3 * 0.2, 1 - label % 2 * 0.2)
        for label in np.asarray(heat.clusters)
    ]
    opacity = np.where(closeness > 0.55, 0.6, 0)
    return _tint(paper, np.array(token_colours)[nearest], opacity, Image.Resampling.NEAREST)


def _spread(paper: Image.Image, positions: Floats, strengths: Floats) -> tuple[Any, Floats]:
    """Spread each token's strength as a Gaussian over a grid that covers the page.

    Return two arrays of rows x columns: each cell's strongest token, and its strength there.
    """
    columns, rows = _fit(paper.size, GRID_CELLS)
    sigma = min(0.7 * np.sqrt(columns * rows / len(positions)), GRID_CELLS / 45)

    def gaussian(cells: int, centre: float) -> Any:
        return np.exp(-(((np.arange(cells) + 0.5 - centre * cells) / sigma) ** 2) / 2)

    strongest = np.zeros((rows, columns), dtype=np.int64)
    strength: Floats = np.zeros((rows, columns))
    for token, (x, y) in enumerate(positions):
        bell = strengths[token] * np.outer(gaussian(rows, y), gaussian(columns, x))
        strongest[bell > strength] = token
        strength = np.maximum(strength, bell)
    return strongest, strength


def _tint(
    paper: Image.Image, colours: Floats, opacity: Floats, resample: Image.Resampling
) -> Image.Image:
    """Multiply a greyed and lightened page by a grid of colours, as a highlighter pen does."""
    film = Image.fromarray((255 * (1 - opacity[..., None] * (1 - colours))).astype(np.uint8))
    grey = np.asarray(paper.convert("L"))[..., None] * 0.75 + 63
    tinted = grey * np.asarray(film.resize(paper.size, resample)) / 255
    return Image.fromarray(tinted.astype(np.uint8))

"""Draws `explain`'s picture: each index's heat map and clusters, and a key to the tokens."""

import colorsys
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymupdf
from PIL import Image

from vdrfreeze import text
from vdrfreeze.formats.vectors import Floats
from vdrfreeze.report.heat import Heat

ZOOM = 1.5  # pixels for each point
# In points:
PANEL_SIDE = 520  # the longer side of the page
MARGIN = 16
HEADER_HEIGHT = 66
LINE_HEIGHT = 17
KEY_COLUMN_WIDTH = 260

GRID_CELLS = 200  # along the page's longer side, in the grid over which heat is spread
MAX_TOKENS = 96  # of the query; later ones get no label and no line in the key

INK = (0.1, 0.13, 0.2)
GREY = (0.36, 0.4, 0.47)
BLUE = (0.05, 0.25, 0.7)
WHITE = (1, 1, 1)

Canvas = Any  # a PyMuPDF page


def draw(
    page: Image.Image,
    title: str,
    heats: Sequence[Heat],
    captions: Sequence[str],
    tokens: Sequence[str],
) -> bytes:
    """Return a PNG with a captioned heat map for each index, and then any maps of clusters.

    All heat maps share one scale, so that a loss shows. It runs from the first one's median
    cosine to the highest cosine in any.
    """
    width, height = _fit(page.size, PANEL_SIDE)
    paper = page.resize((round(width * ZOOM), round(height * ZOOM)), Image.Resampling.LANCZOS)
    cold = float(np.median(heats[0].cosines))
    hot = max(float(heat.cosines.max()) for heat in heats)
    panels: list[tuple[str, Image.Image, Heat | None]] = [
        (caption, _heat_map(paper, heat, cold, hot), heat)
        for heat, caption in zip(heats, captions, strict=True)
    ]
    panels += [
        (f"clusters of {heat.name}", _cluster_map(paper, heat), None)
        for heat in heats
        if heat.clusters is not None
    ]

    panel_step = max(width, KEY_COLUMN_WIDTH) + MARGIN
    full_width = len(panels) * panel_step + MARGIN
    key_tokens = tokens[:MAX_TOKENS]
    key_lines = math.ceil(len(key_tokens) / (full_width // KEY_COLUMN_WIDTH))
    key_top = HEADER_HEIGHT + height
    full_height = key_top + (key_lines + 2.5) * LINE_HEIGHT
    with pymupdf.open() as document:
        canvas = document.new_page(width=full_width, height=full_height)
        _write(canvas, MARGIN, 28, title[: full_width // 8], 15, INK)
        for number, (caption, image, labelled) in enumerate(panels):
            left = MARGIN + number * panel_step
            box = pymupdf.Rect(left, HEADER_HEIGHT, left + width, HEADER_HEIGHT + height)
            _write(canvas, left, HEADER_HEIGHT - 8, caption, 12, INK)
            pixmap = pymupdf.Pixmap(pymupdf.csRGB, *image.size, image.tobytes(), False)
            canvas.insert_image(box, pixmap=pixmap)
            canvas.draw_rect(box, color=GREY, width=0.5)
            if labelled:
                _label_matches(canvas, box, labelled)
        _write_key(canvas, key_top, key_lines, key_tokens, heats)
        png: bytes = canvas.get_pixmap(matrix=pymupdf.Matrix(ZOOM, ZOOM)).tobytes("png")
    return png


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
    order = ", then ".join(heat.name for heat in heats)
    _write(canvas, MARGIN, top + 22, f"Each query token's best cosine: {order}", 10, GREY)
    for index, token in enumerate(tokens):
        column, line = divmod(index, lines)
        x = MARGIN + column * KEY_COLUMN_WIDTH
        y = top + 24 + (1 + line) * LINE_HEIGHT
        cosines = "   ".join(f"{heat.matches[index].cosine:.2f}" for heat in heats)
        _write(canvas, x, y, str(index + 1), 11, BLUE)
        _write(canvas, x + 20, y, token[:18], 11, INK)
        _write(canvas, x + 130, y, cosines, 11, GREY)


def _label_matches(canvas: Canvas, box: Any, heat: Heat) -> None:
    """Put each query token's number just above the position where it matched."""
    by_position = defaultdict(list)
    for number, match in enumerate(heat.matches[:MAX_TOKENS], 1):
        if match.position:
            by_position[match.position].append(str(number))
    for (across, down), numbers in by_position.items():
        label = ",".join(numbers)
        half_width = pymupdf.get_text_length(label, fontsize=8) / 2 + 1.5
        x = box.x0 + across * box.width
        y = box.y0 + down * box.height - 6
        badge = (x - half_width, y - 9, x + half_width, y)
        canvas.draw_rect(badge, color=None, fill=BLUE, radius=0.2)
        _write(canvas, x - half_width + 1.5, y - 1.7, label, 8, WHITE)


def _heat_map(paper: Image.Image, heat: Heat, cold: float, hot: float) -> Image.Image:
    """Tint the page by its tokens' cosines: not at all up to `cold`, then yellow, red at `hot`."""
    scaled = (heat.cosines - cold).clip(0) / max(hot - cold, 1e-9)
    _, spread = _spread(paper, heat.positions, scaled)
    strength = spread**1.5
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

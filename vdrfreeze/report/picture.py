"""`explain`'s picture: a heat map for each index, the clusters, and a key to the query's tokens."""

import colorsys
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymupdf
from PIL import Image

from vdrfreeze import text
from vdrfreeze.formats.vectors import Floats
from vdrfreeze.report.heat import Heat

SIDE, MARGIN, HEADER, LINE = 520, 16, 66, 17  # in points; a point is ZOOM pixels
ZOOM, FIELD = 1.5, 200  # FIELD: the cells along the longer side on which heat is spread
KEY_COLUMN, MAX_TOKENS = 260, 96
INK, QUIET, MARK = (0.1, 0.13, 0.2), (0.36, 0.4, 0.47), (0.05, 0.25, 0.7)


def draw(
    page: Image.Image,
    title: str,
    heats: Sequence[Heat],
    captions: Sequence[str],
    tokens: Sequence[str],
) -> bytes:
    """Return a PNG. All heat maps share one scale, so that a loss shows."""
    width, height = (max(1, round(side * SIDE / max(page.size))) for side in page.size)
    paper = page.resize((round(width * ZOOM), round(height * ZOOM)), Image.Resampling.LANCZOS)
    cold, hot = float(np.median(heats[0].heat)), max(float(h.heat.max()) for h in heats)
    panels: list[tuple[str, Image.Image, Heat | None]] = [
        (caption, _heated(paper, heat, cold, hot), heat)
        for heat, caption in zip(heats, captions, strict=True)
    ]
    panels += [
        (f"clusters of {h.name}", _clustered(paper, h), None)
        for h in heats
        if h.clusters is not None
    ]

    step = max(width, KEY_COLUMN) + MARGIN
    whole = len(panels) * step + MARGIN
    lines = -(-min(len(tokens), MAX_TOKENS) // (whole // KEY_COLUMN))
    with pymupdf.open() as document:
        sheet = document.new_page(width=whole, height=HEADER + height + (lines + 2.5) * LINE)
        _write(sheet, MARGIN, 28, title[: whole // 8], 15, INK)
        for number, (caption, image, heat) in enumerate(panels):
            box = pymupdf.Rect(0, 0, width, height) + (MARGIN + number * step, HEADER) * 2
            _write(sheet, box.x0, HEADER - 8, caption, 12, INK)
            sheet.insert_image(
                box, pixmap=pymupdf.Pixmap(pymupdf.csRGB, *image.size, image.tobytes(), False)
            )
            sheet.draw_rect(box, color=QUIET, width=0.5)
            if heat:
                _mark(sheet, box, heat)
        order = ", then ".join(heat.name for heat in heats)
        _write(
            sheet,
            MARGIN,
            HEADER + height + 22,
            f"Each query token's best cosine: {order}",
            10,
            QUIET,
        )
        for number, token in enumerate(tokens[:MAX_TOKENS]):
            x, y = (
                MARGIN + number // lines * KEY_COLUMN,
                HEADER + height + 24 + (1 + number % lines) * LINE,
            )
            _write(sheet, x, y, str(number + 1), 11, MARK)
            _write(sheet, x + 20, y, token[:18], 11, INK)
            _write(
                sheet,
                x + 130,
                y,
                "   ".join(f"{h.matches[number].cosine:.2f}" for h in heats),
                11,
                QUIET,
            )
        png: bytes = sheet.get_pixmap(matrix=pymupdf.Matrix(ZOOM, ZOOM)).tobytes("png")
    return png


def _write(
    sheet: Any, x: float, y: float, words: str, size: float, colour: tuple[float, ...]
) -> None:
    """A TextWriter finds a font for any script, and reads no markup."""
    writer = pymupdf.TextWriter(sheet.rect, color=colour)
    writer.append((x, y), text.visible(words), fontsize=size)
    writer.write_text(sheet)


def _mark(sheet: Any, box: Any, heat: Heat) -> None:
    """Put each query token's number just above the place where it matched."""
    numbers = defaultdict(list)
    for number, match in enumerate(heat.matches[:MAX_TOKENS], 1):
        if match.position:
            numbers[match.position].append(str(number))
    for (x, y), here in numbers.items():
        label = ",".join(here)
        half = pymupdf.get_text_length(label, fontsize=8) / 2 + 1.5
        x, y = box.x0 + x * box.width, box.y0 + y * box.height - 6
        sheet.draw_rect((x - half, y - 9, x + half, y), color=None, fill=MARK, radius=0.2)
        _write(sheet, x - half + 1.5, y - 1.7, label, 8, (1, 1, 1))


def _heated(paper: Image.Image, heat: Heat, cold: float, hot: float) -> Image.Image:
    _, closeness = _field(paper, heat.places, (heat.heat - cold).clip(0) / max(hot - cold, 1e-9))
    strength = closeness**1.5
    tint = np.stack(
        [np.ones_like(strength), 0.85 - 0.8 * strength, np.full_like(strength, 0.2)], axis=-1
    )
    return _tinted(paper, tint, 0.85 * strength, Image.Resampling.BICUBIC)


def _clustered(paper: Image.Image, heat: Heat) -> Image.Image:
    nearest, closeness = _field(paper, heat.places, np.ones(len(heat.places)))
    labels = np.asarray(heat.clusters)
    colours = [
        colorsys.hsv_to_rgb(n * 0.382 % 1, 0.9 - n % 3 * 0.2, 1 - n % 2 * 0.2) for n in labels
    ]
    return _tinted(
        paper,
        np.array(colours)[nearest],
        np.where(closeness > 0.55, 0.6, 0),
        Image.Resampling.NEAREST,
    )


def _field(paper: Image.Image, places: Floats, strengths: Floats) -> tuple[Any, Floats]:
    """Spread each token as a bell. For each cell, return the strongest token and its strength."""
    columns, rows = (max(1, round(side * FIELD / max(paper.size))) for side in paper.size)
    reach = min(0.7 * np.sqrt(columns * rows / len(places)), FIELD / 45)
    winner = np.zeros((rows, columns), dtype=np.int64)
    strength: Floats = np.zeros((rows, columns))
    for token, (x, y) in enumerate(places):
        across, down = (
            np.exp(-(((np.arange(n) + 0.5 - at * n) / reach) ** 2) / 2)
            for n, at in ((columns, x), (rows, y))
        )
        bell = strengths[token] * np.outer(down, across)
        winner[bell > strength] = token
        strength = np.maximum(strength, bell)
    return winner, strength


def _tinted(
    paper: Image.Image, tint: Floats, amount: Floats, resample: Image.Resampling
) -> Image.Image:
    """Multiply, as a highlighter pen does, on a page that is greyed and lightened."""
    film = Image.fromarray((255 * (1 - amount[..., None] * (1 - tint))).astype(np.uint8))
    grey = np.asarray(paper.convert("L"))[..., None] * 0.75 + 63
    return Image.fromarray(
        (grey * np.asarray(film.resize(paper.size, resample)) / 255).astype(np.uint8)
    )

"""The `qwen-vl` family (ColQwen2, 2.5, 3 and 3.5): the page in its own shape, within a budget."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image

from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.imaging import grid_positions
from vdrfreeze.encoders.late import Feeds, LateEncoder, Prompt, PromptSettings
from vdrfreeze.formats.vectors import Integers

Small = Annotated[int, msgspec.Meta(ge=1, le=64)]


class QwenSettings(PromptSettings, frozen=True):
    patch: Small  # pixels a side
    merge: Small  # patches a side in one token
    frames: Small  # the model takes video, so a page is repeated
    least_tokens: Annotated[float, msgspec.Meta(ge=0, le=32768)]
    most_tokens: Annotated[float, msgspec.Meta(ge=1, le=32768)]  # the visual-token budget
    rope: Literal["m-rope", "1d"]  # colpali-engine uses the first, and transformers the second


class QwenEncoder(LateEncoder):
    def __init__(self, package: Package, settings: QwenSettings) -> None:
        super().__init__(package, settings)
        self._settings = settings

    def prepare(self, page: Image.Image) -> Prompt:
        s = self._settings
        rows, columns = self._grid(page)
        cell = s.patch * s.merge
        pixels = s.normalise(s.resize(page, columns * cell, rows * cell))
        # Patches are ordered token by token, and within a token row by row.
        cut = pixels.reshape(3, 1, rows, s.merge, s.patch, columns, s.merge, s.patch)
        patches = cut.transpose(2, 5, 3, 6, 0, 1, 4, 7).repeat(s.frames, axis=5)
        cells = np.indices((rows * s.merge, columns * s.merge), dtype=np.int64)
        cells = cells.reshape(2, rows, s.merge, columns, s.merge).transpose(1, 3, 2, 4, 0)
        feeds: Feeds = {
            "pixel_values": patches.reshape(rows * columns * s.merge**2, -1),
            "patch_cells": cells.reshape(-1, 2),
        }
        prompt = self._prompt(grid_positions(rows, columns).reshape(-1, 2), feeds)
        return prompt if s.rope == "1d" else prompt._replace(rope=_m_rope(prompt, rows, columns))

    def _grid(self, page: Image.Image) -> tuple[int, int]:
        """Return the rows and columns of tokens, rounded as the Hugging Face processor does."""
        s = self._settings
        cell, sides, area = s.patch * s.merge, (page.height, page.width), page.height * page.width
        rows, columns = (round(side / cell) for side in sides)
        if rows * columns > s.most_tokens:
            shrink = math.sqrt(area / (s.most_tokens * cell**2))
            rows, columns = (math.floor(side / shrink / cell) for side in sides)
        elif rows * columns < s.least_tokens:
            grow = math.sqrt(s.least_tokens * cell**2 / area)
            rows, columns = (math.ceil(side * grow / cell) for side in sides)
        return max(1, rows), max(1, columns)


def _m_rope(prompt: Prompt, rows: int, columns: int) -> Integers:
    """Text counts up on all three axes. Image tokens add (0, row, column) to the image's start."""
    start = int(prompt.is_image.argmax())
    image = start + np.indices((1, rows, columns), dtype=np.int64).reshape(3, -1)
    after = image.max() + 1 + np.arange(len(prompt.ids) - start - rows * columns)
    return np.hstack([np.tile(np.arange(start), (3, 1)), image, np.tile(after, (3, 1))])

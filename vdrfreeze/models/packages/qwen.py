"""Implements the `qwen-vl` family (ColQwen2, 2.5, 3 and 3.5), which keeps a page's shape."""

import math
from typing import Annotated, Literal

import msgspec
import numpy as np
from PIL import Image

from vdrfreeze.formats.vectors import Integers
from vdrfreeze.models.packages.imaging import grid_positions
from vdrfreeze.models.packages.late import Feeds, LateEncoder, Prompt, PromptSettings
from vdrfreeze.models.running import Package

SmallCount = Annotated[int, msgspec.Meta(ge=1, le=64)]


class QwenSettings(PromptSettings, frozen=True):
    """Defines the [pages] table of a `qwen-vl` package."""

    patch: SmallCount  # pixels a side
    merge: SmallCount  # patches a side in one token
    frames: SmallCount  # the model takes video, so a page is repeated
    least_tokens: Annotated[float, msgspec.Meta(ge=0, le=32768)]
    most_tokens: Annotated[float, msgspec.Meta(ge=1, le=32768)]  # the visual-token budget
    rope: Literal["m-rope", "1d"]  # colpali-engine uses the first, and transformers the second


class QwenEncoder(LateEncoder):
    """Encodes a page as a grid of image tokens that follows its shape, within a token budget."""

    def __init__(self, package: Package, settings: QwenSettings) -> None:
        super().__init__(package, settings)
        self._settings = settings

    def prepare(self, page: Image.Image) -> Prompt:
        """Resize a page to whole tokens, cut it into patches, and build its prompt."""
        settings = self._settings
        patch = settings.patch
        merge = settings.merge
        token_side = patch * merge
        rows, columns = self._grid(page)
        pixels = settings.normalise(settings.resize(page, columns * token_side, rows * token_side))
        # Patches are ordered token by token, and within a token row by row.
        cut = pixels.reshape(3, 1, rows, merge, patch, columns, merge, patch)
        patches = cut.transpose(2, 5, 3, 6, 0, 1, 4, 7).repeat(settings.frames, axis=5)
        cells = np.indices((rows * merge, columns * merge), dtype=np.int64)
        cells = cells.reshape(2, rows, merge, columns, merge).transpose(1, 3, 2, 4, 0)
        feeds: Feeds = {
            "pixel_values": patches.reshape(rows * columns * merge**2, -1),
            "patch_cells": cells.reshape(-1, 2),  # each patch's row and column
        }
        prompt = self._page_prompt(grid_positions(rows, columns).reshape(-1, 2), feeds)
        if settings.rope == "1d":
            return prompt
        return prompt._replace(rope=_m_rope(prompt, rows, columns))

    def _grid(self, page: Image.Image) -> tuple[int, int]:
        """Return the rows and columns of tokens, rounded as the Hugging Face processor does."""
        settings = self._settings
        token_side = settings.patch * settings.merge
        sides = (page.height, page.width)
        area = page.height * page.width
        rows, columns = (round(side / token_side) for side in sides)
        if rows * columns > settings.most_tokens:
            shrink = math.sqrt(area / (settings.most_tokens * token_side**2))
            rows, columns = (math.floor(side / shrink / token_side) for side in sides)
        elif rows * columns < settings.least_tokens:
            grow = math.sqrt(settings.least_tokens * token_side**2 / area)
            rows, columns = (math.ceil(side * grow / token_side) for side in sides)
        return max(1, rows), max(1, columns)


def _m_rope(prompt: Prompt, rows: int, columns: int) -> Integers:
    """Return a prompt's position ids for multimodal rotary embedding (M-RoPE), as (3, tokens).

    Text counts up on all three axes. An image token adds (0, row, column) to the position at which
    the image starts, and the text after the image goes on from the largest of those.
    """
    start = int(prompt.is_image.argmax())
    image = start + np.indices((1, rows, columns), dtype=np.int64).reshape(3, -1)
    after = image.max() + 1 + np.arange(len(prompt.ids) - start - rows * columns)
    return np.hstack([np.tile(np.arange(start), (3, 1)), image, np.tile(after, (3, 1))])

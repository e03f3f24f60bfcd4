"""Implements the `paligemma` family (ColPali), which sees the whole page as one square."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.models.packages.imaging import Side, Tokens, grid_positions
from vdrfreeze.models.packages.late import LateEncoder, Prompt, PromptSettings
from vdrfreeze.models.running import Package


class PaligemmaSettings(PromptSettings, frozen=True):
    """Defines the [pages] table of a `paligemma` package."""

    side: Side
    tokens: Tokens


class PaligemmaEncoder(LateEncoder):
    """Encodes a page as a fixed square grid of image tokens, whatever its shape."""

    def __init__(self, package: Package, settings: PaligemmaSettings) -> None:
        super().__init__(package, settings)
        self._settings = settings

    def prepare(self, page: Image.Image) -> Prompt:
        """Stretch a page to the model's square, and build a prompt with a token for each cell."""
        settings = self._settings
        pixels = settings.normalise(settings.resize(page, settings.side, settings.side))
        grid = math.isqrt(settings.tokens)
        positions = grid_positions(grid, grid).reshape(-1, 2)
        return self._page_prompt(positions, {"pixel_values": pixels[None]})

    def _single_graph_pixels(self, prepared: Sequence[Prompt]) -> NDArray[Any]:
        """Return (batch, 3, side, side), with a blank image for each query."""
        blank = np.zeros((1, 3, self._settings.side, self._settings.side), np.float32)
        return np.concatenate([prompt.pixels.get("pixel_values", blank) for prompt in prepared])

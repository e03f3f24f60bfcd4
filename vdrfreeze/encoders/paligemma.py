"""The `paligemma` family (ColPali): the whole page as one square, cut into a grid."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.imaging import Side, Tokens, grid_positions
from vdrfreeze.encoders.late import LateEncoder, Prompt, PromptSettings


class PaligemmaSettings(PromptSettings, frozen=True):
    side: Side
    tokens: Tokens


class PaligemmaEncoder(LateEncoder):
    def __init__(self, package: Package, settings: PaligemmaSettings) -> None:
        super().__init__(package, settings)
        self._settings = settings

    def prepare(self, page: Image.Image) -> Prompt:
        s = self._settings
        pixels = s.normalise(s.resize(page, s.side, s.side))[None]
        grid = math.isqrt(s.tokens)
        return self._prompt(grid_positions(grid, grid).reshape(-1, 2), {"pixel_values": pixels})

    def _whole_batch(self, prepared: Sequence[Prompt]) -> NDArray[Any]:
        blank = np.zeros((1, 3, self._settings.side, self._settings.side), np.float32)
        return np.concatenate([prompt.pixels.get("pixel_values", blank) for prompt in prepared])

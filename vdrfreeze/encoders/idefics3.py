"""The `idefics3` family (ColSmol, ColModernVBert): square tiles, and then the whole page."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.encoders.base import Package
from vdrfreeze.encoders.imaging import Side, Tokens, grid_positions
from vdrfreeze.encoders.late import LateEncoder, Prompt, PromptSettings, padded

AROUND = "<fake_token_around_image>"


class Idefics3Settings(PromptSettings, frozen=True):
    prompt: str
    image_token: str
    long_side: Annotated[int, msgspec.Meta(ge=1, le=4096)]  # the visual-token budget
    tile: Side
    tokens: Tokens  # for each tile
    split: bool = True


class Idefics3Encoder(LateEncoder):
    def __init__(self, package: Package, settings: Idefics3Settings) -> None:
        super().__init__(package, settings)
        self._settings = settings

    def prepare(self, page: Image.Image) -> Prompt:
        s = self._settings
        image = s.resize(page, *_with_long_side(*page.size, s.long_side))
        if s.split:
            image = s.resize(image, *_in_whole_tiles(*image.size, s.tile))
        is_split = s.split and max(image.size) > s.tile
        columns, rows = (side // s.tile if is_split else 0 for side in image.size)
        tiles = [
            image.crop((column * s.tile, row * s.tile, (column + 1) * s.tile, (row + 1) * s.tile))
            for row, column in product(range(rows), range(columns))
        ]
        pixels = np.stack([s.normalise(t) for t in (*tiles, s.resize(image, s.tile, s.tile))])

        grid = math.isqrt(s.tokens)
        by_tile = grid_positions(rows * grid, columns * grid).reshape(rows, grid, columns, grid, 2)
        places = [by_tile.swapaxes(1, 2).reshape(-1, 2), grid_positions(grid, grid).reshape(-1, 2)]
        ids = self._ids(s.prompt.replace(s.image_token, self._tags(rows, columns)))
        return self._prompt(np.concatenate(places), {"pixel_values": pixels}, ids)

    def _tags(self, rows: int, columns: int) -> str:
        tokens = self._settings.image_token * self._settings.tokens
        lines = [
            "".join(f"{AROUND}<row_{row + 1}_col_{c + 1}>{tokens}" for c in range(columns)) + "\n"
            for row in range(rows)
        ]
        return "".join(lines) + ("\n" if lines else "") + f"{AROUND}<global-img>{tokens}{AROUND}"

    def _whole_batch(self, prepared: Sequence[Prompt]) -> NDArray[Any]:
        if prepared[0].pixels:
            return padded([prompt.pixels["pixel_values"] for prompt in prepared])
        return np.zeros((1, 1, 3, self._settings.tile, self._settings.tile), np.float32)


# These two round as the Hugging Face processor does, float quotients included.
def _with_long_side(width: int, height: int, long_side: int) -> tuple[int, int]:
    shape = width / height
    short = int(long_side / shape if width >= height else long_side * shape)
    short = max(1, short + short % 2)
    return (long_side, short) if width >= height else (short, long_side)


def _in_whole_tiles(width: int, height: int, tile: int) -> tuple[int, int]:
    shape = width / height
    long = math.ceil(max(width, height) / tile) * tile
    short = max(1, math.ceil(int(long / shape if width >= height else long * shape) / tile)) * tile
    return (long, short) if width >= height else (short, long)

"""Implements the `idefics3` family (ColSmol, ColModernVBert), which cuts a page into tiles."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.models.packages.imaging import Side, Tokens, grid_positions
from vdrfreeze.models.packages.late import LateEncoder, Prompt, PromptSettings, padded
from vdrfreeze.models.running import Package

IMAGE_DELIMITER = "<fake_token_around_image>"


class Idefics3Settings(PromptSettings, frozen=True):
    """Defines the [pages] table of an `idefics3` package."""

    prompt: str
    image_token: str
    long_side: Annotated[int, msgspec.Meta(ge=1, le=4096)]  # sets the visual-token budget
    tile: Side  # pixels a side
    tokens: Tokens  # for each tile
    split: bool = True


class Idefics3Encoder(LateEncoder):
    """Encodes a page as square tiles, followed by an overview of the whole page in one tile."""

    def __init__(self, package: Package, settings: Idefics3Settings) -> None:
        super().__init__(package, settings)
        self._settings = settings

    def prepare(self, page: Image.Image) -> Prompt:
        """Cut a page into tiles, and build the prompt that holds their tokens.

        If `split` is off, or the page fits one tile, there is only the overview.
        """
        settings = self._settings
        side = settings.tile
        image = settings.resize(page, *_with_long_side(*page.size, settings.long_side))
        rows = columns = 0
        if settings.split:
            image = settings.resize(image, *_in_whole_tiles(*image.size, side))
            if max(image.size) > side:
                rows = image.height // side
                columns = image.width // side
        tiles = [
            image.crop((column * side, row * side, (column + 1) * side, (row + 1) * side))
            for row, column in product(range(rows), range(columns))
        ]
        tiles.append(settings.resize(image, side, side))
        pixels = np.stack([settings.normalise(tile) for tile in tiles])

        # Tokens come tile by tile, and within a tile row by row.
        grid = math.isqrt(settings.tokens)
        by_tile = grid_positions(rows * grid, columns * grid).reshape(rows, grid, columns, grid, 2)
        tile_positions = by_tile.swapaxes(1, 2).reshape(-1, 2)
        overview_positions = grid_positions(grid, grid).reshape(-1, 2)
        positions = np.concatenate([tile_positions, overview_positions])
        text = settings.prompt.replace(settings.image_token, self._image_text(rows, columns))
        return self._page_prompt(positions, {"pixel_values": pixels}, self._token_ids(text))

    def _image_text(self, rows: int, columns: int) -> str:
        """Return the text that replaces the prompt's image token: each tile's tag and tokens."""
        tokens = self._settings.image_token * self._settings.tokens
        text = ""
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                text += f"{IMAGE_DELIMITER}<row_{row}_col_{column}>{tokens}"
            text += "\n"
        if rows:
            text += "\n"
        return f"{text}{IMAGE_DELIMITER}<global-img>{tokens}{IMAGE_DELIMITER}"

    def _single_graph_pixels(self, prepared: Sequence[Prompt]) -> NDArray[Any]:
        """Return (batch, tiles, 3, side, side), padded with blank tiles; for queries, one blank."""
        if prepared[0].pixels:
            return padded([prompt.pixels["pixel_values"] for prompt in prepared])
        return np.zeros((1, 1, 3, self._settings.tile, self._settings.tile), np.float32)


def _with_long_side(width: int, height: int, long_side: int) -> tuple[int, int]:
    """Scale a size to this long side, and round the short side up to an even number.

    The arithmetic is the Hugging Face processor's, float quotients included.
    """
    aspect = width / height
    short = int(long_side / aspect if width >= height else long_side * aspect)
    short = max(1, short + short % 2)
    return (long_side, short) if width >= height else (short, long_side)


def _in_whole_tiles(width: int, height: int, tile: int) -> tuple[int, int]:
    """Enlarge a size so that both sides are multiples of `tile`.

    The arithmetic is the Hugging Face processor's, float quotients included.
    """
    aspect = width / height
    long = math.ceil(max(width, height) / tile) * tile
    short = (
        max(1, math.ceil(int(long / aspect if width >= height else long * aspect) / tile)) * tile
    )
    return (long, short) if width >= height else (short, long)

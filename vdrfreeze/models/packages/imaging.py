"""Resizes and normalises pixels, to the bit as the Hugging Face processors do with Pillow."""

from typing import Annotated, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from vdrfreeze.formats.base import Settings
from vdrfreeze.formats.vectors import Floats

Side = Annotated[int, msgspec.Meta(ge=1, le=8192)]
Tokens = Annotated[int, msgspec.Meta(ge=1, le=16384)]  # a square number
Deviation = Annotated[float, msgspec.Meta(gt=0)]
Channels = NDArray[np.float32]


class ImageSettings(Settings, frozen=True):
    """Holds the [pages] settings that all vision families share, and applies them to an image."""

    resample: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
    mean: tuple[float, float, float]
    std: tuple[Deviation, Deviation, Deviation]

    def resize(self, image: Image.Image, width: int, height: int) -> Image.Image:
        """Resize an image with the model's resampling filter."""
        return image.resize((width, height), Image.Resampling[self.resample.upper()])

    def normalise(self, image: Image.Image) -> Channels:
        """Convert an RGB image to (3, height, width) floats: (level / 255 - mean) / std."""
        levels = (np.arange(256) * (1 / 255)).astype(np.float32)
        mean = np.array(self.mean, dtype=np.float32)[:, None]
        std = np.array(self.std, dtype=np.float32)[:, None]
        table = (levels - mean) / std  # the result for each channel and 8-bit level
        return np.stack([table[band][np.asarray(image.getchannel(band))] for band in range(3)])


def grid_positions(rows: int, columns: int) -> Floats:
    """Return the position on the page of each cell of a grid, as (rows, columns, 2).

    A position is x and y, each from 0 at the first column or row to 1 at the last.
    """
    x = np.arange(columns) / max(1, columns - 1)
    y = np.arange(rows) / max(1, rows - 1)
    return np.stack(np.meshgrid(x, y), axis=-1)

"""Resizing and normalising pixels, to the bit as the Hugging Face processors do with Pillow."""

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
    resample: Literal["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
    mean: tuple[float, float, float]
    std: tuple[Deviation, Deviation, Deviation]

    def resize(self, image: Image.Image, width: int, height: int) -> Image.Image:
        return image.resize((width, height), Image.Resampling[self.resample.upper()])

    def normalise(self, image: Image.Image) -> Channels:
        """Return (3, height, width)."""
        levels = (np.arange(256) * (1 / 255)).astype(np.float32)
        mean, std = np.array([self.mean, self.std], dtype=np.float32)[:, :, None]
        table = (levels - mean) / std
        return np.stack([table[band][np.asarray(image.getchannel(band))] for band in range(3)])


def grid_positions(rows: int, columns: int) -> Floats:
    """Return (rows, columns, 2): x and y, from 0 at the first column or row to 1 at the last."""
    x, y = (np.arange(count) / max(1, count - 1) for count in (columns, rows))
    return np.stack(np.meshgrid(x, y), axis=-1)

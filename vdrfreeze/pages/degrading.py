"""Simulates capturing a page.

Pixel hashes must come out the same on other machines. So this uses no sine or exponential, whose
last bits vary, and takes its randomness straight from a hash.
"""

import hashlib
import io

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from vdrfreeze.formats.scenes import Condition, Degradation
from vdrfreeze.formats.vectors import Floats

CELLS = 64  # along each side, of the mesh that bends and lights a page
X, Y = np.meshgrid(*[np.arange(CELLS + 1) / CELLS] * 2)


class Dice:
    def __init__(self, seed: str) -> None:
        self._seed, self._throws = seed, 0

    def octets(self, count: int) -> bytes:
        self._throws += 1
        return hashlib.shake_128(f"{self._seed} {self._throws}".encode()).digest(count)

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * int.from_bytes(self.octets(4)) / 2**32

    def sign(self) -> int:
        return 1 if self.octets(1)[0] % 2 else -1


def degrade(page: Image.Image, how: Degradation, identity: str) -> Image.Image:
    """The size stays. `identity` names the page, so that each has its own chance."""
    dice, choices = Dice(f"{how.scene} {how.seed} {identity}"), list(how.conditions.values())
    condition = choices[int(dice.between(0, len(choices)))]
    page = _coarse(page, condition.screen)
    if condition.staple:
        page = _stapled(page)
    if condition.moire:
        page = ImageChops.multiply(page, _moire(page.size, condition, dice))
    height = condition.depth * _surface(condition.surface, dice)
    slope = CELLS * (np.gradient(height, axis=0) + np.gradient(height, axis=1))
    page = ImageChops.multiply(page, _field(1 - np.abs(slope) / (1 + np.abs(slope)), page.size))
    return _captured(_lit(_placed(page, height, condition, dice), condition, dice), condition, dice)


def _surface(name: str, dice: Dice) -> Floats:
    """The page's height above the table, from about -1 to 1."""
    x = X if dice.sign() > 0 else 1 - X
    if name == "crumpled":
        creases = (np.abs(_line(dice)) * dice.sign() for _ in range(60))
        rough = sum(creases, np.zeros_like(X))
        rough -= rough[:, :1] * (1 - X) + rough[:, -1:] * X  # level it
        rough -= rough[:1] * (1 - Y) + rough[-1:] * Y
        return rough / max(np.abs(rough).max(), 1e-9)
    near_spine, near_corner = (1 - x / 0.3).clip(0), (1 - (X + Y) / 0.45).clip(0)
    shapes: dict[str, Floats] = {
        "flat": 0 * X,
        "folded": np.abs(2 * Y - dice.between(0.8, 1.2)) - np.abs(2 * x - 1),
        "curled": 4 * x * (1 - x) - 0.5,
        "corner": near_corner * near_corner,
        "spine": near_spine * near_spine,
        "ripples": _wave(5 * X + _wave(2 * Y) / 3 + dice.between(0, 1)) * _wave(4 * Y + X),
    }
    return shapes[name]


def _placed(page: Image.Image, height: Floats, condition: Condition, dice: Dice) -> Image.Image:
    """For each corner of the mesh, work back from the photograph to the page."""
    width, tall = page.size
    x, y = _seen(condition, width / tall, dice)
    across, down = (x - height / 3) * width, (y - height) * tall
    lefts, tops = (np.arange(CELLS + 1) * side // CELLS for side in page.size)
    mesh = [
        (
            (int(lefts[j]), int(tops[i]), int(lefts[j + 1]), int(tops[i + 1])),
            [
                float(a[i + di, j + dj])
                for di, dj in ((0, 0), (1, 0), (1, 1), (0, 1))
                for a in (across, down)
            ],
        )
        for i in range(CELLS)
        for j in range(CELLS)
        if lefts[j] < lefts[j + 1] and tops[i] < tops[i + 1]
    ]
    ground = (condition.ground,) * 3
    return page.transform(
        page.size, Image.Transform.MESH, mesh, Image.Resampling.BICUBIC, fillcolor=ground
    )


def _seen(condition: Condition, aspect: float, dice: Dice) -> tuple[Floats, Floats]:
    """Which place on a flat page each corner of the mesh sees. The whole page is in the frame."""
    roll, pitch, yaw = (dice.sign() * a for a in (condition.roll, condition.pitch, condition.yaw))

    def turned(x: Floats, y: Floats, slope: float) -> tuple[Floats, Floats]:
        length = np.sqrt(1 + slope * slope)
        return (x - slope * y / aspect) / length, (y + slope * x * aspect) / length

    x, y = np.array([-0.5, 0.5, -0.5, 0.5]), np.array([-0.5, -0.5, 0.5, 0.5])
    nearness = 1 - pitch * y - yaw * x
    x, y = turned(x / nearness, y / nearness, -roll)
    zoom = max(np.ptp(x), np.ptp(y)) * (1 + 2 * condition.margin)
    middle = (x.min() + x.max()) / 2, (y.min() + y.max()) / 2
    x, y = turned(middle[0] + (X - 0.5) * zoom, middle[1] + (Y - 0.5) * zoom, roll)
    distance = (1 + pitch * y + yaw * x).clip(0.05)
    return x / distance + 0.5, y / distance + 0.5


def _lit(page: Image.Image, condition: Condition, dice: Dice) -> Image.Image:
    dx, dy = X - dice.between(0.3, 0.7), Y - dice.between(0.3, 0.7)
    far = dx * dx + dy * dy
    if condition.light == "glare":
        page = ImageChops.screen(page, _field(condition.strength * 1.6 / (1 + 25 * far), page.size))
    elif condition.light != "even":
        shade = (
            far / (far + 0.05)
            if condition.light == "spot"
            else (0.5 + 14 * _line(dice, 0.3)).clip(0, 1)
        )
        page = ImageChops.multiply(page, _field(1 - condition.strength * shade, page.size))
    black = condition.black
    return page.point(
        [round(black + n * (gain - black / 255)) for gain in condition.gain for n in range(256)]
    )


def _captured(page: Image.Image, condition: Condition, dice: Dice) -> Image.Image:
    page = _coarse(page, condition.longer_side)
    page = page.filter(ImageFilter.GaussianBlur(condition.blur * max(page.size) / 1000))
    grain = Image.frombytes("L", page.size, dice.octets(page.width * page.height))
    grain = grain.point([n * (2 * condition.noise + 1) // 256 for n in range(256)])
    page = ImageChops.add(page, grain.convert("RGB"), offset=-condition.noise)
    page.save(file := io.BytesIO(), "JPEG", quality=condition.jpeg)
    return Image.open(file).convert("RGB")


def _moire(size: tuple[int, int], condition: Condition, dice: Dice) -> Image.Image:
    """Bands where the screen's grid beats against the sensor's, apart for each colour."""
    x, y = np.meshgrid(*[np.arange(512) / 512] * 2)
    phase = dice.between(25, 50) * (
        x + dice.between(-0.8, 0.8) * y + dice.between(0.2, 0.5) * y * y * x
    )
    bands = [
        _field(1 - condition.moire * (_wave(phase + n / 5) + 1) / 2, size).getchannel(0)
        for n in range(3)
    ]
    return Image.merge("RGB", bands)


def _stapled(page: Image.Image) -> Image.Image:
    unit, copy = max(page.size) / 100, page.copy()
    ImageDraw.Draw(copy).line(
        [2 * unit, 5.5 * unit, 5.5 * unit, 2 * unit], (60, 60, 65), round(unit / 3)
    )
    return copy


def _coarse(page: Image.Image, longer_side: int) -> Image.Image:
    if not 0 < longer_side < max(page.size):
        return page
    width, height = (max(1, side * longer_side // max(page.size)) for side in page.size)
    return page.resize((width, height), Image.Resampling.BOX).resize(
        page.size, Image.Resampling.BILINEAR
    )


def _line(dice: Dice, edge: float = 0) -> Floats:
    """The signed distance to a random line, which passes at least `edge` inside the page."""
    a, b = dice.between(-1, 1), dice.between(-1, 1)
    x, y = dice.between(edge, 1 - edge), dice.between(edge, 1 - edge)
    distance: Floats = (a * (X - x) + b * (Y - y)) / np.sqrt(a * a + b * b + 1e-9)
    return distance


def _wave(turns: Floats) -> Floats:
    """Like a sine, from parabolas."""
    t = 2 * (turns - np.floor(turns)) - 1
    wave: Floats = 4 * t * (1 - np.abs(t))
    return wave


def _field(shares: Floats, size: tuple[int, int]) -> Image.Image:
    levels = Image.fromarray(np.rint(255 * shares.clip(0, 1)).astype(np.uint8))
    return levels.resize(size, Image.Resampling.BILINEAR).convert("RGB")

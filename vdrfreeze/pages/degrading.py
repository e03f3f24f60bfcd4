"""Degrades a clean page so that it looks scanned or photographed.

Pixel hashes must come out the same on other machines. So this uses no sine or exponential, whose
last bits vary, and takes its randomness straight from a hash. The order in which random numbers are
taken is part of the result.
"""

import hashlib
import io
from itertools import product

import numpy as np
from PIL import Image, ImageChops, ImageDraw, ImageFilter

from vdrfreeze.formats.scenes import Condition, Degradation
from vdrfreeze.formats.vectors import Floats

CELLS = 64  # along each side, of the mesh that bends and lights a page
# The position of each corner of the mesh, in 0..1.
X, Y = np.meshgrid(*[np.arange(CELLS + 1) / CELLS] * 2)


class HashRandom:
    """Generates random numbers by hashing a seed and a counter, the same on every machine."""

    def __init__(self, seed: str) -> None:
        self._seed = seed
        self._calls = 0

    def random_bytes(self, count: int) -> bytes:
        """Return the next `count` random bytes."""
        self._calls += 1
        return hashlib.shake_128(f"{self._seed} {self._calls}".encode()).digest(count)

    def uniform(self, low: float, high: float) -> float:
        """Return a random number from `low` up to, but not including, `high`."""
        return low + (high - low) * int.from_bytes(self.random_bytes(4)) / 2**32

    def sign(self) -> int:
        """Return 1 or -1, with equal chance."""
        return 1 if self.random_bytes(1)[0] % 2 else -1


def degrade(page: Image.Image, degradation: Degradation, identity: str) -> Image.Image:
    """Return a simulated capture of an RGB page, of the same size.

    `identity` names the page and is part of the seed, so that each page gets its own random numbers
    and, unless the degradation names one, its own condition of the scene.
    """
    rng = HashRandom(f"{degradation.scene} {degradation.seed} {identity}")
    choices = list(degradation.conditions.values())
    condition = choices[int(rng.uniform(0, len(choices)))]
    page = _lower_resolution(page, condition.screen)
    if condition.staple:
        page = _add_staple(page)
    if condition.moire:
        page = ImageChops.multiply(page, _moire(page.size, condition, rng))
    height = condition.depth * _surface(condition.surface, rng)
    slope = CELLS * (np.gradient(height, axis=0) + np.gradient(height, axis=1))
    shading = 1 - np.abs(slope) / (1 + np.abs(slope))
    page = ImageChops.multiply(page, _grey_image(shading, page.size))
    page = _warp(page, height, condition, rng)
    page = _apply_lighting(page, condition, rng)
    return _apply_camera(page, condition, rng)


def _surface(name: str, rng: HashRandom) -> Floats:
    """Return the page's height above the table at each corner of the mesh, from about -1 to 1."""
    x = X if rng.sign() > 0 else 1 - X
    if name == "crumpled":
        creases = (np.abs(_distance_to_random_line(rng)) * rng.sign() for _ in range(60))
        rough = sum(creases, np.zeros_like(X))
        rough -= rough[:, :1] * (1 - X) + rough[:, -1:] * X  # level it
        rough -= rough[:1] * (1 - Y) + rough[-1:] * Y
        return rough / max(np.abs(rough).max(), 1e-9)
    near_spine = (1 - x / 0.3).clip(0)
    near_corner = (1 - (X + Y) / 0.45).clip(0)
    # All the shapes are computed, whichever is used: later random numbers depend on these calls.
    shapes: dict[str, Floats] = {
        "flat": 0 * X,
        "folded": np.abs(2 * Y - rng.uniform(0.8, 1.2)) - np.abs(2 * x - 1),
        "curled": 4 * x * (1 - x) - 0.5,
        "corner": near_corner * near_corner,
        "spine": near_spine * near_spine,
        "ripples": _wave(5 * X + _wave(2 * Y) / 3 + rng.uniform(0, 1)) * _wave(4 * Y + X),
    }
    return shapes[name]


def _warp(page: Image.Image, height: Floats, condition: Condition, rng: HashRandom) -> Image.Image:
    """Bend the page by its `height`, and show it in perspective on a grey ground.

    Each cell of the photograph's mesh is filled from the part of the page that it sees.
    """
    x, y = _project_mesh(condition, page.width / page.height, rng)
    source_x = (x - height / 3) * page.width
    source_y = (y - height) * page.height
    lefts = np.arange(CELLS + 1) * page.width // CELLS
    tops = np.arange(CELLS + 1) * page.height // CELLS
    mesh = []
    for row, column in product(range(CELLS), repeat=2):
        left, right = map(int, lefts[column : column + 2])
        top, bottom = map(int, tops[row : row + 2])
        if left == right or top == bottom:  # the page has fewer pixels than the mesh has cells
            continue
        # Pillow takes a cell's source corners anticlockwise, from the top left.
        corners = ((row, column), (row + 1, column), (row + 1, column + 1), (row, column + 1))
        quad = [float(axis[corner]) for corner in corners for axis in (source_x, source_y)]
        mesh.append(((left, top, right, bottom), quad))
    ground = (condition.ground,) * 3
    return page.transform(
        page.size, Image.Transform.MESH, mesh, Image.Resampling.BICUBIC, fillcolor=ground
    )


def _project_mesh(condition: Condition, aspect: float, rng: HashRandom) -> tuple[Floats, Floats]:
    """Return the x and y on a flat page, in 0..1, that each corner of the mesh sees.

    The camera is tilted as the condition says, and the whole page is in its frame.
    """
    roll = rng.sign() * condition.roll
    pitch = rng.sign() * condition.pitch
    yaw = rng.sign() * condition.yaw

    def rotate(x: Floats, y: Floats, slope: float) -> tuple[Floats, Floats]:
        length = np.sqrt(1 + slope * slope)
        return (x - slope * y / aspect) / length, (y + slope * x * aspect) / length

    # Project the page's four corners into the photograph, to find the frame that holds them.
    x = np.array([-0.5, 0.5, -0.5, 0.5])
    y = np.array([-0.5, -0.5, 0.5, 0.5])
    nearness = 1 - pitch * y - yaw * x
    x, y = rotate(x / nearness, y / nearness, -roll)
    zoom = max(np.ptp(x), np.ptp(y)) * (1 + 2 * condition.margin)
    centre_x = (x.min() + x.max()) / 2
    centre_y = (y.min() + y.max()) / 2
    # Project that frame's mesh back onto the page.
    x, y = rotate(centre_x + (X - 0.5) * zoom, centre_y + (Y - 0.5) * zoom, roll)
    distance = (1 + pitch * y + yaw * x).clip(0.05)
    return x / distance + 0.5, y / distance + 0.5


def _apply_lighting(page: Image.Image, condition: Condition, rng: HashRandom) -> Image.Image:
    """Add glare, a spotlight or a shadow, then apply the black level and each colour's gain."""
    dx = X - rng.uniform(0.3, 0.7)
    dy = Y - rng.uniform(0.3, 0.7)
    distance_squared = dx * dx + dy * dy  # from the centre of the light
    if condition.light == "glare":
        glare = condition.strength * 1.6 / (1 + 25 * distance_squared)
        page = ImageChops.screen(page, _grey_image(glare, page.size))
    elif condition.light != "even":
        if condition.light == "spot":
            shade = distance_squared / (distance_squared + 0.05)
        else:
            shade = (0.5 + 14 * _distance_to_random_line(rng, 0.3)).clip(0, 1)
        page = ImageChops.multiply(page, _grey_image(1 - condition.strength * shade, page.size))
    black = condition.black
    return page.point(
        [round(black + n * (gain - black / 255)) for gain in condition.gain for n in range(256)]
    )


def _apply_camera(page: Image.Image, condition: Condition, rng: HashRandom) -> Image.Image:
    """Add what a camera adds: limited resolution, blur, noise and JPEG compression."""
    page = _lower_resolution(page, condition.longer_side)
    page = page.filter(ImageFilter.GaussianBlur(condition.blur * max(page.size) / 1000))
    grain = Image.frombytes("L", page.size, rng.random_bytes(page.width * page.height))
    grain = grain.point([n * (2 * condition.noise + 1) // 256 for n in range(256)])
    page = ImageChops.add(page, grain.convert("RGB"), offset=-condition.noise)
    file = io.BytesIO()
    page.save(file, "JPEG", quality=condition.jpeg)
    return Image.open(file).convert("RGB")


def _moire(size: tuple[int, int], condition: Condition, rng: HashRandom) -> Image.Image:
    """Return the bands where a screen's grid beats against the sensor's, shifted by colour."""
    x, y = np.meshgrid(*[np.arange(512) / 512] * 2)
    frequency = rng.uniform(25, 50)
    slant = rng.uniform(-0.8, 0.8)
    bend = rng.uniform(0.2, 0.5)
    phase = frequency * (x + slant * y + bend * y * y * x)
    channels = []
    for channel in range(3):
        brightness = 1 - condition.moire * (_wave(phase + channel / 5) + 1) / 2
        channels.append(_grey_image(brightness, size).getchannel(0))
    return Image.merge("RGB", channels)


def _add_staple(page: Image.Image) -> Image.Image:
    """Return a copy of the page with a staple across its top left corner."""
    unit = max(page.size) / 100
    copy = page.copy()
    ImageDraw.Draw(copy).line(
        [2 * unit, 5.5 * unit, 5.5 * unit, 2 * unit], (60, 60, 65), round(unit / 3)
    )
    return copy


def _lower_resolution(page: Image.Image, longer_side: int) -> Image.Image:
    """Shrink the page to `longer_side` pixels and enlarge it again. 0 leaves it as it is."""
    if not 0 < longer_side < max(page.size):
        return page
    width, height = (max(1, side * longer_side // max(page.size)) for side in page.size)
    small = page.resize((width, height), Image.Resampling.BOX)
    return small.resize(page.size, Image.Resampling.BILINEAR)


def _distance_to_random_line(rng: HashRandom, edge: float = 0) -> Floats:
    """Return each mesh corner's signed distance to a random line.

    The line passes through a point that is at least `edge` inside the page.
    """
    # The line has the normal (a, b), and passes through (x, y).
    a = rng.uniform(-1, 1)
    b = rng.uniform(-1, 1)
    x = rng.uniform(edge, 1 - edge)
    y = rng.uniform(edge, 1 - edge)
    distance: Floats = (a * (X - x) + b * (Y - y)) / np.sqrt(a * a + b * b + 1e-9)
    return distance


def _wave(turns: Floats) -> Floats:
    """Return a wave like a sine, with period 1 and amplitude 1, made from parabolas."""
    t = 2 * (turns - np.floor(turns)) - 1
    wave: Floats = 4 * t * (1 - np.abs(t))
    return wave


def _grey_image(brightness: Floats, size: tuple[int, int]) -> Image.Image:
    """Stretch a grid of brightness in 0..1 into a grey RGB image of this size."""
    levels = Image.fromarray(np.rint(255 * brightness.clip(0, 1)).astype(np.uint8))
    return levels.resize(size, Image.Resampling.BILINEAR).convert("RGB")

"""Defines simulations of Real5's five capture scenes. Results name them, so none may change."""

from typing import Literal

from msgspec.structs import replace

from vdrfreeze.errors import BadInput
from vdrfreeze.formats.base import Record, Settings

PREFIX = "simulated-"


class Condition(Settings, frozen=True):
    """One way of capturing a page.

    Lengths are fractions of the page. Each page's seed picks directions, positions and noise.
    """

    # Where the page lies
    roll: float = 0  # the slope of its edges
    pitch: float = 0  # how much perspective shrinks one side
    yaw: float = 0  # likewise, about the other axis
    margin: float = 0
    ground: int = 70  # the grey level around it
    # Its shape
    surface: Literal["flat", "folded", "curled", "crumpled", "corner", "spine", "ripples"] = "flat"
    depth: float = 0  # of the surface's bends
    staple: bool = False
    # Light
    light: Literal["even", "shadow", "spot", "glare"] = "even"
    strength: float = 0  # of the shadow, spot or glare
    gain: tuple[float, float, float] = (1, 1, 1)  # for red, green and blue
    black: int = 0  # the grey level that black becomes
    # A screen between the page and the camera
    screen: int = 0  # its pixels along the page's longer side
    moire: float = 0
    # The sensor
    longer_side: int = 0  # the pixels that it resolves
    blur: float = 0.4  # in thousandths of the longer side
    noise: int = 4  # in grey levels
    jpeg: int = 85  # the quality


ON_A_TABLE = Condition(margin=0.06, gain=(0.9, 0.89, 0.86), black=15)
SCENES = {
    "scanning": {
        "standard": Condition(roll=0.003, ground=245, gain=(0.98, 0.98, 0.96), black=12),
        "low-quality": Condition(
            longer_side=700, black=45, gain=(0.9, 0.9, 0.88), noise=22, jpeg=30
        ),
        "slanted": Condition(roll=0.07, margin=0.03, ground=235, black=12),
        "stapled": Condition(
            surface="corner", depth=0.02, staple=True, roll=0.012, ground=235, black=12
        ),
        "bound": Condition(surface="spine", depth=0.025, ground=30, black=12),
    },
    "warping": {
        "folded": replace(ON_A_TABLE, surface="folded", depth=0.05),
        "curled": replace(ON_A_TABLE, surface="curled", depth=0.08),
        "crumpled": replace(ON_A_TABLE, surface="crumpled", depth=0.022),
        "corner": replace(ON_A_TABLE, surface="corner", depth=0.1),
        "book-spine": replace(ON_A_TABLE, surface="spine", depth=0.08),
    },
    "screen-photography": {
        name: Condition(
            screen=pixels,
            moire=moire,
            light="glare",
            strength=glare,
            pitch=tilt,
            yaw=tilt / 2,
            margin=0.05,
            ground=20,
            gain=(0.84, 0.89, 0.95),
            black=25,
            noise=6,
        )
        for name, pixels, moire, glare, tilt in (
            ("office-monitor", 1000, 0.22, 0.15, 0.05),
            ("professional-display", 2000, 0.06, 0.05, 0.03),
            ("laptop", 800, 0.16, 0.3, 0.12),
            ("tablet", 1400, 0.1, 0.45, 0.08),
            ("phone", 640, 0.12, 0.35, 0.06),
        )
    },
    "illumination": {
        "low-light": Condition(gain=(0.3, 0.28, 0.24), black=8, blur=0.7, noise=14, jpeg=70),
        "shadow": Condition(light="shadow", strength=0.65, gain=(0.95, 0.94, 0.9)),
        "colour-cast": Condition(gain=(1, 0.72, 0.4), black=10, light="spot", strength=0.25),
        "flashlight": Condition(light="spot", strength=0.88, black=20, noise=8),
        "refraction": Condition(
            surface="ripples", depth=0.008, light="glare", strength=0.3, gain=(0.88, 0.93, 0.95)
        ),
    },
    "skew": {
        "pitch": Condition(pitch=0.35, margin=0.04),
        "roll": Condition(roll=0.3, margin=0.02),
        "yaw": Condition(yaw=0.35, margin=0.04),
        "compound": Condition(pitch=0.22, yaw=0.22, roll=0.15, margin=0.02),
        "extreme": Condition(pitch=0.5, yaw=0.25, roll=0.45, margin=0.02, blur=0.7),
    },
}


class Degradation(Record, frozen=True):
    """A simulated capture that is applied to every page of a task."""

    scene: str
    condition: str | None  # None: each page gets one of the five, as in Real5
    seed: int

    @property
    def conditions(self) -> dict[str, Condition]:
        """The conditions from which each page's is picked, by name."""
        scene = SCENES[self.scene]
        return {name: one for name, one in scene.items() if self.condition in (None, name)}

    @property
    def name(self) -> str:
        """The name of the variant, such as simulated-skew:roll."""
        return PREFIX + ":".join(filter(None, (self.scene, self.condition)))


def parse(text: str, seed: int) -> list[Degradation]:
    """Parse SCENE or SCENE:CONDITION. Either may be `all`, or the start of a name."""
    tidy = text.lower().replace("_", "-").replace(" ", "-").replace("color", "colour")
    scene, _, condition = tidy.partition(":")
    degradations = []
    for name in _matching_names("scene", scene, list(SCENES)):
        if condition:
            conditions = _matching_names("condition", condition, list(SCENES[name]))
            degradations += [Degradation(name, one, seed) for one in conditions]
        else:
            degradations.append(Degradation(name, None, seed))
    return degradations


def _matching_names(noun: str, typed: str, known: list[str]) -> list[str]:
    """Return every name for "all", and else the one name that starts with what was typed."""
    if typed == "all":
        return known
    found = [name for name in known if name.startswith(typed)]
    if len(found) != 1:
        raise BadInput(f"there is no {noun} {typed!r}", f"Use {', '.join(known)} or all.")
    return found

"""How long work tells its caller what is happening. The command line supplies the display."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Advance = Callable[[int], None]


class Reporter:
    """Reports nothing."""

    def note(self, message: str) -> None:
        pass

    def detail(self, message: str) -> None:
        """Note something routine, which only --verbose shows."""

    def warn(self, message: str) -> None:
        pass

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Advance]:
        """Run a stage of `total` units. Call what it yields with the units just finished."""
        yield lambda done: None


def counted(count: int, noun: str) -> str:
    """Return "1 page", "2 pages" or "1,000 queries"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun[:-1]}ies" if noun.endswith("y") else f"{count:,} {noun}s"


def in_bytes(count: float) -> str:
    """Return a number of bytes in decimal units, as in "1.2 MB"."""
    for unit, factor in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= factor:
            return f"{count / factor:,.1f} {unit}"
    return f"{count:.0f} B"

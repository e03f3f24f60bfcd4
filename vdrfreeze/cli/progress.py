"""Shows progress on stderr: a live bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from vdrfreeze.cli import terminal
from vdrfreeze.progress import Advance, Reporter, counted, in_bytes

FIRST_LOG_SECONDS = 5.0  # before a stage's first line in a log
LOG_SECONDS = 15  # between its later lines
TITLE_WIDTH = 17


class TerminalReporter(Reporter):
    """Prints notes, warnings and progress. A quick stage leaves no line, unless --verbose.

    A stage's title may name its subject after a colon, as in "Compressing: hac:k=32".
    """

    def __init__(self) -> None:
        self._is_verbose = terminal.is_verbose()
        self._warned: set[str] = set()

    def detail(self, message: str) -> None:
        if self._is_verbose:
            self.note(message)

    def note(self, message: str) -> None:
        terminal.show_message("note", "cyan", message)

    def warn(self, message: str) -> None:
        if message not in self._warned:  # once, for all systems
            self._warned.add(message)
            terminal.show_message("warning", "yellow", message)

    @contextmanager
    def stage(self, title: str, total: int, unit: str) -> Iterator[Advance]:
        if total == 0:
            yield lambda done: None
            return
        meter = _Meter(total, unit)
        display = _bar if terminal.console(stderr=True).is_interactive else _log
        with display(title, meter) as advance:
            yield advance
        if self._is_verbose or meter.elapsed >= FIRST_LOG_SECONDS:
            _show_line(title, f"{meter.amount} in {_duration(meter.elapsed)}", "dim")


def _show_line(title: str, figures: str, style: str = "") -> None:
    verb, _, subject = title.partition(": ")
    line = f"{verb:<{TITLE_WIDTH - 1}} {figures}" + (f", for {subject}" if subject else "")
    terminal.show((line, style), stderr=True, hang=TITLE_WIDTH)


class _Meter:
    """Counts a stage's finished units, and spells them with an estimate of the time left."""

    def __init__(self, total: int, unit: str) -> None:
        self.total = total
        self.done = 0
        self.amount = in_bytes(total) if unit == "byte" else counted(total, unit)
        self._is_bytes = unit == "byte"
        self._start = time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def __str__(self) -> str:
        done = in_bytes(self.done) if self._is_bytes else f"{self.done:,}"
        if not 0 < self.done <= self.total:
            return f"{done} of {self.amount}"
        left = self.elapsed * (self.total - self.done) / self.done
        return f"{done} of {self.amount}, {_duration(left)} left"


@contextmanager
def _bar(title: str, meter: _Meter) -> Iterator[Advance]:
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    name = TextColumn("{task.description:<14}", markup=False)
    columns = (name, SpinnerColumn(), BarColumn(24), TextColumn("{task.fields[meter]}"))
    console = terminal.console(stderr=True)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(title, total=meter.total, meter=str(meter))

        def advance(done: int) -> None:
            meter.done += done
            progress.update(task, completed=meter.done, meter=str(meter))

        yield advance


@contextmanager
def _log(title: str, meter: _Meter) -> Iterator[Advance]:
    due = FIRST_LOG_SECONDS

    def advance(done: int) -> None:
        nonlocal due
        meter.done += done
        if meter.elapsed >= due and meter.done < meter.total:
            _show_line(title, str(meter))
            due = meter.elapsed + LOG_SECONDS

    yield advance


def _duration(seconds: float) -> str:
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 90:
        return f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"

"""What the deeper levels of `verify` share while they check one retrieval result.

All work is done again in a scratch store, whose cache starts empty. Only blobs and vectors are
taken from the real one, and each is hashed first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.formats.manifest import Score, TaskResult
from vdrfreeze.workflows import replay, stored_vectors
from vdrfreeze.workflows.drawing import Drawer
from vdrfreeze.workflows.pictures import Picture
from vdrfreeze.workflows.signed import Signed
from vdrfreeze.workflows.supply import Supplied
from vdrfreeze.workflows.workspace import Workspace


@dataclass(frozen=True)
class Means:
    """What the auditor brings. The store is opened only if a level needs it."""

    open_workspace: Callable[[], Workspace]
    copies: Sequence[Path] = ()
    sample: int = 32
    seed: int | None = None
    encoder: object = None  # for a result of a caller's own object


class Trial(NamedTuple):
    """One task under one protocol."""

    claimed: TaskResult
    view: ProtocolTask
    scores: list[Score]

    def __str__(self) -> str:
        return f"{self.claimed.name}, {self.view.protocol.name}"


class Audit:
    def __init__(self, signed: Signed, means: Means) -> None:
        self.signed, self.means = signed, means
        self.claims = signed.retrieval()
        self._supplied: dict[str, Supplied] = {}

    @cached_property
    def workspace(self) -> Workspace:
        return self.means.open_workspace()

    @cached_property
    def scratch(self) -> Workspace:
        return self.workspace.scratch()

    @cached_property
    def trials(self) -> list[Trial]:
        pins = (pin for t in self.claims.tasks for pin in replay.pins_of(t.spec, t.files))
        replay.obtain(self.scratch, pins, self.means.copies)
        return list(self._trials())

    @cached_property
    def drawer(self) -> Drawer:
        return Drawer(self.scratch)

    @cached_property
    def pictures(self) -> list[list[Picture]]:
        """For each trial, drawn."""
        return self.drawer.draw_views([trial.view for trial in self.trials])

    def vectors(self, trial: Trial) -> Supplied:
        if str(trial) not in self._supplied:
            found = stored_vectors.find(self.workspace, self.signed, trial.scores[0])
            self._supplied[str(trial)] = found
        return self._supplied[str(trial)]

    def _trials(self) -> Iterator[Trial]:
        for claimed in self.claims.tasks:
            for name, view in replay.views_of(self.scratch, claimed).items():
                yield Trial(claimed, view, [s for s in claimed.results if s.protocol == name])

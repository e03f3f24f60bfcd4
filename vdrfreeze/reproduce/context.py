"""What the deeper levels of `verify` share while they check one result.

All work is done again in a scratch store, whose cache starts empty. Only blobs and vectors are
taken from the user's store, and each is hashed first.
"""

import dataclasses
import secrets
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

from vdrfreeze.benchmarks import reload
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.catalog.lookup import is_within
from vdrfreeze.content.page_job import RenderRequest
from vdrfreeze.content.renderer import PageRenderer
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import revisions
from vdrfreeze.formats.manifest import Manifest, Score, TaskResult
from vdrfreeze.formats.ranking import PoolPage, Ranking
from vdrfreeze.formats.verdict import EncoderSample
from vdrfreeze.models.source import TaskEmbeddings
from vdrfreeze.pages.pdf import SECONDS_VARIABLE, TooSlow
from vdrfreeze.reproduce.lacking import Lacking
from vdrfreeze.results import result_vectors
from vdrfreeze.results.result import Result, Scored
from vdrfreeze.retrieval.ranking_rules import Rankings
from vdrfreeze.verifier import kinds
from vdrfreeze.verifier.policy.found import Proved, ScoreKey
from vdrfreeze.verifier.signed_result import SignedResult
from vdrfreeze.verify_options import VerifyOptions, as_number
from vdrfreeze.workspace.store.home import Store
from vdrfreeze.workspace.workspace import Workspace


class TaskCheck(NamedTuple):
    """One task under one protocol: as it was signed, and as it reads from its files."""

    signed: TaskResult
    task: ProtocolTask
    scores: list[Score]  # one for each index

    def __str__(self) -> str:
        return f"{self.signed.name}, {self.task.protocol.name}"

    @property
    def has_findings(self) -> bool:
        """Whether this is a task's first run, and no variant's: only that one's findings count."""
        return self.signed.variant is None and self.scores[0] is self.signed.results[0]


class ReproduceContext:
    """Redoes each step once, when a level first needs it. A parent shares its `child`'s work."""

    def __init__(
        self,
        result: SignedResult,
        options: VerifyOptions,
        open_ws: Callable[[], Workspace],
        child: "ReproduceContext | None" = None,
    ) -> None:
        self.result = result
        self.options = options
        self.seed = secrets.randbelow(2**32) if options.seed is None else options.seed
        self.matches_copies = False  # `inputs` found each task to be what --from describes
        self.sample: EncoderSample | None = None  # what `encoder` showed, if it passed
        self.found: dict[ScoreKey, Proved] = {}  # what it found of each score
        self.fresh_rankings: dict[str, list[Ranking]] = {}  # its first index's, by `TaskCheck`
        run = kinds.of(result).manifest(result).run
        self.lacking = Lacking(run.revision if run else revisions.CURRENT)
        self._child = child
        self._open_ws = open_ws
        self._vectors: dict[str, TaskEmbeddings] = {}

    @cached_property
    def manifest(self) -> Manifest:
        """The manifest, of a retrieval result."""
        return self.result.retrieval()

    @cached_property
    def parents(self) -> list["ReproduceContext"]:
        """The contexts of a derived result's parents. Any of their pages may change any rank."""
        options = dataclasses.replace(self.options, seed=self.seed, sample="all")
        return [
            ReproduceContext(parent, options, self._open_ws, self)
            for parent in self.result.parents()
        ]

    @cached_property
    def tasks(self) -> list[TaskResult]:
        """The tasks to check: those that --task names, with their variants, or else all."""
        names = self.options.tasks
        return [
            task
            for task in self.manifest.tasks
            if not names or any(n == task.name or is_within(task.spec.name, n) for n in names)
        ]

    @cached_property
    def store(self) -> Store:
        """The user's store, which is only read."""
        return self._open_ws().store

    @cached_property
    def ws(self) -> Workspace:
        """Does the work, in a store that has the user's blobs and nothing cached."""
        if self._child:
            return self._child.ws
        claimed = kinds.of(self.result).manifest(self.result).result_id
        return self._open_ws().scratch(
            ["verify", claimed] if self.options.depth == "encoder" else None
        )

    def finish(self) -> None:
        """Remove the work, from which an interrupted check would have resumed."""
        if "ws" in vars(self):
            self.ws.store.discard()

    def only_tasks(self) -> list[str] | None:
        """Return the tasks that --task leaves, or None for all. An unknown one is BadInput."""
        if not self.options.tasks:
            return None
        for name in self.options.tasks:
            if not any(name == task.name or is_within(task.spec.name, name) for task in self.tasks):
                known = [task.name for task in self.manifest.tasks]
                problem = f"{self.result.folder} has no task {name}"
                raise BadInput(problem, "Use one of these.", known)
        is_part = len(self.tasks) < len(self.manifest.tasks)
        return [task.name for task in self.tasks] if is_part else None

    def lacked(self, with_findings: bool) -> list[str]:
        """Return a line for each correction, and each finding, that it or a parent lacks."""
        own = self.lacking.warnings if with_findings else self.lacking.corrections
        return own + [line for parent in self.parents for line in parent.lacked(with_findings)]

    @cached_property
    def checks(self) -> list[TaskCheck]:
        """Each task under each of its protocols, read again from the pinned files."""
        tasks = self.tasks
        pins = (pin for task in tasks for pin in task.spec.sourced(task.files))
        reload.obtain(self.ws.store, pins, self.options.copies)
        with self.lacking.rereading():
            read = [
                reload.protocol_tasks(self.ws.store, one, (), self.lacking.revision)
                for one in tasks
            ]
        checks = []
        for signed, by_protocol in zip(tasks, read, strict=True):
            for name, task in by_protocol.items():
                scores = [one for one in signed.results if one.protocol == name]
                rows = (
                    Scored(Result.of(self.result), signed, scores[0]).rows_of(task)
                    if scores[0].has_chunks
                    else task
                )
                checks.append(TaskCheck(signed, rows, scores))
        return checks

    @cached_property
    def renderer(self) -> PageRenderer:
        """Renders into the scratch store."""
        return PageRenderer(self.ws)

    @cached_property
    def rendered_pages(self) -> list[list[RenderRequest]]:
        """The pages of each of the `checks`, which `renderer` has now rendered."""
        try:
            return self.renderer.render_tasks([check.task for check in self.checks])
        except BadInput as error:
            if all(isinstance(one, TooSlow) for one in self.renderer.errors.values() or [error]):
                advice = f"Allow more seconds with {SECONDS_VARIABLE}."  # the signer's was faster
                raise Unavailable(error.problem, advice, error.evidence) from error
            raise

    def note_every_page(self, check: TaskCheck, what: str) -> None:
        """Say that a sample can prove nothing of `what`, if one would have left out pages."""
        if as_number(self.options.sample_size) < len(check.task.pages):
            self.ws.reporter.note(f"{check}: {what} needs every page, and not a sample")

    def signed_rankings(self, score: Score) -> Rankings:
        """Return the rankings that were signed for a score."""
        for_mrr = score.digests.mrr_rankings
        main = self.result.lines(score.digests.rankings, Ranking)
        return Rankings(main, self.result.lines(for_mrr, Ranking) if for_mrr else None)

    def signed_pixels(self, check: TaskCheck) -> list[str | None]:
        """Return the pixel hash that was signed for each of a task's pages."""
        return [page.pixels for page in self.result.lines(check.scores[0].digests.pool, PoolPage)]

    def vectors(self, check: TaskCheck) -> TaskEmbeddings:
        """Return the vectors that were signed for a task."""
        if str(check) not in self._vectors:
            self._vectors[str(check)] = result_vectors.find(
                self.store, self.result, check.scores[0]
            )
        return self._vectors[str(check)]

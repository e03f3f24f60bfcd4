"""Resolves `hub:ORG/NAME[/SUBSET][@COMMIT]`, a data set in MTEB's layout with no catalog entry."""

import re
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import limits
from vdrfreeze.benchmarks.layouts import mteb_layout
from vdrfreeze.catalog import lookup, search
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats.base import Source
from vdrfreeze.formats.benchmark import Benchmark, Group
from vdrfreeze.formats.lockfile import Lockfile
from vdrfreeze.workspace.sources.fetcher import Fetcher
from vdrfreeze.workspace.sources.listing import FileRequest

PREFIX = "hub:"
ARGUMENT = re.compile(r"(hub:(\w[\w.-]*/\w[\w.-]*))(/[^/@]+)?(?:@([0-9a-f]{40}))?")


class HubName(NamedTuple):
    """What a `hub:` argument names."""

    benchmark: str  # hub:ORG/NAME
    selection: str  # the same, or one subset below it
    source: Source  # with the commit, if one was given


def parse(argument: str) -> HubName:
    """Take a `hub:` argument apart. Raises BadInput if it has another form."""
    match = ARGUMENT.fullmatch(argument)
    if match is None:
        advice = "Write hub:ORG/NAME. It may go on with /SUBSET, and with @ and a full commit id."
        raise BadInput(f"{argument} does not name a Hub data set", advice)
    benchmark, repository, subset, commit = match.groups()
    return HubName(benchmark, benchmark + (subset or ""), Source(hub=repository, revision=commit))


def choose(
    name: HubName,
    locked: Lockfile | None,
    fetcher: Fetcher | None,
    update: bool,
    copy: Path | None,
) -> lookup.ChosenTasks:
    """Return the tasks that a name selects: as they are pinned, or else as the data set has them.

    A command that fetches nothing gives no `fetcher`, and knows only tasks that are pinned.
    """
    source = name.source
    if locked and locked.name == name.benchmark and locked.tasks and not update:
        source = locked.tasks[0].spec.source
        if name.source.revision not in (None, source.revision):
            problem = f"{name.benchmark} is pinned at another revision, {source.revision}"
            raise BadInput(problem, "Leave the revision out, or pin yours with fetch --update.")
        specs = [task.spec for task in locked.tasks]
        pinned = Benchmark(name.benchmark, name.benchmark, specs, locked.groups)
        every = [task for group in locked.groups for task in group.tasks] or [specs[0].name]
        wanted = {task for task in every if lookup.is_within(task, name.selection)}
        if wanted and wanted <= {spec.name for spec in specs}:
            return lookup.ChosenTasks(pinned, [spec for spec in specs if spec.name in wanted])
    if fetcher is None:
        problem = f"{name.selection} is not pinned, and this command downloads nothing"
        raise Unavailable(problem, f"Run `vdrfreeze fetch {name.selection}` first.")
    benchmark = _describe(name.benchmark, source, fetcher, update, copy)
    tasks = [task for task in benchmark.tasks if lookup.is_within(task.name, name.selection)]
    if not tasks:
        known = [task.name for task in benchmark.tasks]
        advice = search.suggest(name.selection, known, f"fetch --dry-run {name.benchmark}")
        raise BadInput(f"{name.benchmark} has no such subset as {name.selection}", advice)
    return lookup.ChosenTasks(benchmark, tasks)


def _describe(
    name: str, source: Source, fetcher: Fetcher, update: bool, copy: Path | None
) -> Benchmark:
    """List the data set, read its card, and return its tasks with their average."""
    listed = fetcher.use_copy(source, copy, is_only_repository=True) if copy else source
    listing = fetcher.listing(listed, refresh=update)
    card = ""
    if "README.md" in listing.entries:
        card = fetcher.text(
            FileRequest(listing.source, listing.entries["README.md"]), limits.SETTINGS_BYTES
        )
    tasks = mteb_layout.tasks(name, source, card, list(listing.entries))
    has_subsets = tasks[0].name != name
    groups = [Group(name, [[task.name] for task in tasks])] if has_subsets else []
    return Benchmark(name, name, tasks, groups)

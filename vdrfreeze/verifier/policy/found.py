"""Gives the rules on scores what the depth `encoder` found, wherever that is worse than signed."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze.formats.manifest import Manifest, Metrics, Score, TaskResult
from vdrfreeze.metrics import means

ScoreKey = tuple[str, str, str]  # a task, an index and a protocol


class Sizes(NamedTuple):
    """A number of bytes for an index, and one for the full vectors."""

    indexed: int = 0
    full: int = 0


class Proved(NamedTuple):
    """What encoding again proved of one score."""

    by_query: list[Metrics]
    excess: Sizes  # how much larger than signed they are


def judged(manifest: Manifest, found: Mapping[ScoreKey, Proved]) -> Manifest:
    """Return the manifest with each metric and size at the worse of the signed and the found."""

    def worse(task: TaskResult, score: Score) -> Score:
        anew = found.get((task.name, score.index, score.protocol))
        if anew is None:
            return score
        proved = means.mean(anew.by_query)
        metrics = {name: min(value, proved[name]) for name, value in score.metrics.items()}
        per_page = score.bytes_per_page
        if per_page is not None:
            per_page += max(0, anew.excess.indexed) / score.counts.pages
        return replace(score, metrics=metrics, bytes_per_page=per_page)

    tasks = [replace(t, results=[worse(t, score) for score in t.results]) for t in manifest.tasks]
    return replace(manifest, tasks=tasks)

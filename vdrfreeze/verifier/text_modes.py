"""Says by which `--text` a result's systems read the pages. No system's id covers that."""

from collections.abc import Iterable, Iterator

from vdrfreeze.choices import TextOrigin
from vdrfreeze.formats.manifest import Manifest, Score
from vdrfreeze.formats.system import SystemRecord


def of(system: SystemRecord, scores: Iterable[Score]) -> set[TextOrigin]:
    """Return the modes behind some scores of one system, or none if it read only pixels."""
    if system.kind == "package" and system.settings.get("family") == "text-layer":
        return {"layer"}  # it ran without --text, so its scores name no text
    return {score.text.mode for score in scores if score.text}


def by_system(manifest: Manifest) -> Iterator[tuple[str, TextOrigin]]:
    """Yield a system's name with each mode that it used, for a result and all its ancestors."""
    scores = (score for task in manifest.tasks for score in task.results)
    yield from ((manifest.system.name, mode) for mode in sorted(of(manifest.system, scores)))
    for parent in manifest.parents:
        yield from by_system(parent)


def mismatches(manifest: Manifest, required: TextOrigin) -> Iterator[str]:
    """Yield a line for each system that used another mode, or one if no system read text."""
    used = list(by_system(manifest))
    if not used:
        yield "no system of the result read text"
    for name, mode in used:
        if mode != required:
            yield f"{name} read --text {mode}, not {required}"

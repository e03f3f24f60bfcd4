"""Reads a result's tasks again from their pinned files, with no network."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from vdrfreeze import digests, files
from vdrfreeze.benchmarks import layouts, protocol_task, variants, verdicts
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats import protocol, scenes
from vdrfreeze.formats.base import Pin, Source, convert
from vdrfreeze.formats.benchmark import TaskSpec
from vdrfreeze.formats.manifest import TaskResult
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import counted
from vdrfreeze.sources import folders
from vdrfreeze.workflows.workspace import Workspace

GET_THEM = "Fetch the benchmark or the encoder, unpack a bundle, or name a copy with --from DIR."
Located = tuple[Source | None, Pin]


def pins_of(spec: TaskSpec, by_role: dict[str, list[Pin]]) -> list[Located]:
    return [(spec.source_of(role), pin) for role, pins in by_role.items() for pin in pins]


def obtain(workspace: Workspace, needed: Iterable[Located], copies: Sequence[Path] = ()) -> None:
    """Have every pin in the store. A file in `copies` is checked even if the store has its pin."""
    blobs, changed, missing = workspace.store.blobs, [], []
    for source, pin in dict.fromkeys(needed):
        found = {digests.of_file(path): path for path in _candidates(source, pin, copies)}
        if found and pin.sha256 not in found:
            digest, path = found.popitem()
            changed.append(f"{path} is changed data: pinned {pin.sha256}, found {digest}")
            continue
        if found and not blobs.holds(pin.sha256):
            blobs.put(files.chunks(found[pin.sha256]))
        if not blobs.holds(pin.sha256):
            missing.append(f"{pin.path} (sha256:{pin.sha256})")
        elif (size := blobs.path(pin.sha256).stat().st_size) != pin.size:
            changed.append(f"{pin.path} has {size:,} bytes, and is signed with {pin.size:,}")
    if changed:
        raise CheckFailed("files differ from their pins", evidence=changed + missing)
    if missing:
        raise Unavailable(f"the store lacks {counted(len(missing), 'file')}", GET_THEM, missing)


def views_of(workspace: Workspace, claimed: TaskResult) -> dict[str, ProtocolTask]:
    """Return the task as each of its protocols sees it. Its files must have been obtained."""
    of_variants = variants.FILE_ROLES.values()
    by_role = {role: pins for role, pins in claimed.files.items() if role not in of_variants}
    task = layouts.read(claimed.spec, by_role, workspace.store.path_of)
    if claimed.variant:
        task = _variant(workspace, task, claimed.variant, claimed) or task
    return {
        s.protocol: protocol_task.under(protocol.named(s.protocol), task) for s in claimed.results
    }


def _variant(workspace: Workspace, task: Task, name: str, claimed: TaskResult) -> Task | None:
    def setting(key: str, schema: Any) -> Any:
        return convert(claimed.change.get(key), schema, f"{claimed.name}: {key}", "")

    pins = claimed.files.get(variants.FILE_ROLES.get(name, ""), [])
    if len(pins) == 1:
        given = task, pins[0], workspace.store.path_of(pins[0]), True
        if name == "judged":
            return verdicts.judged(*given, setting("default_judge", str | None))
        return variants.corrected(*given)
    if name.startswith(scenes.PREFIX):
        return variants.degraded(
            task, scenes.parse(name.removeprefix(scenes.PREFIX), setting("seed", int))[0]
        )
    if name == "unleaked":
        return variants.unleaked(task, setting("audit", str), setting("queries", list[str]))
    return variants.named(name)(task)


def roots(source: Source | None, copies: Sequence[Path]) -> Iterator[Path]:
    """Yield the folders in which a user's copy of this source may lie."""
    for copy in copies:
        if not copy.is_dir():
            raise Unavailable(f"there is no folder {copy}", "Check the path after --from.")
        yield copy
        if source and source.folder:
            yield copy / Path(source.folder).name
        if source and source.hub:
            with suppress(Unavailable):
                yield folders.find_copy(source, copy, False)[1]


def _candidates(source: Source | None, pin: Pin, copies: Sequence[Path]) -> list[Path]:
    name = PurePosixPath(pin.path)
    if name.is_absolute() or ".." in name.parts or "\0" in pin.path:
        raise CheckFailed(f"the pin {pin.path} lies outside its source")
    theirs = [folders.file_in(root, pin.path) for root in roots(source, copies)]
    if found := [path for path in theirs if path.is_file()]:
        return found
    # What is installed may be a later release's, which says nothing against this result.
    root = folders.root_of(source) if source and source.package else None
    ours = [folders.file_in(root, pin.path)] if root else []
    return [path for path in ours if path.is_file() and digests.of_file(path) == pin.sha256]

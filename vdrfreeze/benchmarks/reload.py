"""Reads a result's tasks again from their pinned files, with no network."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from vdrfreeze import digests, files
from vdrfreeze.benchmarks import layouts, protocol_task, variants, verdicts
from vdrfreeze.benchmarks.protocol_task import ProtocolTask
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats import protocol, revisions, scenes
from vdrfreeze.formats.base import Pin, Source, convert
from vdrfreeze.formats.benchmark import SourcedPin
from vdrfreeze.formats.manifest import TaskResult
from vdrfreeze.formats.task import Task
from vdrfreeze.progress import counted
from vdrfreeze.workspace.sources import folders
from vdrfreeze.workspace.store.home import Store

GET_THEM = "Fetch the benchmark or the encoder, unpack a bundle, or name a copy with --from DIR."


def obtain(store: Store, needed: Iterable[SourcedPin], copies: Sequence[Path] = ()) -> None:
    """Make sure that the store holds these files, taking them from the user's `copies` if it must.

    Raises CheckFailed if a file in a copy differs from its pin, even when the store has the right
    one, and Unavailable if a file is nowhere to be found.
    """
    changed = []
    missing = []
    for source, pin in dict.fromkeys(needed):
        found = {digests.of_file(path): path for path in _candidates(source, pin, copies)}
        if found and pin.sha256 not in found:
            digest, path = found.popitem()
            changed.append(f"{path} is changed data: pinned {pin.sha256}, found {digest}")
            continue
        if found and not store.blobs.holds(pin.sha256):
            store.blobs.put(files.chunks(found[pin.sha256]))
        if not store.blobs.holds(pin.sha256):
            missing.append(f"{pin.path} (sha256:{pin.sha256})")
        elif (size := store.path_of(pin).stat().st_size) != pin.size:
            changed.append(f"{pin.path} has {size:,} bytes, and is signed with {pin.size:,}")
    if changed:
        raise CheckFailed("files differ from their pins", evidence=changed + missing)
    if missing:
        raise Unavailable(f"the store lacks {counted(len(missing), 'file')}", GET_THEM, missing)


def protocol_tasks(
    store: Store, signed: TaskResult, copies: Sequence[Path] = (), revision: int = revisions.CURRENT
) -> dict[str, ProtocolTask]:
    """Return a result's task as each of its protocols sees it, by the protocol's name."""
    obtain(store, signed.spec.sourced(signed.files), copies)
    variant_roles = variants.FILE_ROLES.values()
    by_role = {role: pins for role, pins in signed.files.items() if role not in variant_roles}
    task = layouts.read(signed.spec, by_role, store.path_of, revision=revision)
    if signed.variant:
        task = _variant(store, task, signed.variant, signed) or task
    names = dict.fromkeys(score.protocol for score in signed.results)
    return {name: protocol_task.apply_protocol(protocol.named(name), task) for name in names}


def copy_roots(source: Source | None, copies: Sequence[Path]) -> Iterator[Path]:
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


def _variant(store: Store, original: Task, name: str, signed: TaskResult) -> Task | None:
    """Make a variant again, from the settings and the file that the result names."""

    def setting(key: str, schema: Any) -> Any:
        return convert(signed.change.get(key), schema, f"{signed.name}: {key}", "")

    pins = signed.files.get(variants.FILE_ROLES.get(name, ""), [])
    if len(pins) == 1:
        path = store.path_of(pins[0])
        if name == "judged":
            judge = setting("default_judge", str | None)
            return verdicts.judged(original, pins[0], path, True, judge)
        return variants.corrected(original, pins[0], path, True)
    if name.startswith(scenes.PREFIX):
        degradations = scenes.parse(name.removeprefix(scenes.PREFIX), setting("seed", int))
        return variants.degraded(original, degradations[0])
    if name == "unleaked":
        return variants.unleaked(original, setting("audit", str), setting("queries", list[str]))
    return variants.named(name)(original)


def _candidates(source: Source | None, pin: Pin, copies: Sequence[Path]) -> list[Path]:
    """Return the files outside the store that may be the pinned one."""
    name = PurePosixPath(pin.path)
    if name.is_absolute() or ".." in name.parts or "\0" in pin.path:
        raise CheckFailed(f"the pin {pin.path} lies outside its source")
    in_copies = [folders.file_in(root, pin.path) for root in copy_roots(source, copies)]
    if found := [path for path in in_copies if path.is_file()]:
        return found
    # An installed file that differs may be a later release's, so it is passed over, not reported.
    root = folders.root_of(source) if source and source.package else None
    installed = [folders.file_in(root, pin.path)] if root else []
    return [path for path in installed if path.is_file() and digests.of_file(path) == pin.sha256]

"""Turns the flags of `eval` into its line-up: a system for each encoder, a fusion, a reranking."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike, fspath
from pathlib import Path, PurePath
from typing import NamedTuple

from vdrfreeze import files
from vdrfreeze.encoders import families
from vdrfreeze.errors import BadInput
from vdrfreeze.pipeline import seal
from vdrfreeze.pipeline.executor import Executor
from vdrfreeze.progress import Reporter
from vdrfreeze.sources.fetcher import Fetcher
from vdrfreeze.systems import fusion, rerank
from vdrfreeze.systems.undownloaded import or_undownloaded
from vdrfreeze.workflows.evaluate import Entry, SystemOptions, choose_system

FOR_RERANKER = "rerank:"  # starts a --set that is for the model of --rerank


class LineUp(NamedTuple):
    """Which systems `eval` is to run. The fields mirror the flags."""

    encoders: Sequence[object]
    shared: SystemOptions  # the other flags on the systems; its `encoder` is not used
    fuse: str | None = None
    weights: Sequence[float] = ()
    name: str | None = None  # of the last result
    out: Path | None = None  # the result's folder or, if there are several, their parent
    rerank: str | None = None
    top: int | None = None


def entries(fetcher: Fetcher, executor: Executor, line_up: LineUp, locked: bool) -> list[Entry]:
    """Return the systems in the order in which they run. `locked` forbids pinning an encoder."""
    if line_up.weights and not line_up.fuse:
        raise BadInput("--weights weighs the systems of a fusion", "Add --fuse rrf or minmax.")
    line_up, reranker = _take_reranker(fetcher, executor.fresh(), line_up, locked)

    def build(chosen: SystemOptions, is_trial: bool = False) -> Entry:
        own = executor.fresh()
        if is_trial:  # its prompts and warnings may not be those of the run
            own.reporter = Reporter()
        return Entry(or_undownloaded(lambda: choose_system(fetcher, own, chosen, locked)), own)

    def takes(chosen: SystemOptions) -> bool:
        with suppress(BadInput):
            return bool(build(chosen, is_trial=True))
        return False

    members = _members(line_up)
    fused = fusion.named(line_up.fuse, len(members), line_up.weights) if line_up.fuse else None
    if len(members) > 1 and line_up.shared.settings:
        for chosen in members:  # an encoder that cannot be run is no fault of a shared setting
            build(chosen._replace(settings=_naming(chosen)), is_trial=True)
        members = _with_own_settings(members, takes)
    found = [build(chosen) for chosen in members]
    labels = [_label(chosen) for chosen in members]
    if fused:
        found.append(Entry(fused, executor.fresh(), parents=range(len(found))))
        labels.append(str(line_up.fuse))
    if reranker:
        found.append(reranker._replace(parents=[len(found) - 1]))
        labels.append("rerank")

    found[-1] = found[-1]._replace(name=line_up.name)
    labels[-1] = line_up.name or labels[-1]
    found = [entry._replace(label=label) for entry, label in zip(found, labels, strict=True)]
    if line_up.out is None or len(found) == 1:
        return [entry._replace(out=line_up.out) for entry in found]
    seal.require_folder(line_up.out)
    folders = _distinct_folders(line_up.out, labels)
    return [entry._replace(out=folder) for entry, folder in zip(found, folders, strict=True)]


def _take_reranker(
    fetcher: Fetcher, executor: Executor, line_up: LineUp, locked: bool
) -> tuple[LineUp, Entry | None]:
    """Return the line-up without the reranker's settings, and the reranker if there is one."""
    shared = line_up.shared
    own = [
        one.removeprefix(FOR_RERANKER) for one in shared.settings if one.startswith(FOR_RERANKER)
    ]
    if line_up.rerank is None:
        if own or line_up.top is not None:
            flag = f"--set {FOR_RERANKER}{own[0]}" if own else "--top"
            raise BadInput(f"{flag} is for a reranker", "Add --rerank MODEL.")
        return line_up, None
    system = or_undownloaded(
        partial(
            rerank.named, fetcher, executor, line_up.rerank, line_up.top, own, shared.text, locked
        )
    )
    others = [one for one in shared.settings if not one.startswith(FOR_RERANKER)]
    return line_up._replace(shared=shared._replace(settings=others)), Entry(system, executor)


def _members(line_up: LineUp) -> list[SystemOptions]:
    """Return the options of each system that ranks by itself. Imported vectors come last."""
    shared = line_up.shared
    if len(line_up.encoders) < 2 and not (line_up.fuse and line_up.encoders and shared.embeddings):
        alone = shared._replace(encoder=next(iter(line_up.encoders), None))
        return [alone._replace(settings=_without_own_name(alone))]
    members = [shared._replace(encoder=encoder, embeddings=None) for encoder in line_up.encoders]
    return [*members, shared] if shared.embeddings else members


def _naming(chosen: SystemOptions) -> list[str]:
    """Return the --set that name this system, without its name. It may not run without them."""
    names = (f"{chosen.encoder}:", f"{_label(chosen)}:")
    return [
        given.removeprefix(name)
        for given in chosen.settings
        for name in dict.fromkeys(names)
        if given.startswith(name)
    ]


def _without_own_name(chosen: SystemOptions) -> list[str]:
    """Return the --set of a system that is alone, which may name it all the same."""
    own = f"{chosen.encoder}:", f"{_label(chosen)}:"
    return [one.removeprefix(own[0]).removeprefix(own[1]) for one in chosen.settings]


def _with_own_settings(
    members: Sequence[SystemOptions], takes: Callable[[SystemOptions], bool]
) -> list[SystemOptions]:
    """Leave each system the --set that are for it: those that it has, or that name it.

    A setting names its encoder as in dense-minilm:pages.windows=1.
    """
    own: list[list[str]] = [[] for _ in members]
    for given in members[0].settings:
        key, equals, value = given.partition("=")
        target, _, key = key.rpartition(":")
        setting = key + equals + value
        takers = 0
        for chosen, settings in zip(members, own, strict=True):
            if target and target not in (str(chosen.encoder), _label(chosen)):
                continue
            if target or takes(chosen._replace(settings=[*settings, setting], indexes=())):
                settings.append(setting)
                takers += 1
        if not takers:
            advice = "Name its encoder, as in --set dense-minilm:pages.windows=1, to see why."
            raise BadInput(f"none of the encoders takes --set {given}", advice)
    return [
        chosen._replace(settings=settings) for chosen, settings in zip(members, own, strict=True)
    ]


def _label(chosen: SystemOptions) -> str:
    """Return a short name for a system, for its result's folder."""
    given = chosen.embeddings or chosen.encoder or families.DEFAULT
    if isinstance(given, str | PathLike):
        return PurePath(fspath(given)).name or "encoder"
    return type(given).__name__


def _distinct_folders(parent: Path, labels: Sequence[str]) -> list[Path]:
    """Return a folder for each label. No two differ by case alone, as some file systems demand."""
    folders: dict[str, Path] = {}
    for label in labels:
        candidates = files.numbered(parent, files.safe_name(label))
        folder = next(one for one in candidates if one.name.lower() not in folders)
        folders[folder.name.lower()] = folder
    return list(folders.values())

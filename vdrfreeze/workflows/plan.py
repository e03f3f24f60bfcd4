"""The plan of an evaluation, and its translation from the flags of `eval` and `score --run`."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import repeat
from os import PathLike, fspath
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from msgspec.structs import replace

from vdrfreeze import files
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.errors import BadInput, VdrfreezeError
from vdrfreeze.formats.base import convert
from vdrfreeze.formats.settings import Changes, parse_settings
from vdrfreeze.models.packages import families
from vdrfreeze.results import seal
from vdrfreeze.systems import kinds
from vdrfreeze.systems.spec import SystemSpec, swept

RERANKER = "rerank"  # what --set calls the model of --rerank
OWN_KEYS = ("text", "index")  # with which --set gives one system its own --text or --index


class Member(NamedTuple):
    """One system of a plan. `name` is signed, and names the result's folder unless `out` does."""

    spec: SystemSpec
    name: str | None = None
    out: Path | None = None


class Plan(NamedTuple):
    """What to score, and on what. Flags, experiment files and Python each only make one."""

    tasks: EvalOptions
    systems: dict[str, Member]  # by what messages call them, with parents first
    out: Path | None = None  # as the user gave it
    policy: Path | None = None
    experiment: str | None = None  # where the systems were named, if one by one


def from_flags(
    tasks: EvalOptions,
    *,
    encoders: Sequence[object] = (),
    settings: Sequence[str] | Changes = (),
    text: str | None = None,
    embeddings: Path | None = None,
    indexes: Sequence[str] = (),
    run: Path | None = None,
    chunks: bool = False,
    service: Path | None = None,
    fuse: str | None = None,
    weights: Sequence[float] = (),
    rerank: object = None,
    top: int | None = None,
    name: str | None = None,
    out: Path | None = None,
) -> Plan:
    """Plan a system for each encoder and import, then their fusion, and then a reranking."""
    if weights and not fuse:
        raise BadInput("--weights weighs the systems of a fusion", "Add --fuse rrf or minmax.")
    specs: dict[str, SystemSpec] = {}

    add = partial(_add, specs)
    for encoder in map(as_given, encoders or ([] if embeddings or run or service else [None])):
        add(encoder, encoder=encoder, indexes=list(indexes), text=text)
    beside: dict[str, dict[str, Any]] = {
        "embeddings": {"indexes": list(indexes)},
        "run": {"chunks": chunks},
    }
    for key, path in (("embeddings", embeddings), ("run", run), ("service", service)):
        if path:
            add(path, **{key: str(path)}, **beside.get(key, {}))
    if fuse:
        add(fuse, fuse=list(specs), method=fuse, weights=list(weights))
    if rerank is not None:
        add(RERANKER, rerank=list(specs)[-1], model=as_given(rerank), top=top, text=text)
    elif top is not None:
        raise BadInput("--top is for a reranker", "Add --rerank MODEL.")
    changes = settings if isinstance(settings, Mapping) else parse_settings(settings)
    for key, value in changes.items():
        specs |= _with_setting(specs, key, value)

    return Plan(tasks, _placed(swept(specs), name, out), out)


def _add(specs: dict[str, SystemSpec], given: object, **keys: Any) -> None:
    """Add a spec under a label that no other has."""
    label = _label(given)
    numbered = (label if n == 1 else f"{label}-{n}" for n in itertools.count(1))
    spec = convert(keys, SystemSpec, label, "Check the arguments.")
    specs[next(one for one in numbered if one not in specs)] = spec


def _placed(
    specs: Mapping[str, SystemSpec], name: str | None, out: Path | None
) -> dict[str, Member]:
    """Give the last system its name. `out` is a lone system's folder, or else the parent of all."""
    members = {label: Member(spec) for label, spec in specs.items()}
    if name is not None:
        spec = members.popitem()[1].spec
        members[f"{name} (last)" if name in members else name] = Member(spec, name)
    if out and len(members) > 1:
        seal.require_folder(out)
    folders = _distinct_folders(out, list(members)) if out and len(members) > 1 else repeat(out)
    placed = zip(members.items(), folders, strict=False)
    return {label: one._replace(out=folder) for (label, one), folder in placed}


def as_given(model: object) -> object:
    """Return a model as a spec names it. None stands for the default encoder."""
    if model is None:
        return families.DEFAULT
    return fspath(model) if isinstance(model, PathLike) else model


def _with_setting(specs: Mapping[str, SystemSpec], given: str, value: Any) -> dict[str, SystemSpec]:
    """Return the specs that one --set changes: the one that it names, or each that has it."""
    target, _, key = given.rpartition(":")
    encoders = {label: spec for label, spec in specs.items() if spec.encoder is not None}
    if target:
        takers = {
            label: spec
            for label, spec in specs.items()
            if target in (label, spec.encoder if isinstance(spec.encoder, str) else None)
        }
    elif len(encoders) == 1 or key in OWN_KEYS:
        takers = encoders
    else:
        takers = {n: one for n, one in encoders.items() if kinds.class_named(one).takes(one, key)}
    spec_key = {"text": "text", "index": "indexes"}.get(key, "set")
    if target == RERANKER and not takers:
        raise BadInput(f"--set {given} is for a reranker", "Add --rerank MODEL.")
    if target and not takers:
        raise BadInput(f"--set {given} names no system", f"The systems are {', '.join(specs)}.")
    if target and not all(spec.takes(spec_key) for spec in takers.values()):
        raise BadInput(f"{target} takes no --set {key}", "Leave that out.")
    if not takers:
        advice = "Name its encoder, as in --set dense-minilm:pages.windows=1, to see why."
        raise BadInput(f"none of the encoders takes --set {given}", advice)
    if key == "text":
        return {label: replace(spec, text=str(value)) for label, spec in takers.items()}
    if key == "index":
        own = [str(one) for one in (value if isinstance(value, list) else [value])]
        return {label: replace(spec, indexes=own) for label, spec in takers.items()}
    return {
        label: replace(one, set={**(one.set or {}), key: value}) for label, one in takers.items()
    }


def _label(given: object) -> str:
    """Return a short name for a system, for messages and for its result's folder."""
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


FLAGS_AS_KEYS = ' Here a flag is a key, as in text = "ocr" or set = { "KEY" = VALUE }.'


class Mistakes:
    """Collects the errors in one file, so that the user can mend them all at once."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._errors: list[BadInput] = []

    def __bool__(self) -> bool:
        return bool(self._errors)

    def note(self, where: str, error: VdrfreezeError) -> None:
        """Note an error about the file's part `where`."""
        problem = f"{self._path}, {where}: {error.problem}"
        advice = error.advice
        if re.search(r"--(set|text|index|column|language|dpi)\b", advice):
            advice += FLAGS_AS_KEYS
        self._errors.append(BadInput(problem, advice, error.evidence))

    @contextmanager
    def noting(self, where: str) -> Iterator[None]:
        """Note any error of ours that the block raises, and go on."""
        try:
            yield
        except VdrfreezeError as error:
            self.note(where, error)

    def require_none(self) -> None:
        """Raise BadInput if any error was noted."""
        if self._errors:
            raise BadInput.gather(self._errors, f"mistakes in {self._path}")

"""Reads an experiment's file, and checks all of it that can be checked without any work."""

from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from vdrfreeze import files, paths
from vdrfreeze.benchmarks import variants
from vdrfreeze.catalog import lookup, search
from vdrfreeze.choices import TextMode
from vdrfreeze.encoders import families
from vdrfreeze.errors import BadInput, Unavailable, VdrfreezeError
from vdrfreeze.formats import index, lockfile
from vdrfreeze.formats.base import convert, read_toml, require_version
from vdrfreeze.pipeline import seal
from vdrfreeze.pipeline.data import hub_dataset, resolve
from vdrfreeze.pipeline.data.prepare import EvalOptions
from vdrfreeze.pipeline.models import library_model
from vdrfreeze.progress import Reporter
from vdrfreeze.systems import bm25
from vdrfreeze.workflows.experiment.schema import Experiment, SystemEntry
from vdrfreeze.workflows.verify import policy_file

ADVICE = "`vdrfreeze run --help` shows an experiment."
FILE_ADVICE = f"An experiment's keys are {', '.join(Experiment.__struct_fields__)}. {ADVICE}"
SYSTEM_ADVICE = f"A system's keys are {', '.join(SystemEntry.__struct_fields__)}. {ADVICE}"


class Plan(NamedTuple):
    """An experiment whose paths are all relative to the working folder."""

    path: Path
    options: EvalOptions
    systems: dict[str, SystemEntry]  # in the file's order, but with parents first
    policy: Path | None
    text: TextMode | None = None


def is_experiment(path: Path) -> bool:
    """Say whether a path is a TOML file that lists systems."""
    return path.suffix == ".toml" and path.is_file() and "systems" in read_toml(path)


def read(path: Path, reporter: Reporter, locked: bool = False) -> Plan:
    """Read an experiment. Raises one BadInput that lists every mistake in it."""
    if not path.is_file():
        raise Unavailable(f"there is no experiment file {path}", ADVICE)
    document = read_toml(path)
    require_version(document, 1, path)
    experiment = convert(document, Experiment, path, FILE_ADVICE)
    folder = path.parent
    mistakes = Mistakes(path)

    systems = {}
    for name, table in experiment.systems.items():
        with mistakes.noting(f"[systems.{name}]"):
            systems[name] = _system(name, table, folder)
    with mistakes.noting("[systems]"):
        _require_distinct_folders(list(experiment.systems))
        systems = {name: systems[name] for name in _parents_first(systems, experiment)}

    benches = [_benchmark(name, folder, reporter) for name in experiment.benchmarks]
    for bench in benches:
        with mistakes.noting("benchmarks"):
            if resolve.is_hub_dataset(bench):  # whose tasks only the Hub can tell
                hub_dataset.parse(bench)
            else:
                selected = resolve.select([bench], experiment.protocols, Reporter())
                resolve.require_retrieval(selected.tasks)
    for name in experiment.variants:
        with mistakes.noting("variants"):
            variants.named(name)
    policy = None if experiment.policy is None else folder / experiment.policy
    if policy:
        with mistakes.noting("policy"):
            policy_file.read(policy)
    mistakes.require_none()
    options = EvalOptions(
        benches, experiment.protocols, experiment.variants, dpi=experiment.dpi, locked=locked
    )
    return Plan(path, options, systems, policy, experiment.text)


class Mistakes:
    """Collects the errors in one file, so that the user can mend them all at once."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._errors: list[BadInput] = []

    @contextmanager
    def noting(self, where: str, kind: type[VdrfreezeError] = VdrfreezeError) -> Iterator[None]:
        """Note an error of this kind, which is about the file's part `where`, and go on."""
        try:
            yield
        except kind as error:
            problem = f"{self._path}, {where}: {error.problem}"
            self._errors.append(BadInput(problem, error.advice, error.evidence))

    def require_none(self) -> None:
        """Raise BadInput if any error was noted."""
        if self._errors:
            raise BadInput.gather(self._errors, f"mistakes in {self._path}")


def _system(name: str, table: object, folder: Path) -> SystemEntry:
    """Check one system's table, and return it with its paths resolved."""
    seal.require_name(name)
    entry = convert(table, SystemEntry, "not a valid system", SYSTEM_ADVICE)
    for spec in entry.indexes or ():
        index.parse(spec)
    if entry.encoder is not None:
        return replace(entry, encoder=_encoder(entry.encoder, folder))
    if entry.model is not None:
        return replace(entry, model=_encoder(entry.model, folder))
    if entry.embeddings is not None:
        return replace(entry, embeddings=_existing(folder, entry.embeddings))
    if entry.run is not None:
        return replace(entry, run=_existing(folder, entry.run))
    return entry


def _encoder(name: str, folder: Path) -> str:
    """Return an encoder's name as `eval` would take it from here."""
    if name in (bm25.NAME, *families.built_in()):
        return name
    if name.startswith(library_model.PREFIXES):
        beside = folder / Path(name.partition(":")[2]).expanduser()
        return f"st:{beside}" if name.startswith("st:") and beside.is_dir() else name
    path = folder / Path(name).expanduser()
    unpacked = paths.PINNED_ENCODERS / path.name
    if not path.exists() and unpacked.is_dir():
        return str(unpacked)
    if not library_model.is_named(str(path)):
        families.find(str(path))
    return str(path)


def _existing(folder: Path, name: str) -> str:
    path = folder / Path(name).expanduser()
    if not path.exists():
        raise BadInput(f"there is no {path}", "A path is relative to the experiment's file.")
    return str(path)


def _benchmark(name: str, folder: Path, reporter: Reporter) -> str:
    """Return a catalog name as it is, and a path as `eval` would take it from here.

    Where the path is absent, as behind an air gap, the lockfile that `unpack` placed stands in.
    """
    path = folder / Path(name).expanduser()
    means_folder = name.endswith("/") and path.is_dir()
    is_a_name = name in lookup.suites() or resolve.is_hub_dataset(name)
    if not means_folder and (is_a_name or search.choose(name)):
        return name
    stem = path.name.removesuffix(lockfile.SUFFIX)
    unpacked = paths.LOCKFILES / f"{files.safe_name(stem)}{lockfile.SUFFIX}"
    if not path.exists() and unpacked.is_file():
        reporter.note(f"there is no {path}, so {unpacked} stands for it")
        return str(unpacked)
    return f"{path}/" if path.is_dir() else str(path)


def _parents_first(systems: dict[str, SystemEntry], experiment: Experiment) -> Iterator[str]:
    """Yield the names in the file's order, but each after its parents."""
    for name, entry in systems.items():
        if unknown := [parent for parent in entry.parents if parent not in experiment.systems]:
            advice = f"The systems are {', '.join(experiment.systems)}."
            raise BadInput(f"{name} is made from {unknown[0]}, which is not a system here", advice)
        if len(set(entry.parents)) < len(entry.parents):
            raise BadInput(f"{name} names a system twice", "Use `weights` to favour one.")
    try:
        TopologicalSorter({name: entry.parents for name, entry in systems.items()}).prepare()
    except CycleError as error:
        circle = " > ".join(error.args[1])
        raise BadInput(f"systems are made from each other: {circle}", ADVICE) from error

    def lineage(name: str) -> Iterator[str]:
        if name in systems and name not in done:
            done.add(name)
            for parent in systems[name].parents:
                yield from lineage(parent)
            yield name

    done: set[str] = set()
    for name in systems:
        yield from lineage(name)


def _require_distinct_folders(names: list[str]) -> None:
    by_folder: dict[str, str] = {}
    for name in names:
        first = by_folder.setdefault(files.safe_name(name).lower(), name)
        if first != name:
            raise BadInput(f"{first} and {name} would share a folder", "Rename one of them.")

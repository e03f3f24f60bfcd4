"""Reads an experiment's file, and checks all of it that can be checked without any work."""

from collections.abc import Callable, Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from vdrfreeze import files, limits, paths
from vdrfreeze.benchmarks import hub_dataset, resolve, variants
from vdrfreeze.benchmarks.prepare import EvalOptions
from vdrfreeze.catalog import lookup, search
from vdrfreeze.choices import TEXT_MODES
from vdrfreeze.errors import BadInput, Unavailable
from vdrfreeze.formats import index, lockfile, protocol, scenes
from vdrfreeze.formats.base import Settings, convert, read_toml, require_version
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.models import finding
from vdrfreeze.progress import Reporter
from vdrfreeze.results import seal
from vdrfreeze.systems import kinds
from vdrfreeze.systems.spec import SystemSpec, swept
from vdrfreeze.verifier.policy import policy_file
from vdrfreeze.workflows.plan import Member, Mistakes, Plan, as_given

ADVICE = "`vdrfreeze run --help` shows an experiment."


class Experiment(Settings, frozen=True):
    """The whole file. Paths are relative to it, and the other keys are as the flags of `eval`."""

    version: Literal[1]
    benchmarks: Annotated[list[str], msgspec.Meta(min_length=1)]
    systems: Annotated[dict[str, Any], msgspec.Meta(min_length=1, max_length=limits.SWEEP)]
    policy: str | None = None
    text: str | None = None
    protocols: list[str] = []
    variants: list[str] = []
    corrections: str | None = None
    verdicts: str | None = None
    judge: str | None = None
    leakage: str | None = None
    degrade: list[str] = []
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**32)] = 0
    dpi: Annotated[int, msgspec.Meta(ge=1, le=limits.DPI)] | None = None
    columns: dict[str, str] = {}
    facets: list[str] = []
    languages: list[str] = []
    first_page: Literal[0, 1] | None = None
    judge_by: Literal["page", "document"] | None = None


FILE_ADVICE = f"An experiment's keys are {', '.join(Experiment.__struct_fields__)}. {ADVICE}"
SYSTEM_ADVICE = f"A system's keys are {', '.join(SystemSpec.__struct_fields__)}. {ADVICE}"


def is_experiment(path: Path) -> bool:
    """Say whether a path is a TOML file that lists systems."""
    return path.suffix == ".toml" and path.is_file() and "systems" in read_toml(path)


def read(path: Path, reporter: Reporter, out: Path | None = None) -> Plan:
    """Read an experiment. Raises one BadInput that lists every mistake in it."""
    if not path.is_file():
        raise Unavailable(f"there is no experiment file {path}", ADVICE)
    document = read_toml(path)
    require_version(document, 1, path)
    mistakes = Mistakes(str(path))
    for key in [key for key in document if key not in Experiment.__struct_fields__]:
        mistakes.note(key, BadInput(f"unknown field `{key}`", FILE_ADVICE))
        del document[key]
    given = convert(document, Experiment, path, FILE_ADVICE)
    folder = path.parent
    systems = members(given.systems, given.text, folder, results_folder(path, out), mistakes)

    names = [_benchmark(name, folder, reporter) for name in given.benchmarks]
    benches = []
    with mistakes.noting("languages"):
        reading = (given.columns, given.facets, given.languages, given.first_page, given.judge_by)
        benches = Bench.several(names, *reading)
    for bench in benches:
        with mistakes.noting("benchmarks"):
            if resolve.is_hub_dataset(bench.name):  # whose tasks only the Hub can tell
                hub_dataset.parse(bench.name)
            else:
                resolve.require_retrieval(resolve.select([bench], ()).tasks)
    checks: dict[str, Callable[[str], object]] = {
        "protocols": protocol.named,
        "variants": variants.named,
        "degrade": lambda name: scenes.parse(name, given.seed),
    }
    for key, check in checks.items():
        for name in getattr(given, key):
            with mistakes.noting(key):
                check(name)
    named: dict[str, Any] = {}
    for key in ("corrections", "verdicts", "leakage"):
        with mistakes.noting(key):
            named[key] = getattr(given, key) and Path(_existing(folder, getattr(given, key)))
    policy = None if given.policy is None else folder / given.policy
    if policy:
        with mistakes.noting("policy"):
            policy_file.read(policy)
    if mistakes:  # so the systems will not be made, which is what checks their settings in full
        _note_unknown_settings(systems, mistakes)
    mistakes.require_none()
    _require_baseline_apart(systems, policy)
    named |= {key: getattr(given, key) for key in ("judge", "degrade", "seed", "dpi")}
    tasks = EvalOptions(benches, given.protocols, given.variants, **named)
    return Plan(tasks, systems, out, policy, str(path))


def results_folder(path: Path, out: Path | None) -> Path:
    """Return the folder that gets a folder for each system of the experiment at `path`."""
    return out or paths.RESULTS / files.safe_name(path.stem)


def members(
    tables: Mapping[str, object],
    text: str | None,
    folder: Path,
    out: Path | None,
    mistakes: Mistakes,
) -> dict[str, Member]:
    """Check the tables that describe named systems, whose paths are relative to `folder`."""
    seal.require_folder(out)
    specs = {}
    for name, table in tables.items():
        with mistakes.noting(f"[systems.{name}]"):
            seal.require_name(name)
            specs[name] = _spec(table, text, folder)
    with mistakes.noting("[systems]"):
        _require_distinct_folders(list(tables))
        specs = swept({name: specs[name] for name in _parents_first(specs, tables)})
        _require_distinct_folders(list(specs))
    return {
        name: Member(spec, name, out and out / files.safe_name(name))
        for name, spec in specs.items()
    }


def _spec(table: object, text: str | None, folder: Path) -> SystemSpec:
    """Check one system's table, and return it with its paths resolved."""
    if not isinstance(table, dict):
        raise BadInput("a system is a table of keys", 'Write it as in {"encoder": MODEL}.')
    spec = convert(table, SystemSpec, "not a valid system", SYSTEM_ADVICE)
    for name in spec.indexes or ():
        index.parse(name)
    if spec.takes("text"):
        text = spec.text or text
        spec = replace(
            spec, text=text if text in (None, *TEXT_MODES) else _existing(folder, str(text))
        )
    if (model := kinds.class_named(spec).model_of(spec)) is not None:
        key = "encoder" if spec.model is None else "model"
        return replace(spec, **{key: _model(as_given(model), folder)})
    imports = {key: getattr(spec, key) for key in ("embeddings", "run", "service")}
    return replace(spec, **{k: _existing(folder, v) for k, v in imports.items() if v is not None})


def _model(given: object, folder: Path) -> object:
    """Return a model as `eval` would take it from here."""
    if isinstance(given, int | float | list | dict):
        raise BadInput(f"a model is named by text, and not by {given!r}", ADVICE)
    return finding.class_named(given).located(given, folder) if isinstance(given, str) else given


def _note_unknown_settings(systems: Mapping[str, Member], mistakes: Mistakes) -> None:
    for name, (spec, *_) in systems.items():
        with mistakes.noting(f"[systems.{name}]"):
            for key in spec.changes:
                if not kinds.class_named(spec).takes(spec, key):
                    raise BadInput(f"{name} has no setting {key}", ADVICE)


def _require_baseline_apart(systems: Mapping[str, Member], policy: Path | None) -> None:
    """Raise BadInput if a system's result would take the place of the policy's baseline."""
    baseline = policy and policy_file.baseline_folder(policy)
    for name, member in systems.items():
        if baseline and member.out and member.out.resolve() == baseline.resolve():
            raise BadInput(
                f"the result of {name} would replace {baseline}, the baseline of {policy}",
                "Nothing was run. Copy the baseline to a folder of its own, and name that in the "
                "policy; or give --out another folder.",
            )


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


def _parents_first(systems: dict[str, SystemSpec], names: Collection[str]) -> Iterator[str]:
    """Yield the names in the file's order, but each after its parents."""
    for name, entry in systems.items():
        if unknown := [parent for parent in entry.parents if parent not in names]:
            advice = f"The systems are {', '.join(names)}."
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

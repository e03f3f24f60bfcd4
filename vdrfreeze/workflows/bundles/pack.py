"""`pack`: writes everything that some benchmarks or results need as one deterministic bundle."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vdrfreeze import canonical, files
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import bundle
from vdrfreeze.formats.base import Record
from vdrfreeze.formats.benchmark import Bench
from vdrfreeze.formats.manifest import SUPERSEDED
from vdrfreeze.models import finding
from vdrfreeze.outputs import file
from vdrfreeze.progress import Advance, Reporter
from vdrfreeze.store import archive
from vdrfreeze.store.blobs import Blobs
from vdrfreeze.systems import kinds
from vdrfreeze.systems.spec import SystemSpec
from vdrfreeze.verifier import signed_result
from vdrfreeze.workflows import experiment_file
from vdrfreeze.workflows.bundles.contents import Contents
from vdrfreeze.workflows.bundles.inventory import CarriedFiles
from vdrfreeze.workspace.workspace import Workspace


class PackOptions(NamedTuple):
    """What to pack. The fields mirror the flags."""

    benches: Sequence[Bench]  # and results, and experiments
    encoders: Sequence[str] = ()
    protocols: Sequence[str] = ()
    pages: bool = False
    vectors: bool = False
    no_data: bool = False
    without: Sequence[Path] = ()
    part_size: int | None = None
    force: bool = False
    sensitive: bool = False


class Packed(Record, frozen=True):
    """A bundle that was just written, as --json prints it."""

    bundle_id: str
    parts: list[str]
    bytes: int
    blobs: int
    left_out: int  # the blobs that an earlier bundle carried
    encoders: list[str]
    contents: dict[str, CarriedFiles]  # documents, questions, other_data and models
    page_bytes: int  # like those of `contents`, before the bundle is compressed
    vector_bytes: int


def pack(ws: Workspace, options: PackOptions, out: Path) -> Packed:
    """Write a bundle to `out`, or to its numbered parts, in place of any earlier one."""
    options = _with_experiments(options, ws.reporter)
    named = [b._replace(name=name) for b in options.benches for name in _results_in(b.name)]
    results = [Path(name) for name, _ in named if signed_result.is_signed(Path(name))]
    options = options._replace(benches=[one for one in named if Path(one.name) not in results])
    if out.is_dir() or not options.part_size:
        file.require_free(out, "bundle", lambda path: archive.starts_bundle([path]), options.force)
    if options.vectors and not results:
        raise BadInput("--vectors packs a result's vectors", "Run eval, and name its result.")
    if options.no_data and (options.pages or options.encoders):
        flag = "--pages" if options.pages else "--encoder"
        problem = f"{flag} adds what --no-data leaves out: documents, questions and models"
        raise BadInput(problem, "Use one of them.")
    archive.check_destination(out, options.part_size)
    carried: set[str] = set()
    for path in options.without:
        earlier = bundle.decode(archive.index_bytes(archive.parts_of(path)), path)
        carried.update(earlier.blobs, earlier.left_out)

    contents = _collect(ws, options, results)
    index = contents.index(carried)
    encoded = canonical.encode(index)
    with ws.reporter.stage("Packing", sum(index.blobs.values()), "byte") as advance:
        members = _members(encoded, index, contents.blobs, advance)
        chunks = archive.encode(members, ws.machine.threads)
        parts = archive.write(out, chunks, options.part_size)
    return Packed(
        bundle_id=bundle.bundle_id(encoded),
        parts=[str(part) for part in parts],
        bytes=sum(part.stat().st_size for part in parts),
        blobs=len(index.blobs),
        left_out=len(index.left_out),
        encoders=[entry.name for entry in index.encoders],
        contents=contents.inventory.carried(index.blobs),
        page_bytes=sum(index.blobs.get(digest, 0) for digest in set(index.pages.values())),
        vector_bytes=sum(index.blobs.get(digest, 0) for digest in index.shards),
    )


def _results_in(name: str) -> list[str]:
    """Return the results in a folder that holds nothing else, and any other name as it is."""
    inside = sorted(Path(name).glob("[!.]*")) if Path(name).is_dir() else []
    results = list(filter(signed_result.is_signed, inside))
    others = [path for path in inside if path not in results and not (path / SUPERSEDED).is_dir()]
    is_parent = results and not others and not signed_result.is_signed(Path(name))
    return list(map(str, results)) if is_parent else [name]


def _collect(ws: Workspace, options: PackOptions, results: Sequence[Path]) -> Contents:
    """Collect all that `options` asks for."""
    contents = Contents(ws, not options.no_data, options.sensitive)
    if options.benches:
        contents.add_benchmarks(options.benches, options.protocols)
    for path in results:
        result = signed_result.read(path)
        contents.add_result(result)
        if options.vectors:
            contents.add_vectors(result)
    for name in options.encoders:
        spec = SystemSpec(encoder=name)
        if kinds.class_named(spec).model_of(spec) is not None:
            contents.add_model(finding.class_named(name).files_named(ws, name))
    if options.pages:
        contents.add_pages()
    return contents


def _members(
    encoded_index: bytes, index: bundle.Index, blobs: Blobs, advance: Advance
) -> Iterator[archive.Member]:
    """Yield the tar's members: the index, and then the blobs in order of digest."""
    yield bundle.INDEX_NAME, len(encoded_index), [encoded_index]
    for digest, size in sorted(index.blobs.items()):
        yield f"blobs/{digest}", size, files.chunks(blobs.path(digest))
        advance(size)


def _with_experiments(options: PackOptions, reporter: Reporter) -> PackOptions:
    """Put the benchmarks, protocols and encoders of each experiment in the place of its file."""
    benches = []
    for bench in options.benches:
        if not experiment_file.is_experiment(Path(bench.name)):
            benches.append(bench)
            continue
        plan = experiment_file.read(Path(bench.name), reporter)
        benches += plan.tasks.benches
        specs = [member.spec for member in plan.systems.values()]
        encoders = filter(None, (spec.encoder or spec.model for spec in specs))
        options = options._replace(
            encoders=list(dict.fromkeys([*options.encoders, *encoders])),
            protocols=[*options.protocols, *plan.tasks.protocols],
        )
        tasks = plan.tasks
        own = [bench.name, plan.policy, tasks.corrections, tasks.verdicts, tasks.leakage]
        listed = ", ".join(
            map(str, filter(None, own + [one.embeddings or one.run for one in specs]))
        )
        reporter.note(f"the bundle has what {bench.name} fetches or pins; carry {listed} beside it")
    return options._replace(benches=benches)

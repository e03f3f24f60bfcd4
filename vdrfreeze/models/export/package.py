"""Writes an encoder package from a checkpoint, and checks it against PyTorch."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from msgspec.structs import replace

from vdrfreeze import files
from vdrfreeze.errors import CheckFailed, Unavailable
from vdrfreeze.formats import encoder, vectors
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec, Precision, ProbeSettings
from vdrfreeze.formats.json_files import pretty_json
from vdrfreeze.formats.manifest import Check
from vdrfreeze.formats.settings import Changes
from vdrfreeze.models import checking
from vdrfreeze.models.export import int8, makers, overflow, parity, templates, tracing, visual_model
from vdrfreeze.models.export.checkpoint import Checkpoint, text_family
from vdrfreeze.models.export.reference import Retriever
from vdrfreeze.models.packages import cross_encoder, families
from vdrfreeze.models.recipes import Recipe
from vdrfreeze.models.running import Package
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed
from vdrfreeze.workspace.runtime.graph import CPU

SCORES_NAME = "probes.json"


class Request(NamedTuple):
    """Says how a checkpoint is to be exported."""

    recipe: Recipe
    precision: Precision
    settings: Changes  # the user's own, such as `pages.most_tokens=768`


class LoadedCheckpoint(NamedTuple):
    """Holds a model that is ready to be traced. Its tokenizer has been written."""

    spec: EncoderSpec  # with the settings of the recipe
    expected: parity.Expected
    write_graphs: Callable[[Path, bool], None]  # takes the folder, and whether to use float16


def write(
    checkpoint: Checkpoint, request: Request, folder: Path, reporter: Reporter
) -> tuple[EncoderSpec, list[Check]]:
    """Export a checkpoint into `folder`, and return its spec and the checks that it passed.

    With the recipe's settings, the graphs must give PyTorch's output for two pages and two queries.
    With the user's, they must pass the probe checks. Otherwise CheckFailed is raised. encoder.toml
    is written last. Raises BadInput if the checkpoint cannot be exported.
    """
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with reporter.stage("Exporting", 3, "step") as advance:
        if checkpoint.is_text_model:
            published, expected, write_graphs = _load_text(checkpoint, request.recipe, folder)
        else:
            loaded = _load_visual(checkpoint, request.recipe, folder, reporter)
            published, expected, write_graphs = loaded
            del loaded
        origin = checkpoint.origin | {"attention": request.recipe.attention or "bidirectional"}
        is_half = request.precision == "float16"
        precision: Precision = "float16" if is_half else "float32"  # int8 is made from that
        package = Package(replace(published, precision=precision, origin=origin), folder, CPU)
        chosen = encoder.with_settings(package.spec, request.settings)
        range_checks = [overflow.check(expected.peaks)] if is_half else []
        _require_passed(range_checks, checkpoint.name, "Export it without --float16.")
        advance(1)

        write_graphs(folder, is_half)
        del write_graphs  # and with it the model, before onnxruntime loads its own copy
        advance(1)

        checks = [parity.check(package, expected), *range_checks]
        advice = "Try without --float16" if is_half else "Run it as --encoder st:MODEL"
        _require_passed(checks, checkpoint.name, f"{advice}, or use the Python API.")
        if request.precision == "int8":
            int8.quantize(folder / published.files["model"].path)
            rounded = parity.check(
                Package(replace(package.spec, precision="int8"), folder, CPU), expected
            )
            checks.append(replace(rounded, name="int8 beside PyTorch"))
            _require_passed(checks, checkpoint.name, "Export it without --int8.")
            chosen = replace(
                chosen,
                name=f"{chosen.name}-int8",
                precision="int8",
                origin=origin | {"int8": rounded.detail},
            )
            package = Package(chosen, folder, CPU)
        spec = _with_probes(dataclasses.replace(package, spec=chosen))
        encoder.write(folder / encoder.FILE_NAME, spec)
        advance(1)
    return spec, checks


def _load_text(checkpoint: Checkpoint, recipe: Recipe, folder: Path) -> LoadedCheckpoint:
    # sentence-transformers takes seconds to import, and most visual models do without it.
    from vdrfreeze.models.export.text_model import TextModel

    model = TextModel(checkpoint, text_family(checkpoint))
    model.follow(recipe)
    model.write_tokenizer(folder)
    expected = parity.expect(makers.SENTENCE_TRANSFORMERS, model, model.parity_outputs)
    return LoadedCheckpoint(model.spec(checkpoint), expected, model.write_graphs)


def _load_visual(
    checkpoint: Checkpoint, recipe: Recipe, folder: Path, reporter: Reporter
) -> LoadedCheckpoint:
    library = makers.library_of(checkpoint)
    expected = prompts = failure = None
    try:  # first, so that the two copies of the model are never in memory together
        expected, prompts = _run_makers_library(checkpoint, recipe, library)
    except Exception as error:  # noqa: BLE001 (a library that cannot load it may raise anything)
        failure = f"{library} cannot run {checkpoint.name} here ({' '.join(str(error).split())})"
    retriever = Retriever(checkpoint, recipe.attention)
    spec = visual_model.spec(checkpoint, retriever, recipe, prompts)
    visual_model.write_tokenizer(checkpoint, folder, bool(prompts) or spec.family == "paligemma")
    if expected is None:
        if library == makers.SENTENCE_TRANSFORMERS and checkpoint.has_own_prompts:
            advice = "Only that library can tell its prompts. Install what it asks for."
            raise Unavailable(str(failure), advice)
        reporter.warn(
            f"{failure}. So parity is checked against its layers in transformers, fed by our own "
            "preprocessing, which cannot show a wrong prompt or resizing."
        )
        expected = _run_own_reference(retriever, Package(spec, folder, CPU))
    return LoadedCheckpoint(spec, expected, partial(tracing.write_graphs, retriever))


def _run_makers_library(
    checkpoint: Checkpoint, recipe: Recipe, library: str
) -> tuple[parity.Expected, templates.Templates | None]:
    """Return the library's outputs, and the prompts if it is the one that decides them."""
    model, encode_page, encode_query = makers.load(checkpoint, recipe)
    pages = parity.images()
    expected = parity.expect(
        library, model, lambda: [*map(encode_page, pages), *map(encode_query, checking.QUERIES)]
    )
    renders_prompts = library == makers.SENTENCE_TRANSFORMERS
    return expected, templates.read(model, pages[0]) if renders_prompts else None


def _run_own_reference(retriever: Retriever, package: Package) -> parity.Expected:
    ours: Any = families.start(package)
    prepared = [*map(ours.prepare, parity.images()), *map(ours.prepare_query, checking.QUERIES)]
    name = "transformers' layers with our own preprocessing"
    return parity.expect(name, retriever, lambda: [retriever.encode(one) for one in prepared])


def _with_probes(package: Package) -> EncoderSpec:
    """Check the package on the probe inputs, store their outputs, and return the final spec."""
    spec = package.spec
    small = families.for_probes(spec)
    probed_package = dataclasses.replace(package, spec=small)
    advice = "Check any --set, or use the Python API."
    if spec.family == "cross-encoder":
        _require_passed(cross_encoder.check(probed_package), spec.name, advice)
        scores = cross_encoder.CrossEncoder(probed_package).score(cross_encoder.PROBE_PAIRS)
        files.write(package.folder / SCORES_NAME, pretty_json({"scores": scores.tolist()}))
        spec = replace(spec, files=spec.files | {"scores": EncoderFile(SCORES_NAME)})
    else:
        reads = families.FAMILIES[spec.family].reads
        probed = checking.probe(families.start(probed_package), reads)
        checks = checking.check_probes(probed, spec.width, None, families.tolerance(spec))
        _require_passed(checks, spec.name, advice)
        shard = vectors.encode_shard([fixed.quantize(output) for output in probed.alone])
        files.write(package.folder / encoder.PROBES_NAME, bytes(shard))
    return replace(spec, probes=ProbeSettings(small.pages, small.queries))


def _require_passed(checks: Sequence[Check], name: str, advice: str) -> None:
    """Raise CheckFailed if any check of the export found a problem."""
    if problems := [f"{check.name}: {line}" for check in checks for line in check.problems]:
        problem = f"the export of {name} is not faithful"
        raise CheckFailed(problem, f"Nothing was kept. {advice}", problems)

"""Writes an encoder package from a checkpoint, and checks it against PyTorch."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import transformers
from msgspec.structs import replace
from PIL import Image

from vdrfreeze import files, limits
from vdrfreeze.encoders import checking, families, preprocessor, tokenizer
from vdrfreeze.encoders.base import Package
from vdrfreeze.errors import BadInput, CheckFailed
from vdrfreeze.formats import encoder, vectors
from vdrfreeze.formats.encoder import EncoderFile, EncoderSpec, ProbeSettings
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.formats.manifest import Check
from vdrfreeze.onnx_export import tracing, weights
from vdrfreeze.onnx_export.architectures import ARCHITECTURES, Architecture
from vdrfreeze.onnx_export.reference import Retriever
from vdrfreeze.progress import Reporter
from vdrfreeze.retrieval import fixed
from vdrfreeze.runtime.graph import CPU

PARITY = checking.Tolerance(0.9999, aligned=True)
PARITY_INPUTS = ("a tall page", "a wide page", *checking.NAMES[2:])
PARITY_SIZES = ((300, 1400), (900, 210))


class Checkpoint(NamedTuple):
    """Locates a checkpoint's files: a full model, and perhaps an adapter for it."""

    name: str
    base: Path  # the folder of the full model
    adapter: Path | None  # the folder of a LoRA adapter for it
    origin: dict[str, Any]  # where they came from, which the package records

    def find(self, name: str) -> Path | None:
        """Return the path of the file with this name, if any. The adapter's comes first."""
        paths = [folder / name for folder in (self.adapter, self.base) if folder]
        return next(filter(Path.is_file, paths), None)

    def require(self, name: str) -> Path:
        """Return the path of the file with this name, or raise BadInput if there is none."""
        if path := self.find(name):
            return path
        raise BadInput(f"{self.name} has no {name}", "Save its model and processor in one folder.")


def write(
    checkpoint: Checkpoint, folder: Path, float16: bool, settings: Sequence[str], reporter: Reporter
) -> tuple[EncoderSpec, Check]:
    """Export a checkpoint into `folder`, and return its spec and the check of its parity.

    `settings` are assignments such as `pages.most_tokens=768`. The graphs must give PyTorch's
    vectors for two pages and two queries, and pass the probe checks, or CheckFailed is raised.
    encoder.toml is written last. Raises BadInput if the checkpoint cannot be exported.
    """
    transformers.logging.set_verbosity_error()
    architecture = _architecture(checkpoint)
    with reporter.stage("Exporting", 4, "step") as advance:
        loaded = weights.read(checkpoint.base)
        if checkpoint.adapter:
            loaded = weights.with_adapter(loaded, checkpoint.adapter)
        retriever = Retriever(checkpoint.base, loaded)
        del loaded
        spec = _spec(checkpoint, architecture, retriever, float16)
        spec = encoder.with_settings(spec, settings)
        _write_tokenizer(checkpoint, spec, folder)
        advance(1)

        package = Package(spec, folder, CPU)
        exported: Any = families.start(package)
        sized_pages = zip(checking.probe_pages("pixels"), PARITY_SIZES, strict=True)
        pages = [
            exported.prepare(page.resize(size, Image.Resampling.BOX)) for page, size in sized_pages
        ]
        queries = map(exported.prepare_query, checking.QUERIES)
        expected = [retriever.encode(prepared) for prepared in (*pages, *queries)]
        advance(1)
        tracing.write_graphs(retriever, folder, float16)
        del retriever
        advance(1)

        found = [*exported.encode_pages(pages), *exported.encode_queries(checking.QUERIES)]
        tolerance = checking.FLOAT16 if float16 else PARITY
        parity = checking.compare("parity with PyTorch", found, expected, tolerance, PARITY_INPUTS)
        _require_passed([parity], checkpoint.name)
        spec = _with_probes(package)
        encoder.write(folder / encoder.FILE_NAME, spec)
        advance(1)
    return spec, parity


def _architecture(checkpoint: Checkpoint) -> Architecture:
    """Look up the checkpoint's architecture by its model type, or raise BadInput."""
    kind = read_json(checkpoint.require("config.json")).get("model_type")
    if kind not in ARCHITECTURES:
        raise BadInput(
            f"{checkpoint.name} is a {kind} model, which cannot be exported",
            "Use it through the Python API (docs/python.md), which takes any model.",
            [f"the model types that can be exported: {', '.join(ARCHITECTURES)}"],
        )
    return ARCHITECTURES[kind]


def _spec(
    checkpoint: Checkpoint, architecture: Architecture, retriever: Retriever, float16: bool
) -> EncoderSpec:
    """Build the package's spec from the architecture's defaults and the checkpoint's files."""
    family = architecture.family
    config = retriever.config
    processor_path = checkpoint.find("processor_config.json")
    processor = read_json(processor_path) if processor_path else {}
    images = _image_processor(checkpoint)
    pages = preprocessor.settings(family, images, f"{checkpoint.name}'s processor")
    pages |= architecture.pages
    queries = architecture.queries
    if family == "siglip":
        length = config.text_config.max_position_embeddings
        queries = replace(queries, length=length, pad_id=_pad_id(checkpoint))
    elif family == "paligemma":
        pages["tokens"] = (config.vision_config.image_size // config.vision_config.patch_size) ** 2
    elif family == "idefics3":
        pages["tokens"] = retriever.vlm.image_seq_len

    # transformers' processors save their prompts.
    if prompt := processor.get("visual_prompt_prefix"):
        pages["prompt"] = f"<image><bos>{prompt}\n" if family == "paligemma" else prompt
    prefix = processor.get("query_prefix")
    if prefix is not None:
        queries = replace(queries, prefix=f"<bos>{prefix}" if family == "paligemma" else prefix)

    graphs = ("vision", "text" if family == "siglip" else "language")
    return EncoderSpec(
        version=1,
        name=files.safe_name(checkpoint.name.rpartition("/")[2]),
        family=family,
        width=retriever.width,
        files={"tokenizer": EncoderFile("tokenizer.json")}
        | {role: EncoderFile(f"{role}.onnx") for role in graphs},
        description=f"{architecture.title}, exported from {checkpoint.name}",
        precision="float16" if float16 else "float32",
        pages=pages,
        queries=queries,
        origin=checkpoint.origin,
    )


def _image_processor(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the settings of the checkpoint's image processor, the adapter's first.

    transformers 5 saves them inside processor_config.json, and earlier versions in
    preprocessor_config.json.
    """
    for folder in filter(None, (checkpoint.adapter, checkpoint.base)):
        combined = folder / "processor_config.json"
        if combined.is_file():
            nested = read_json(combined).get("image_processor")
            if isinstance(nested, dict):
                return nested
        if (folder / "preprocessor_config.json").is_file():
            break
    return read_json(checkpoint.require("preprocessor_config.json"))


def _pad_id(checkpoint: Checkpoint) -> int:
    """Return the id of the token with which SigLIP pads a query, or 0 if it is unknown."""
    token = read_json(checkpoint.require("tokenizer_config.json")).get("pad_token", "</s>")
    loaded = tokenizer.load(checkpoint.require("tokenizer.json"))
    return loaded.token_to_id(token["content"] if isinstance(token, dict) else token) or 0


def _write_tokenizer(checkpoint: Checkpoint, spec: EncoderSpec, folder: Path) -> None:
    """Copy the checkpoint's tokenizer into the package."""
    path = checkpoint.require("tokenizer.json")
    tokenizer.load(path)  # which refuses a damaged file
    document = json.loads(limits.read_file(path, limits.TABLE_BYTES))
    if spec.family == "paligemma":  # its prompts spell out their own <bos>
        document["post_processor"] = None
    files.write(folder / "tokenizer.json", json.dumps(document, ensure_ascii=False).encode())


def _with_probes(package: Package) -> EncoderSpec:
    """Check the package on the probe inputs, store their vectors, and return the final spec."""
    small = families.for_probes(package.spec)
    probed = checking.probe(families.start(dataclasses.replace(package, spec=small)), "pixels")
    checks = checking.check_probes(probed, small.width, None, families.tolerance(small))
    _require_passed(checks, small.name)
    shard = vectors.encode_shard([fixed.quantize(output) for output in probed.alone])
    files.write(package.folder / encoder.PROBES_NAME, bytes(shard))
    return replace(package.spec, probes=ProbeSettings(small.pages, small.queries))


def _require_passed(checks: Sequence[Check], name: str) -> None:
    """Raise CheckFailed if any check of the export found a problem."""
    problems = [f"{check.name}: {line}" for check in checks for line in check.problems]
    if problems:
        advice = "Nothing was kept. Try without --float16, or use the Python API (docs/python.md)."
        raise CheckFailed(f"the export of {name} is not faithful", advice, problems)

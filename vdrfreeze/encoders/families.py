"""The preprocessing families. Each is imported only when something must be encoded."""

from importlib import import_module
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from vdrfreeze.encoders import checking, preprocessor
from vdrfreeze.encoders.base import Encoder, Package
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import encoder
from vdrfreeze.formats.base import convert, read_json
from vdrfreeze.formats.encoder import EncoderSpec

BUILT_IN = Path(__file__).parent / "builtin"
DEFAULT = "ocr-minilm"
RUNTIME = ("onnxruntime", "onnxruntime-gpu", "tokenizers")


class Family(NamedTuple):
    """The module holds <stem>Encoder, and <stem>Settings: the schema of the [pages] table."""

    module: str
    stem: str
    reads: Literal["pixels", "words"] = "pixels"
    libraries: tuple[str, ...] = (*RUNTIME, "pillow")  # whose versions can change the vectors
    small_budget: dict[str, Any] = {}  # which keeps probing quick


FAMILIES = {
    "text-layer": Family("text", "Text", "words", (*RUNTIME, "pymupdf")),
    "ocr": Family(
        "ocr", "Ocr", "pixels", (*RUNTIME, "pillow", "rapidocr", "opencv-python-headless")
    ),
    "siglip": Family("siglip", "Siglip"),
    "paligemma": Family("paligemma", "Paligemma"),
    "idefics3": Family("idefics3", "Idefics3", small_budget={"split": False}),
    "qwen-vl": Family("qwen", "Qwen", small_budget={"least_tokens": 4, "most_tokens": 64}),
}


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def find(name: str) -> tuple[EncoderSpec, Path | None]:
    """Return a built-in encoder's spec, or a package's spec and its folder."""
    if name in built_in():
        return encoder.read(built_in()[name]), None
    folder = Path(name).parent if Path(name).name == encoder.FILE_NAME else Path(name)
    if not (folder / encoder.FILE_NAME).is_file():
        raise BadInput(
            f"{name} is neither a built-in encoder nor a folder with an {encoder.FILE_NAME}",
            f"The built-in encoders are {', '.join(built_in())}. "
            "`vdrfreeze encoder export` makes a package from a checkpoint.",
        )
    return encoder.read(folder / encoder.FILE_NAME), folder


def tolerance(spec: EncoderSpec) -> checking.Tolerance:
    if spec.family == "ocr":
        return checking.OCR
    return checking.FLOAT16 if spec.precision == "float16" else checking.FLOAT32


def for_probes(spec: EncoderSpec) -> EncoderSpec:
    """Probe vectors keep their own settings, so that a new prompt or budget does not fail them."""
    if spec.probes:
        return replace(spec, pages=spec.probes.pages, queries=spec.probes.queries)
    return replace(spec, pages=spec.pages | FAMILIES[spec.family].small_budget)


def start(package: Package) -> Encoder:
    spec, family = package.spec, FAMILIES[package.spec.family]
    module = import_module(f"vdrfreeze.encoders.{family.module}")
    pages = spec.pages
    if "preprocessor" in spec.files:
        path = package.file("preprocessor")
        pages = preprocessor.settings(spec.family, read_json(path), path.name) | pages
    schema = getattr(module, f"{family.stem}Settings")
    settings = convert(pages, schema, f"encoder {spec.name}, [pages]", encoder.ADVICE)
    started: Encoder = getattr(module, f"{family.stem}Encoder")(package, settings)
    return started

"""The preprocessing families. Each is imported only when something must be encoded."""

from importlib import import_module
from pathlib import Path
from typing import Literal, NamedTuple

from vdrfreeze.encoders.base import Encoder, Package
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import encoder
from vdrfreeze.formats.base import convert

BUILT_IN = Path(__file__).parent / "builtin"
DEFAULT = "ocr-minilm"
RUNTIME = ("onnxruntime", "onnxruntime-gpu", "tokenizers")


class Family(NamedTuple):
    module: str
    encoder: str
    settings: str  # the schema of the package's [pages] table
    reads: Literal["pixels", "words"]
    libraries: tuple[str, ...]  # whose versions can change the vectors


FAMILIES = {
    "text-layer": Family("text", "TextEncoder", "TextSettings", "words", (*RUNTIME, "pymupdf")),
    "siglip": Family("siglip", "SiglipEncoder", "SiglipSettings", "pixels", (*RUNTIME, "pillow")),
    "ocr": Family(
        "ocr",
        "OcrEncoder",
        "OcrSettings",
        "pixels",
        (*RUNTIME, "pillow", "rapidocr", "opencv-python-headless"),
    ),
}


def built_in() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def find(name: str) -> tuple[encoder.EncoderSpec, Path | None]:
    """Return a built-in encoder's spec, or a package's spec and its folder."""
    if name in built_in():
        return encoder.read(built_in()[name]), None
    folder = Path(name).parent if Path(name).name == encoder.FILE_NAME else Path(name)
    if not (folder / encoder.FILE_NAME).is_file():
        raise BadInput(
            f"{name} is neither a built-in encoder nor a folder with an {encoder.FILE_NAME}",
            f"The built-in encoders are {', '.join(built_in())}.",
        )
    return encoder.read(folder / encoder.FILE_NAME), folder


def start(package: Package) -> Encoder:
    family = FAMILIES[package.spec.family]
    module = import_module(f"vdrfreeze.encoders.{family.module}")
    where = f"encoder {package.spec.name}, [pages]"
    settings = convert(package.spec.pages, getattr(module, family.settings), where, encoder.ADVICE)
    started: Encoder = getattr(module, family.encoder)(package, settings)
    return started

"""Finds encoder packages, and starts each with the code of its preprocessing family.

A family's module is imported only when an encoder starts, so that commands which encode nothing do
not load its libraries.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import fields, replace

from vdrfreeze.choices import TextMode
from vdrfreeze.errors import BadInput
from vdrfreeze.formats import encoder
from vdrfreeze.formats.base import Settings, convert
from vdrfreeze.formats.encoder import EncoderSpec, FamilyName
from vdrfreeze.formats.json_files import read_json
from vdrfreeze.models import checking
from vdrfreeze.models.base import Gives
from vdrfreeze.models.packages import preprocessor
from vdrfreeze.models.running import Encoder, Package, PairsAsPages

BUILT_IN = Path(__file__).parent / "builtin"
HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@.+)?")
DEFAULT = "text-minilm"
IMPLIED_TEXT: dict[str, TextMode] = {"ocr-minilm": "ocr"}  # it is text-minilm with this --text
# These encode a page's words, and see no charts or layout.
TEXT_FAMILIES = ("ocr", "text-layer", "dense-text", "colbert", "bi-encoder", "cross-encoder")
BERT_FAMILIES = ("colbert", "bi-encoder", "cross-encoder")
RUNTIME = ("onnxruntime", "onnxruntime-gpu", "tokenizers")

# A family's encoder, which takes a package and its [pages] settings, and the schema of those
Code = tuple[Callable[[Package, Any], Encoder], type[Settings]]


class Family(NamedTuple):
    """Describes a preprocessing family: how its encoder starts, and what its vectors depend on."""

    code: Callable[[], Code]
    reads: Literal["pixels", "words", "text"] = "pixels"
    libraries: tuple[str, ...] = (*RUNTIME, "pillow")  # whose versions can change the vectors
    small_budget: dict[str, Any] = {}  # [pages] settings that keep probing quick
    gives: Gives = "vectors"


def _text() -> Code:
    from vdrfreeze.models.packages.text import TextEncoder, TextSettings

    return TextEncoder, TextSettings


def _dense() -> Code:
    from vdrfreeze.models.packages.text import DenseEncoder, DenseSettings

    return DenseEncoder, DenseSettings


def _ocr() -> Code:
    from vdrfreeze.models.packages.ocr import OcrEncoder, OcrSettings

    return OcrEncoder, OcrSettings


def _siglip() -> Code:
    from vdrfreeze.models.packages.siglip import SiglipEncoder, SiglipSettings

    return SiglipEncoder, SiglipSettings


def _paligemma() -> Code:
    from vdrfreeze.models.packages.paligemma import PaligemmaEncoder, PaligemmaSettings

    return PaligemmaEncoder, PaligemmaSettings


def _idefics3() -> Code:
    from vdrfreeze.models.packages.idefics3 import Idefics3Encoder, Idefics3Settings

    return Idefics3Encoder, Idefics3Settings


def _qwen() -> Code:
    from vdrfreeze.models.packages.qwen import QwenEncoder, QwenSettings

    return QwenEncoder, QwenSettings


def _bert() -> Code:
    from vdrfreeze.models.packages.bert import BertEncoder, BertSettings

    return BertEncoder, BertSettings


def _cross_encoder() -> Code:
    from vdrfreeze.models.packages.cross_encoder import CrossEncoder

    return (lambda package, _: PairsAsPages(CrossEncoder(package).score)), _bert()[1]


FAMILIES: dict[FamilyName, Family] = {
    "text-layer": Family(_text, "words", (*RUNTIME, "pymupdf")),
    "dense-text": Family(_dense, "text", RUNTIME, gives="vector"),
    "ocr": Family(_ocr, "pixels", (*RUNTIME, "pillow", "rapidocr", "opencv-python-headless")),
    "siglip": Family(_siglip, gives="vector"),
    "paligemma": Family(_paligemma),
    "idefics3": Family(_idefics3, small_budget={"split": False}),
    "qwen-vl": Family(_qwen, small_budget={"least_tokens": 4, "most_tokens": 64}),
    "colbert": Family(_bert, "text", RUNTIME),
    "bi-encoder": Family(_bert, "text", RUNTIME, gives="vector"),
    "cross-encoder": Family(_cross_encoder, "text", RUNTIME, gives="pair score"),
}


def built_in() -> dict[str, Path]:
    """Return the path of each built-in encoder's spec, by the encoder's name."""
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.toml"))}


def find(name: str) -> tuple[EncoderSpec, Path | None]:
    """Return the spec and the folder of the encoder that the user named.

    `name` is a built-in encoder, which has no folder, or the path of a package's folder or of its
    encoder.toml. Raises BadInput if it is none of these.
    """
    if name in built_in():
        return encoder.read(built_in()[name]), None
    if name == "bm25":
        raise BadInput("bm25 has no model and no files", "It needs no check: give it to `eval`.")
    folder = Path(name).parent if Path(name).name == encoder.FILE_NAME else Path(name)
    if not (folder / encoder.FILE_NAME).is_file():
        advice = f"The built-in encoders are bm25, {', '.join(built_in())}. Others are st:ORG/NAME."
        if (folder / "config.json").is_file() or (HUB_ID.fullmatch(name) and not folder.exists()):
            advice = (
                f"If it is a Hub model or a checkpoint, write st:{name} to run it in its own "
                "library, or make a package with `vdrfreeze encoder export`."
            )
        problem = f"{name} is neither a built-in encoder nor a folder with an {encoder.FILE_NAME}"
        raise BadInput(problem, advice)
    return encoder.read(folder / encoder.FILE_NAME), folder


def tolerance(spec: EncoderSpec) -> checking.ProbeTolerance:
    """Return how closely this encoder must repeat its vectors, on any device."""
    if spec.family == "ocr":
        return checking.OCR
    return checking.BY_PRECISION[spec.precision]


def for_probes(spec: EncoderSpec) -> EncoderSpec:
    """Return the spec with the settings under which the probe inputs are encoded.

    Stored probe vectors keep the settings that made them, so that a new prompt or token budget does
    not fail the check. A package that has none is probed with its family's small budget.
    """
    if spec.probes:
        return replace(spec, pages=spec.probes.pages, queries=spec.probes.queries)
    return replace(spec, pages=spec.pages | FAMILIES[spec.family].small_budget)


def reading_whole(spec: EncoderSpec) -> EncoderSpec:
    """Return the spec that reads every window of a page, unless `pages.windows` says otherwise.

    Each way of reading has one spelling, and so one id. With no `windows` in its record, a
    `dense-text` package reads them all, and one of the BERT kind reads the first.
    """
    if spec.family != "dense-text" and spec.family not in BERT_FAMILIES:
        return spec
    pages = {"windows": "all"} | spec.pages
    if repr(pages["windows"]) == repr("all" if spec.family == "dense-text" else 1):
        del pages["windows"]
    return replace(spec, pages=pages)


def cuts_pages(spec: EncoderSpec) -> bool:
    """Say whether the package leaves the end of a long page's text unread."""
    if spec.family == "dense-text":
        return "windows" in spec.pages
    return spec.family in BERT_FAMILIES and spec.pages.get("windows") != "all"


def token_counter(package: Package) -> Callable[[str, str | None], int]:
    """Return what counts a page's unread tokens, given its text and a cross-encoder's query."""
    from vdrfreeze.models.packages.bert import PageWindows

    make, schema = FAMILIES[package.spec.family].code()
    build: Any = PageWindows if package.spec.family in BERT_FAMILIES else make
    reader = build(package, _page_settings(package, schema))
    count: Callable[[str, str | None], int] = reader.unread_tokens
    return count


def start(package: Package) -> Encoder:
    """Return an encoder of the package's family. Raises BadInput if its settings are invalid."""
    make, schema = FAMILIES[package.spec.family].code()
    return make(package, _page_settings(package, schema))


def setting_names(spec: EncoderSpec) -> list[str]:
    """Return the keys that --set can change in a package."""
    tables: dict[str, type[Settings]] = {
        "pages": FAMILIES[spec.family].code()[1],
        "queries": encoder.QuerySettings,
    }
    keys = [f"{name}.{key.encode_name}" for name, table in tables.items() for key in fields(table)]
    return [*keys, "trained_widths"]


def check_settings(spec: EncoderSpec) -> None:
    """Raise BadInput for a [pages] setting that the family lacks or refuses. It needs no file."""
    types = {f.encode_name: f.type for f in fields(FAMILIES[spec.family].code()[1])}
    for key, value in spec.pages.items():
        if key not in types:
            problem = f"encoder {spec.name}, [pages]: unknown field `{key}`"
            raise BadInput(problem, f"Its settings are {', '.join(types)}.")
        convert(value, types[key], f"encoder {spec.name}, pages.{key}", encoder.ADVICE)


def _page_settings(package: Package, schema: type[Settings]) -> Settings:
    """Validate the spec's [pages] table, with defaults from the preprocessor file, if any."""
    spec = package.spec
    pages = spec.pages
    if "preprocessor" in spec.files:
        path = package.file("preprocessor")
        pages = preprocessor.settings(spec.family, read_json(path), path.name) | pages
    return convert(pages, schema, f"encoder {spec.name}, [pages]", encoder.ADVICE)

"""The fixed choices that the command line offers. They stand apart so that --help loads quickly."""

from typing import Literal, get_args

Depth = Literal["signature", "metrics", "inputs", "scores", "encoder"]
DEPTHS: tuple[Depth, ...] = get_args(Depth)  # shallowest first

KernelName = Literal["auto", "numpy", "native", "onnx"]
KERNELS: tuple[KernelName, ...] = get_args(KernelName)

TextMode = Literal["provided", "layer", "ocr", "auto"]
TEXT_MODES: tuple[TextMode, ...] = get_args(TextMode)

TextOrigin = Literal[TextMode, "file"]  # file: a parser's output, which --text PATH names

ExportFormat = Literal[
    "trec", "mteb", "csv", "parquet", "sigstore", "contexts", "unjudged", "corpus", "vectors",
    "vidore", "eval-results",
]  # fmt: skip
EXPORT_FORMATS: tuple[ExportFormat, ...] = get_args(ExportFormat)
